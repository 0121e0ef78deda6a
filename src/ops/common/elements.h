/* Single elements of aligned, row-major tensors, for loops that serve several types alike. */
#ifndef HR_OPS_COMMON_ELEMENTS_H
#define HR_OPS_COMMON_ELEMENTS_H

#include "tensor/tensor.h"

/* NULL for a tensor without memory, which an empty one may be. */
static inline void *hr_element_at(const hr_tensor *tensor, int64_t index) {
    return tensor->data ? (char *)tensor->data + index * (int64_t)hr_dtype_size(tensor->dtype)
                        : NULL;
}

/* Of i32 or i64 data. */
static inline int64_t hr_index_at(const hr_tensor *indices, int64_t index) {
    return indices->dtype == HR_I64 ? ((const int64_t *)indices->data)[index]
                                    : ((const int32_t *)indices->data)[index];
}

/* Both are for f32 or f64 data. */
static inline double hr_real_at(const hr_tensor *tensor, int64_t index) {
    return tensor->dtype == HR_F32 ? ((const float *)tensor->data)[index]
                                   : ((const double *)tensor->data)[index];
}

static inline void hr_set_real(const hr_tensor *tensor, int64_t index, double value) {
    if (tensor->dtype == HR_F32)
        ((float *)tensor->data)[index] = (float)value;
    else
        ((double *)tensor->data)[index] = value;
}

/* Which element a position falls on can hang on its last bit. Rounding each step of its arithmetic
 * gives what a framework that works in f32 gets. */
static inline double hr_rounded(bool is_double, double value) {
    return is_double ? value : (float)value;
}

#endif
