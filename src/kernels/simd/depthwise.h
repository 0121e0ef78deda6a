/* Depthwise convolution in one or two dimensions, an output row at a time. */
#ifndef HR_KERNELS_SIMD_DEPTHWISE_H
#define HR_KERNELS_SIMD_DEPTHWISE_H

#include "kernels/simd/conv.h"

/* A row with its sizes set, for pictures of `channels` channels. */
hr_window_row hr_window_row_of(const hr_window *window, int64_t channels);

typedef struct hr_depthwise {
    hr_finish finish;
    hr_window window;
    hr_filter filter;
    const float *weights; /* [tap][channel] */
    const float *x;
    float *y;
} hr_depthwise;

bool hr_is_depthwise(const hr_node *conv);

/* For the node that `plan` finishes. */
hr_status hr_depthwise_prepare(hr_binding *binding, const hr_finish_plan *plan, hr_depthwise *conv);
void hr_depthwise_run(hr_depthwise *conv, const float *x, float *y);
/* On the calling thread: output line `line`, counted through the batch. Row r of its picture is row
 * r % ring_rows of `rows`. */
void hr_depthwise_line(const hr_depthwise *conv, const float *rows, int64_t ring_rows, int64_t line,
                       float *y);

#endif
