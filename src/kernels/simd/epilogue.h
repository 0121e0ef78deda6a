/* An elementwise program as the epilogue of another kernel, whose result is seen as a matrix with a
 * column per channel. A bias, a residual and a clamp, the head, may be done in registers. The rest
 * runs on each block while that is in cache. */
#ifndef HR_KERNELS_SIMD_EPILOGUE_H
#define HR_KERNELS_SIMD_EPILOGUE_H

#include "kernels/simd/eltwise.h"

/* For `lay_out`. The channels are innermost in `format`, which is that of the result. */
void hr_lay_out_eltwise(hr_step *step, const hr_eltwise *program, hr_format format);
/* The same, and lets the result overwrite a residual in the head. */
void hr_lay_out_epilogue(hr_step *step, const hr_eltwise *program, hr_format format);
/* The `lay_out` of a step whose first input and output are channels-last, and whose params start
 * with its epilogue. */
void hr_lay_out_channels_last(hr_step *step);

/* The end of `lay_out`, for a kernel that follows the bound epilogue's pitch. */
static inline void hr_leave_gaps(hr_step *step) {
    step->outputs[0].leaves_gaps = !step->in_place;
}

/* For `reshape`. */
hr_status hr_bind_epilogue(const hr_binding *binding, const hr_eltwise *program,
                           hr_bound_eltwise *out_epilogue);

/* For the block of the result that starts at this row and column. */
hr_epilogue_head hr_epilogue_head_at(const hr_bound_eltwise *epilogue, int64_t row, int64_t column);

static inline hr_epilogue_head hr_move_head(hr_epilogue_head head, int64_t row, int64_t column) {
    if (head.bias) head.bias += column;
    if (head.residual) head.residual += row * head.residual_pitch + column;
    return head;
}

static inline bool hr_has_more_than_head(const hr_bound_eltwise *epilogue) {
    return epilogue->first < epilogue->program->length;
}

/* All but the head, in place. */
static inline void hr_run_epilogue(const hr_bound_eltwise *epilogue, hr_rows y, hr_region region) {
    hr_run_eltwise(epilogue, y, y, region);
}

#endif
