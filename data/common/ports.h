/* Finding an input by name, and short texts for messages. */
#ifndef DATA_COMMON_PORTS_H
#define DATA_COMMON_PORTS_H

#include "common/support.h"

typedef struct input_shape {
    int rank;               /* or -1 */
    int64_t dims[MAX_RANK]; /* -1 for a dynamic dimension */
} input_shape;

/* The declared sizes, or else the file's hints. */
input_shape declared_shape(const hr_port *port);

/* The type in which an input is made. */
static inline hr_dtype input_dtype(const hr_port *port) {
    return hr_port_dtype(port) ? hr_port_dtype(port) : HR_F32;
}

/* The first `count` inputs of a trainer, or else of a model. */
typedef struct hrd_inputs {
    const hr_model *model;
    const hr_trainer *trainer;
    size_t count;
} hrd_inputs;

static inline hrd_inputs hrd_model_inputs(const hr_model *model) {
    return (hrd_inputs){model, NULL, hr_model_input_count(model)};
}

static inline const hr_port *hrd_input(hrd_inputs inputs, size_t index) {
    return inputs.trainer ? hr_trainer_input(inputs.trainer, index)
                          : hr_model_input(inputs.model, index);
}

/* The input that NAME=VALUE names, or -1. */
int hrd_find_named_input(hrd_inputs inputs, const char *text);
hr_status hrd_reject_name(hrd_inputs inputs, const char *text);
/* Of NAME=FILE or FILE: stores the file, and the index of the input or -1. */
hr_status hrd_split_source(hrd_inputs inputs, const char *text, const char **out_file,
                           int *out_index);
/* The input meant by `text`, which names none: the only one that is not optional. */
hr_status hrd_sole_input(hrd_inputs inputs, const char *text, size_t *out_index);

/* The length of the file in FILE or FILE:PART. */
size_t hrd_file_length(const char *source);

/* For use within one expression. A text that is too long is cut. */
typedef struct hrd_shown {
    char text[2048];
} hrd_shown;

void hrd_append(hrd_shown *shown, const char *format, ...) PRINTF(2);

/* "f32[batch,3,?,?]" */
hrd_shown hrd_show_port(const hr_port *port);
/* "f32[1,3,224,224]" */
hrd_shown hrd_show_tensor(const hr_tensor *tensor);
/* "'x' f32[1,3], 'y' i64[1]" */
hrd_shown hrd_show_inputs(hrd_inputs inputs);
/* "'x', 'y'", and why any other member was left out. */
hrd_shown hrd_show_names(const hr_bundle *bundle);

/* Fails if the member `name` was left out of the bundle of the file `path`. */
hr_status hrd_check_not_skipped(const hr_bundle *bundle, const char *name, const char *path);

#endif
