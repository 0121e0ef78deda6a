/* The transforms of Winograd's algorithm along one axis, and how a convolution is cut into tiles
 * and tasks for it. */
#ifndef HR_KERNELS_SIMD_WINOGRAD_1D_PLAN_H
#define HR_KERNELS_SIMD_WINOGRAD_1D_PLAN_H

#include "kernels/simd/conv.h"

/* With a dilation of d, a stretch of 4 d outputs is d tiles, whose pixels are d apart. A longer
 * filter is cut into pieces that start 4 taps apart, so each piece reads the transformed inputs of
 * the stretch after the last one's. A task is some stretches of some lines, and some columns. */
typedef struct hr_winograd_1d_plan {
    hr_window_axis axes[HR_MAX_SPATIAL]; /* the last is that of the tiles */
    int points;                          /* 0 where the direct way is quicker */
    int64_t pieces;
    float of_inputs[HR_MOST_POINTS][HR_MOST_POINTS], of_taps[HR_MOST_POINTS][HR_MOST_POINTS],
        of_products[HR_LINE_TILE][HR_MOST_POINTS];
    hr_weights weights; /* of one position; its depth is [plane and row of taps][piece][input] */
    bool splits;
    int64_t stretches, task_stretches, task_lines, column_parts, block_columns, tasks;
    /* Transformed inputs are [position][plane of taps][line][tile][channel]. In floats. */
    int64_t line_pitch, plane_pitch, input_stride, product_stride, weight_stride;
    size_t products_offset, room_offset, thread_bytes;
} hr_winograd_1d_plan;

/* `direct` has been described. */
void hr_plan_winograd_1d(hr_winograd_1d_plan *plan, const hr_filter *filter, const hr_gemm *direct,
                         int64_t images);

#endif
