/* Where the tensor of one input can come from. Tensors that are returned are the caller's. */
#ifndef CLI_INPUTS_SOURCES_H
#define CLI_INPUTS_SOURCES_H

#include "description.h"
#include "inputs/inputs.h"
#include "pictures/picture.h"

enum { MAX_LOD_LEVELS = 8 };

typedef struct shape {
    int rank;               /* or -1 */
    int64_t dims[MAX_RANK]; /* -1 for a size that is free */
} input_shape;

/* What the model and the flags say of one input. */
typedef struct input_request {
    const hr_port *port;
    input_shape shape; /* from --shape, or else the declared sizes and hints */
    bool has_shape_flag, has_fill;
    bool is_quiet; /* a resized picture gets no notice */
    double fill;
    size_t lod_levels, lod_counts[MAX_LOD_LEVELS];
    int64_t *lod[MAX_LOD_LEVELS];
} input_request;

input_request declared_request(const hr_port *port);

/* The type in which the tool makes an input. */
static inline hr_dtype input_dtype(const hr_port *port) {
    return hr_port_dtype(port) ? hr_port_dtype(port) : HR_F32;
}

/* The caller releases it. A failure names a picture that is given in its place. */
hr_bundle *load_arrays(const char *path);

/* A file that -i gives. */
typedef struct input_file {
    const arguments *args;
    const input_request *requests; /* for each of the session's inputs */
    const char *path;
    int index; /* of the input that it is for, or -1 where the names of its tensors decide */
} input_file;

/* Stores the file's tensors as inputs of the session. */
void load_tensor_file(model_session *session, const input_file *file);

/* The name of a flag that was given and needs a picture, or NULL. */
const char *flag_for_pictures(const arguments *args);
void notice_unused_flag(const char *flag, const char *origin);
/* Takes `image`, and returns it resized, arranged and normalised as a batch of one. */
hr_tensor *prepare_picture(const arguments *args, picture image, const char *path,
                           const input_request *request);
/* Free sizes follow the session's other inputs where they can. */
hr_tensor *make_up_input(const model_session *session, const input_request *request);

/* Takes `tensor` as input `index`: all of it, or its next item if that input is a sequence. */
void store_input(model_session *session, size_t index, hr_tensor *tensor);
/* Of NAME=FILE or FILE: returns the file, and stores the index of the input, or -1. */
const char *split_source(const hr_model *model, const char *text, int *out_index);
/* "'x', 'y'", for free(). */
char *show_names(const hr_bundle *bundle);
/* The input meant by `text`, which names none: the model's only one. */
size_t sole_input(const hr_model *model, const char *text);
/* Takes `tensor` and returns it, or its values in another type. Floats may round, short of
 * overflowing; any other change of a value is a failure, which names `origin`. */
hr_tensor *convert_input(hr_tensor *tensor, hr_dtype dtype, const hr_port *port,
                         const char *origin);
/* As convert_input, to the type that the port takes, and with a notice. */
hr_tensor *convert_array(hr_tensor *tensor, const hr_port *port, const char *origin);

#endif
