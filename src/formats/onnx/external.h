/* Tensors whose bytes lie in a file beside the model. */
#ifndef HR_FORMATS_ONNX_EXTERNAL_H
#define HR_FORMATS_ONNX_EXTERNAL_H

#include "formats/onnx/tensor.h"

/* Finds the `size` bytes that a TensorProto refers to. The buffer is borrowed from `storage`. */
hr_status hr_onnx_find_external(hr_onnx_storage *storage, hr_bytes tensor, size_t size,
                                hr_buffer **out_buffer, hr_bytes *out_bytes);

/* Reads a StringStringEntryProto. */
hr_status hr_onnx_read_entry(hr_bytes message, hr_pool *pool, const char **out_key,
                             const char **out_value);

#endif
