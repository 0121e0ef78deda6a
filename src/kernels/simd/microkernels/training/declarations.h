/* The microkernels of one instruction set, as the table in training/microkernels.h describes them.
 */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_TRAINING_DECLARATIONS_H
#define HR_KERNELS_SIMD_MICROKERNELS_TRAINING_DECLARATIONS_H

#include "base/integer.h"
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/training/microkernels.h"

/* clang-format off */
#define HR_TRAINING_MICROKERNELS(X, t)                                                             \
    X(t, winograd_output_gradient) X(t, winograd_weight_gradient) X(t, add_products)               \
    X(t, add_scaled) X(t, max_pool_gradient) X(t, normalise) X(t, add_moments)                     \
    X(t, normalise_gradient) X(t, layer_norm_gradient) X(t, softmax_gradient)                      \
    X(t, activation_gradient)
HR_TRAINING_MICROKERNELS(HR_DECLARE, hr_training_microkernels)
/* clang-format on */

HR_INLINE vec where(ivec mask, vec x) {
    return (vec)(mask & (ivec)x);
}

HR_INLINE vec where_between(vec x, float low, float high, vec value) {
    return where((x > low) & (x < high), value);
}

HR_INLINE void add_some(float *to, vec x, int64_t count) {
    store_some(to, load_some(to, count) + x, count);
}

#endif
