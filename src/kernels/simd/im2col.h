/* The windows of a convolution as the rows of a GEMM. They are not copied: a row is some segments
 * of the channels-last input, whose padding is made real first, so that no tap needs a test. */
#ifndef HR_KERNELS_SIMD_IM2COL_H
#define HR_KERNELS_SIMD_IM2COL_H

#include "kernels/simd/simd.h"

enum { HR_FIRST_LAYER_CHANNELS = 4 }; /* an input of so few may lie in planes */

typedef struct hr_im2col {
    hr_window window;
    int64_t groups;
    /* Of bytes, which the copy makes unsigned and may widen: see hr_quantization. */
    int64_t element_size; /* in the copy; 4 for f32 */
    uint8_t flip, zero;

    /* The rest is set by hr_plan_im2col. Steps and offsets count bytes of the copy. */
    hr_tensor input;   /* without data */
    bool is_copy;      /* otherwise the input serves as it is */
    bool is_pointwise; /* the rows are the copy's pixels, one after the other */
    bool skips_taps;   /* a wide dilation leaves many in the padding */
    int64_t before[HR_MAX_SPATIAL], dims[HR_MAX_SPATIAL], steps[HR_MAX_SPATIAL], batch_step;
    int64_t rows, segment_length, segment_count, *segment_offsets;
} hr_im2col;

/* Taps that are next to each other in memory make one segment. This many elements are in each. */
int64_t hr_segment_length(const hr_window *window, int64_t groups, int64_t channels);

hr_status hr_plan_im2col(hr_im2col *m, hr_pool *pool, const hr_tensor *x);

static inline size_t hr_padded_bytes(const hr_im2col *m) {
    const int64_t bytes = m->batch_step * m->input.shape.dims[0] + HR_STEP_BYTES;
    return m->is_copy ? hr_align((size_t)bytes) : 0;
}

/* Returns the data to read: `x`, or its copy in `scratch`. */
const char *hr_pad(const hr_im2col *m, const void *x, void *scratch);
/* Writes pixels [first, end) of a line of the copy, which starts at `to`. `line` is that of the
 * input, or NULL in the padding. */
void hr_pad_line(const hr_im2col *m, const void *line, int64_t first, int64_t end, char *to);

/* Where the windows of consecutive output pixels start. */
void hr_find_windows(const hr_im2col *m, int64_t pixel, int64_t count, int64_t *offsets);
/* Whether a segment of any of those windows may hold more than padding. */
bool hr_segment_reads_input(const hr_im2col *m, int64_t segment, int64_t pixel, int64_t count);

#endif
