/* The weights of a convolution, and their packing. ConvGradInput runs as a convolution of dy with
 * the weights mirrored, one for each phase of its strides. */
#ifndef HR_KERNELS_SIMD_FILTER_H
#define HR_KERNELS_SIMD_FILTER_H

#include "graph/kernel.h"
#include "ops/nn/window.h"

hr_value *hr_conv_weights(const hr_node *node);

/* Row-major weights as a convolution reads them. All but the source counts floats. */
typedef struct hr_filter {
    const hr_value *source;
    struct {
        int64_t groups, outputs, inputs; /* channels are per group */
        int64_t taps[HR_MAX_SPATIAL];    /* none, for a phase that no tap reaches */
        int64_t first, group_step, output_step, input_step, tap_steps[HR_MAX_SPATIAL];
    } view;
} hr_filter;

/* Of a ConvGradInput, this describes the outputs whose coordinates leave the remainders `phase` by
 * the strides; NULL stands for zeros. The window's padding may then be negative. */
hr_status hr_filter_of(const hr_call *call, const int64_t *phase, hr_window *out_window,
                       hr_filter *out_filter);

static inline int64_t hr_filter_taps(const hr_filter *filter) {
    return filter->view.taps[0] * filter->view.taps[1] * filter->view.taps[2];
}

/* Packs `count` columns, `column_step` apart from offset `first`, as [tap][input][width] with zeros
 * after them. The weights need not be aligned. */
void hr_filter_pack(const hr_filter *filter, const void *weights, int64_t first,
                    int64_t column_step, int64_t count, int64_t width, float *packed);

/* For `reshape`: completes the packing and has it made, if the weights are constant. Otherwise
 * *out_packed is left NULL, and each run packs them. */
hr_status hr_filter_pack_once(hr_binding *binding, const hr_filter *filter, hr_packing packing,
                              const float **out_packed);

#endif
