/* One tensor that training may change. */
#ifndef HR_TRAIN_PARAMETER_H
#define HR_TRAIN_PARAMETER_H

#include "train/roles.h"
#include "train/settings.h"

typedef struct hr_path_list {
    const char *path;
    struct hr_path_list *next;
} hr_path_list;

typedef struct hr_parameter {
    const char *name;
    hr_role role;
    int64_t fan_in;      /* of weights */
    hr_tensor *tensor;   /* f32 and row-major; read-only unless it changes */
    hr_path_list *paths; /* that it has in the modules that read it, other than its name */
    const char
        *file_name;   /* the stored tensor's, numbered for a copy: as in version 1 checkpoints */
    const char *twin; /* the name of a parameter that may or may not be this one, or NULL */
    bool is_new;      /* part of a new classifier, a head or an adapter */
    bool is_drawn;    /* it does not start from the file's values */
    bool changes;     /* by its gradient or, if it is a statistic, by those of the batches */
    size_t offset;    /* of one that changes, in each of the parameter arrays */
    double own_rate;  /* from a pattern; otherwise NaN */
    double default_rate, weight_decay;
} hr_parameter;

static inline bool hr_parameter_is_trained(const hr_parameter *parameter) {
    return parameter->changes && !hr_role_is_statistic(parameter->role);
}

/* The path that suits it best, which may be its name. */
const char *hr_parameter_path(const hr_parameter *parameter);
/* By its name or any of its paths. */
bool hr_parameter_matches(const hr_parameter *parameter, const char *pattern);
bool hr_parameter_is_listed(const hr_parameter *parameter, const hr_train_settings *settings,
                            const char *list);

/* Its part of a parameter array or, where it has none or `array` is NULL, its own values. */
hr_tensor hr_parameter_view(const hr_parameter *parameter, const float *array);
/* A new handle of its part of a parameter array. */
hr_status hr_parameter_wrap(const hr_parameter *parameter, float *array, hr_tensor **out_tensor);

/* Gives it the values that a layer starts from, by a key that follows from its name. */
hr_status hr_parameter_draw(hr_parameter *parameter, const hr_shape *shape, int64_t seed);

/* Before the schedule. `outer_rate` is one that the caller has set since, or NaN. */
double hr_parameter_rate(const hr_parameter *parameter, const hr_train_settings *settings,
                         double outer_rate);

#endif
