/* NumPy's .npy: one array. */
#ifndef HR_FORMATS_TENSORS_NPY_H
#define HR_FORMATS_TENSORS_NPY_H

#include "tensor/tensor.h"

bool hr_npy_matches(const hr_buffer *file);

/* Reads versions 1 to 3, in either axis order and byte order, into a new row-major tensor that owns
 * its memory. MXNet's descriptor "<b2" is bf16. The message of a failure names no file. */
hr_status hr_npy_read(const hr_buffer *file, hr_tensor **out_tensor);

typedef struct hr_npy_header {
    char bytes[sizeof(hr_shape_text) + 192];
    size_t size;
} hr_npy_header;

/* What precedes the elements of a row-major array. NumPy has no bf16, so `dtype` is not that. */
hr_npy_header hr_npy_make_header(hr_dtype dtype, const hr_shape *shape);

#endif
