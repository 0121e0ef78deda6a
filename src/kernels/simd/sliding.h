/* Convolutions in one or two dimensions whose outputs each read few channels: depthwise ones, those
 * of narrow groups, and first layers. They read their input where it lies, with no padded copy. */
#ifndef HR_KERNELS_SIMD_SLIDING_H
#define HR_KERNELS_SIMD_SLIDING_H

#include "kernels/simd/conv.h"

typedef struct hr_sliding {
    hr_finish finish;
    hr_filter filter;
    hr_slide whole; /* of the first picture */
    int64_t batch, x_batch_pitch;
    int64_t task_lines, task_channels;
} hr_sliding;

bool hr_is_depthwise(const hr_node *conv);

/* For the node that `plan` finishes. `x` has the layout of its input. */
hr_status hr_sliding_prepare(hr_binding *binding, const hr_finish_plan *plan, const hr_tensor *x,
                             hr_sliding *conv);
void hr_sliding_run(hr_sliding *conv, const float *x, float *y);

/* On the calling thread. `part` is `whole` with the lines and the count of channels set, and with x
 * and y moved to them; the channels start at `channel`, a multiple of the lanes. */
void hr_sliding_part(const hr_sliding *conv, hr_slide *part, int64_t picture, int64_t channel);
/* All channels of some lines, from the whole input `x`. */
void hr_sliding_lines(const hr_sliding *conv, const float *x, int64_t picture, int64_t first_line,
                      int64_t lines, float *y);

#endif
