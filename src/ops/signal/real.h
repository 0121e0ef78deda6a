/* For code that serves f32 and f64 alike by working in double precision. */
#ifndef HR_OPS_SIGNAL_REAL_H
#define HR_OPS_SIGNAL_REAL_H

#include "tensor/tensor.h"

static inline double hr_real_at(const hr_tensor *tensor, int64_t index) {
    return tensor->dtype == HR_F32 ? ((const float *)tensor->data)[index]
                                   : ((const double *)tensor->data)[index];
}

/* Which element a position falls on can hang on its last bit. Rounding each step of its arithmetic
 * gives what a framework that works in f32 gets. */
static inline double hr_rounded(bool is_double, double value) {
    return is_double ? value : (float)value;
}

#endif
