/* Reducing a row-major tensor over any set of axes. The order of the operations follows from the
 * shape alone, so the result does not depend on the number of threads. */
#ifndef HR_OPS_MATH_REDUCTION_H
#define HR_OPS_MATH_REDUCTION_H

#include "tensor/tensor.h"

typedef enum hr_reducer {
    HR_REDUCE_SUM,
    HR_REDUCE_MEAN,
    HR_REDUCE_PRODUCT,
    HR_REDUCE_MAX,
    HR_REDUCE_MIN,
    HR_REDUCE_LOG_SUM_EXP /* of floats only */
} hr_reducer;

/* Bit i of `axes` is axis i. 0 while the shape is not known. */
size_t hr_reduce_scratch_bytes(const hr_shape *shape, uint32_t axes);

/* `out` takes the remaining elements in order, in the type of `x`, which is not f16 or bf16. */
void hr_reduce(hr_reducer reducer, const hr_tensor *x, uint32_t axes, void *out, void *scratch);

/* The shape that is left, with or without a 1 in place of each reduced axis. */
hr_shape hr_reduced_shape(const hr_shape *shape, uint32_t axes, bool keeps_dims);

#endif
