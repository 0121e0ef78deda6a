/* Where the tensor of one input can come from. Tensors that are returned are the caller's. */
#ifndef CLI_INPUTS_SOURCES_H
#define CLI_INPUTS_SOURCES_H

#include "common/ports.h"
#include "description.h"
#include "inputs/inputs.h"

/* What the model and the flags say of one input. */
typedef struct input_request {
    const hr_port *port;
    input_shape shape; /* from --shape, or else the declared sizes and hints */
    bool has_shape_flag, has_fill;
    double fill;
    size_t lod_levels, lod_counts[MAX_LOD_LEVELS];
    int64_t *lod[MAX_LOD_LEVELS];
} input_request;

/* A file that -i gives. */
typedef struct input_file {
    const arguments *args;
    const input_request *requests; /* for each of the session's inputs */
    const char *path;
    int index; /* of the input that it is for, or -1 where the names of its tensors decide */
} input_file;

/* Stores the file's image or tensors as inputs of the session. */
void load_input_file(model_session *session, const input_file *file);

/* Dynamic dimensions follow the session's other inputs where they can. */
hr_tensor *make_up_input(const model_session *session, const input_request *request);

/* Takes `tensor` as input `index`: all of it, or its next item if that input is a sequence. */
void store_input(model_session *session, size_t index, hr_tensor *tensor);
/* The input meant by `text`, which names none: the model's only one. */
size_t sole_input(const hr_model *model, const char *text);
/* Takes `tensor` and returns it, or its values in another type. Floats may round, short of
 * overflowing; any other change of a value is a failure, which names `origin`. */
hr_tensor *convert_input(hr_tensor *tensor, hr_dtype dtype, const hr_port *port,
                         const char *origin);

#endif
