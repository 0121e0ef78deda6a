/* safetensors: the length of a JSON header, the header, and then row-major data. */
#ifndef HR_FORMATS_TENSORS_SAFETENSORS_H
#define HR_FORMATS_TENSORS_SAFETENSORS_H

#include <jansson.h>

#include "formats/tensors/bundle.h"

bool hr_safetensors_matches(const hr_buffer *file);

/* Appends copies of the tensors. Unless `out_metadata` is NULL it receives the header's object of
 * strings, or NULL, for the caller to release. The message of a failure names no file. */
hr_status hr_safetensors_read(hr_bundle *bundle, hr_buffer *file, json_t **out_metadata);

/* As hr_safetensors_read, but the tensors lie in `file`: read-only, and perhaps not aligned. */
hr_status hr_safetensors_view(hr_bundle *bundle, hr_buffer *file, json_t **out_metadata);

/* A new JSON array of the dimensions, or NULL. */
json_t *hr_shape_to_json(const hr_shape *shape);

/* The tensors are dense and row-major. `metadata` is an object of strings. */
hr_status hr_safetensors_write(const hr_bundle *bundle, json_t *metadata, const char *path);

#endif
