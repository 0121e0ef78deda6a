/* IDX, the format of MNIST: a type, a shape and big-endian values. Messages name no file. */
#ifndef HR_FORMATS_TENSORS_IDX_H
#define HR_FORMATS_TENSORS_IDX_H

#include "tensor/tensor.h"

/* True for any gzip file too. */
bool hr_idx_matches(const hr_buffer *file);
/* The tensor owns its memory. */
hr_status hr_idx_read(const hr_buffer *file, hr_tensor **out_tensor);

#endif
