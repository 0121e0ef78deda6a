/* The input of a convolution with its padding made real, so that no tap needs a test. */
#ifndef HR_KERNELS_SIMD_PADDED_H
#define HR_KERNELS_SIMD_PADDED_H

#include "ops/nn/window.h"
#include "tensor/tensor.h"

/* A channels-last copy of the input with zeros round it, in the scratch memory. */
typedef struct hr_padded {
    bool is_copy; /* otherwise the input serves as it is */
    int64_t dims[HR_MAX_SPATIAL], before[HR_MAX_SPATIAL];
    int64_t steps[HR_MAX_SPATIAL], batch_step;
    size_t bytes;
} hr_padded;

hr_status hr_padded_plan(const hr_tensor *x, const int64_t *before, const int64_t *after,
                         hr_padded *out_padded);
/* Returns the data to read. */
const float *hr_padded_fill(const hr_padded *padded, const hr_tensor *x, void *scratch);

#endif
