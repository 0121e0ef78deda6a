/* Direct convolution, for any window and any groups. Other kernels use it for their stages. */
#ifndef HR_KERNELS_SIMD_DIRECT_H
#define HR_KERNELS_SIMD_DIRECT_H

#include "kernels/simd/conv.h"
#include "kernels/simd/padded.h"

/* Convolution as one product of rows of taps with packed weights. */
typedef struct hr_direct_conv {
    hr_finish finish;
    hr_window window;
    hr_filter filter;
    hr_padded padded;
    hr_blocking blocking;
    hr_product product;
    int64_t groups, group_channels;
    int64_t origin;    /* of the first window in the padded input */
    bool skips_taps;   /* a wide dilation leaves many in the padding */
    bool is_pointwise; /* the rows of the product are the pixels of the input */
    const float *weights, *x;
    float *y;
} hr_direct_conv;

/* For the node that `plan` finishes. `x` has the layout of its input. It asks for the scratch that
 * it needs. */
hr_status hr_direct_conv_prepare(hr_binding *binding, const hr_finish_plan *plan,
                                 const hr_tensor *x, hr_direct_conv *conv);
/* The same, where the finish, the window and the filter are set. */
hr_status hr_direct_conv_plan(hr_binding *binding, const hr_tensor *x, hr_direct_conv *conv);
/* Only the part that says where the taps lie: the padding, and the product's segments. */
hr_status hr_direct_conv_locate(const hr_binding *binding, const hr_tensor *x,
                                hr_direct_conv *conv);
/* Where the windows of consecutive output pixels start in the padded input. */
void hr_find_windows(const hr_direct_conv *conv, int64_t pixel, int64_t count, int64_t *offsets);
void hr_direct_conv_run(hr_direct_conv *conv, const hr_tensor *x, float *y);
/* Of a pointwise one, on the calling thread: `count` pixels, the first of which is `pixel` of
 * all. */
void hr_pointwise_pixels(const hr_direct_conv *conv, const float *x, float *y, int64_t pixel,
                         int64_t count);

#endif
