/* The routines of one instruction set, as the table in routines.h describes them. */
#ifndef HR_KERNELS_SIMD_ROUTINES_DECLARATIONS_H
#define HR_KERNELS_SIMD_ROUTINES_DECLARATIONS_H

#include "kernels/simd/routines/vector.h"

extern const hr_gemm_tile HR_ROUTINE(f32_tiles)[], HR_ROUTINE(outer_tiles)[],
    HR_ROUTINE(f16_tiles)[], HR_ROUTINE(bf16_tiles)[], HR_ROUTINE(q4_tiles)[],
    HR_ROUTINE(q8_tiles)[];
void HR_ROUTINE(gather_rows)(hr_rows to, const float *from, const int64_t *offsets, int64_t rows,
                             int64_t length);
void HR_ROUTINE(transpose)(const hr_transposition *square);
void HR_ROUTINE(slide)(const hr_slide *slide);
void HR_ROUTINE(max_pool)(const hr_window_row *row);
void HR_ROUTINE(average_pool)(const hr_window_row *row);
void HR_ROUTINE(filter_line)(const hr_line_filter *filter);
extern const hr_winograd_routines HR_ROUTINE(winograd)[2];
void HR_ROUTINE(activate)(hr_activation activation, hr_rows y, hr_rows x, int64_t rows,
                          int64_t columns);
void HR_ROUTINE(combine)(hr_post_kind kind, hr_rows y, hr_rows a, hr_rows b, int64_t rows,
                         int64_t columns);
void HR_ROUTINE(select)(hr_rows y, hr_rows condition, hr_rows a, hr_rows b, int64_t rows,
                        int64_t columns);
void HR_ROUTINE(exponentials)(hr_rows y, hr_rows x, int64_t rows, int64_t length, float scale,
                              float *largest, float *sums);
void HR_ROUTINE(score_keys)(float *scores, const float *query, const hr_positions *keys);
void HR_ROUTINE(mix_values)(float *y, const float *weights, const hr_positions *values);
void HR_ROUTINE(widen)(hr_gemm_format format, hr_weight_group group, float *y, const void *b,
                       int64_t width, int64_t steps);
void HR_ROUTINE(layer_norm)(float *y, const float *x, const float *scale, const float *bias,
                            float epsilon, int64_t rows, int64_t length);
void HR_ROUTINE(sum_rows)(float *y, hr_rows x, const float *centres, int64_t rows, int64_t columns,
                          float divisor);
float HR_ROUTINE(sum)(const float *x, int64_t length);
void HR_ROUTINE(blend)(float *y, const float *const *sources, const float *weights, int count,
                       int64_t length);
extern const hr_integer_routines HR_ROUTINE(integer);
extern const hr_training_routines HR_ROUTINE(training);

#endif
