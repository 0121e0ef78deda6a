/* A trainee is a model's graph as inference runs it, with its parameters taken out as inputs. The
 * training graph, the evaluation graph and the trained model are all made from it. */
#ifndef HR_TRAIN_TRAINEE_H
#define HR_TRAIN_TRAINEE_H

#include <jansson.h>

#include "train/emitting.h"
#include "train/roles.h"
#include "train/settings.h"

typedef struct hr_parameter {
    const char *name;
    hr_role role;
    int64_t fan_in;    /* of weights */
    hr_tensor *tensor; /* f32 and row-major; read-only unless it changes */
    bool is_new;       /* part of a new classifier */
    bool changes;      /* by its gradient or, if it is a statistic, by those of the batches */
    size_t offset;     /* of one that changes, in each array of the store */
} hr_parameter;

static inline bool hr_parameter_is_trained(const hr_parameter *parameter) {
    return parameter->changes && !hr_role_is_statistic(parameter->role);
}

/* Starts as {0}. */
typedef struct hr_trainee {
    hr_graph *graph; /* takes the model's inputs, and then the parameters */
    int input_count; /* the model's */
    int loss_output;
    hr_parameter *parameters;
    size_t parameter_count, parameter_capacity;
    json_t *notices;
    hr_pool names;
} hr_trainee;

/* Leaves the trainee to be cleared, even after a failure. */
hr_status hr_trainee_init(hr_trainee *trainee, const hr_graph *model,
                          const hr_train_settings *settings);
void hr_trainee_clear(hr_trainee *trainee);
/* Releases the graph and the parameters, so that they can be lifted again. */
void hr_trainee_drop_graph(hr_trainee *trainee);

void hr_trainee_notice(hr_trainee *trainee, const char *format, ...) HR_PRINTF(2);

/* The parameter that a value of the trainee's graph is, or is a cast of; otherwise NULL. */
hr_parameter *hr_trainee_parameter(const hr_trainee *trainee, const hr_value *value);

/* Fills the emitter's graph with a copy of `graph`, in which the inputs from `input_count` on are
 * constants: the present values of the parameters. */
void hr_emit_with_constants(hr_emitter *e, const hr_graph *graph, int input_count,
                            const hr_parameter *parameters);

/* ---- The stages of hr_trainee_init ---- */

/* A copy in which every input has a type and a rank, and a first size of `batch` is free unless
 * that is 0. The caller releases it, even after a failure. */
hr_status hr_open_batch(const hr_graph *model, int64_t batch, hr_graph **out_graph);
/* Fails unless the trainee, whose batch was freed, treats its samples as the model does. */
hr_status hr_probe_batch(const hr_trainee *trainee, const hr_graph *model, int64_t batch,
                         int threads);

/* Makes the trainee's graph and parameters. */
hr_status hr_lift_parameters(hr_trainee *trainee, const hr_graph *model,
                             const hr_train_settings *settings);

/* Resizes the last layer before the loss, and marks its parameters as new. */
hr_status hr_replace_classifier(hr_trainee *trainee, int64_t classes);

#endif
