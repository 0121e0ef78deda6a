/* What the library says of itself, a model or a run, as JSON; and short texts for ports and
 * tensors. Trees and strings are the caller's, unless const. */
#ifndef CLI_DESCRIPTION_H
#define CLI_DESCRIPTION_H

#include "report.h"

json_t *describe_library(void);
json_t *describe_model(const hr_model *model);
json_t *describe_run(const hr_context *context);
json_t *describe_trainer(const hr_trainer *trainer);
json_t *describe_quantizer(const hr_quantizer *quantizer);
/* "name", "kind", "optional", "dtype", "shape" and "lod_levels". */
json_t *describe_port(const hr_port *port);

/* "" and 0 where the key is missing. */
const char *text_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);
/* Bytes that are not UTF-8 are escaped. */
json_t *json_text(const char *text);
/* A string as it is, and any other value as JSON. */
char *show_json(const json_t *value);

/* "f32[batch,3,?,?]" */
char *show_port(const hr_port *port);
/* "f32[1,3,224,224]" */
char *show_tensor(const hr_tensor *tensor);
/* "'x' f32[1,3], 'y' i64[1]" */
char *show_inputs(const hr_model *model);

/* "Conv+Add+Relu" */
char *show_step_operators(const json_t *step);
/* "onednn_convolution (brg_conv_fwd:avx2)" */
char *show_step_kernel(const json_t *step);
/* Of its first node, or else of the value that it makes. */
const char *step_name(const json_t *step);

#endif
