/* The routines of one instruction set, as the table in training/routines.h describes them. */
#ifndef HR_KERNELS_SIMD_ROUTINES_TRAINING_DECLARATIONS_H
#define HR_KERNELS_SIMD_ROUTINES_TRAINING_DECLARATIONS_H

#include "base/integer.h"
#include "kernels/simd/routines/declarations.h"
#include "kernels/simd/training/routines.h"

void HR_ROUTINE(winograd_output_gradient)(const hr_winograd_tile *shared);
void HR_ROUTINE(winograd_weight_gradient)(const float *transformed, int64_t position_stride,
                                          int64_t count, float *taps);
void HR_ROUTINE(add_products)(float *sums, hr_rows a, hr_rows b, int64_t rows, int64_t columns);
void HR_ROUTINE(add_scaled)(hr_rows y, hr_rows x, const float *factors, int64_t rows,
                            int64_t columns);
void HR_ROUTINE(max_pool_gradient)(const hr_unpooling *shared);
void HR_ROUTINE(normalise)(const hr_channel_map *map, float *y, const float *x, int64_t rows);
void HR_ROUTINE(add_moments)(const hr_channel_map *map, float *sums, const float *dy,
                             const float *x, int64_t rows);
void HR_ROUTINE(normalise_gradient)(const hr_channel_map *map, float *dx, const float *dy,
                                    const float *x, int64_t rows);
void HR_ROUTINE(layer_norm_gradient)(float *dx, float *sums, const float *dy, const float *x,
                                     const float *scale, float epsilon, int64_t rows,
                                     int64_t length);
void HR_ROUTINE(softmax_gradient)(float *dx, const float *dy, const float *y, int64_t rows,
                                  int64_t length);
void HR_ROUTINE(activation_gradient)(hr_activation activation, float *dx, const float *dy,
                                     const float *saved, int64_t length);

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
