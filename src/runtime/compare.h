/* Comparing a result with the expected one, for check mode. */
#ifndef HR_RUNTIME_COMPARE_H
#define HR_RUNTIME_COMPARE_H

#include "tensor/tensor.h"

/* An element may differ by a share of its own size, or of the usual size in its tensor. */
typedef struct hr_tolerance {
    double share;      /* 0 for integers that must be equal */
    double least_size; /* results that cancel still carry the rounding of their terms */
    /* Rounding is coarse and spreads over the tensor, so the largest element and the largest
     * sensitivity count for all. */
    bool is_coarse;
} hr_tolerance;

/* Fails with HR_MISMATCH at the first difference. Takes any kinds and strides. */
hr_status hr_compare_tensors(const hr_tensor *got, const hr_tensor *expected,
                             hr_tolerance tolerance);

/* `jittered` is the expected result for slightly different numbers. Wherever that moves it about as
 * far as `got` is away, this makes `got` equal. All three are row-major, and `got` owns its memory.
 */
hr_status hr_excuse(hr_tensor *got, const hr_tensor *expected, const hr_tensor *jittered,
                    hr_tolerance tolerance);

#endif
