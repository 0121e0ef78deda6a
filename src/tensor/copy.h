/* Copying between any two layouts. */
#ifndef HR_TENSOR_COPY_H
#define HR_TENSOR_COPY_H

#include "tensor/tensor.h"

/* Copies the logical values of `from` into `to`: dense tensors of one type that do not overlap and
 * need not be aligned. Unless either is blocked, `from` may broadcast to the shape of `to`. Block
 * padding ends as zeros. Vectorised and threaded. */
void hr_tensor_copy(const hr_tensor *to, const hr_tensor *from);

/* to[r * to_pitch + c] = from[c * from_pitch + r], on elements of four bytes. */
typedef void hr_transposer(void *to, int64_t to_pitch, const void *from, int64_t from_pitch,
                           int64_t rows, int64_t columns);

/* hr_tensor_copy, with wider vectors for tiles of at least 8 by 8. */
void hr_tensor_copy_with(hr_transposer *transposer, const hr_tensor *to, const hr_tensor *from);

/* Zeroes the channels that pad the last block, if there are any. */
void hr_tensor_zero_padding(const hr_tensor *tensor);

#endif
