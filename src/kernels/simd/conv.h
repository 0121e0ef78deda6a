/* What the convolutions share. Their params are an hr_finish_plan, and port 0 is the picture. */
#ifndef HR_KERNELS_SIMD_CONV_H
#define HR_KERNELS_SIMD_CONV_H

#include "kernels/simd/finish.h"
#include "kernels/simd/product.h"
#include "ops/nn/window.h"

/* The end of `accepts`, for Conv and ConvTranspose. */
bool hr_conv_claim(hr_step *step, bool takes_residual);

/* Whether each element of a list attribute is `value`; true of one that is not set. */
bool hr_conv_has_only(const hr_node *node, const char *attribute, int64_t value);

hr_status hr_conv_window(const hr_call *call, hr_window *out_window);

/* A channels-last copy of the input with zeros round it, in the scratch memory. */
typedef struct hr_padded {
    bool is_copy; /* otherwise the input serves as it is */
    int64_t dims[HR_MAX_SPATIAL], before[HR_MAX_SPATIAL];
    int64_t steps[HR_MAX_SPATIAL], batch_step;
    size_t bytes;
} hr_padded;

hr_status hr_padded_plan(const hr_tensor *x, const int64_t *before, const int64_t *after,
                         hr_padded *out_padded);
/* Returns the data to read. */
const float *hr_padded_fill(const hr_padded *padded, const hr_tensor *x, void *scratch);

/* Convolution as one product of rows of taps with packed weights. */
typedef struct hr_direct_conv {
    hr_finish finish;
    hr_window window;
    hr_padded padded;
    hr_blocking blocking;
    hr_product product;
    int64_t groups, group_channels;
    bool skips_taps;   /* a wide dilation leaves many in the padding */
    bool is_pointwise; /* the rows of the product are the pixels of the input */
    const float *weights, *x;
    float *y;
} hr_direct_conv;

/* For the node that `plan` finishes. `x` has the layout of its input. It asks for the scratch that
 * it needs. */
hr_status hr_direct_conv_prepare(hr_binding *binding, const hr_finish_plan *plan,
                                 const hr_tensor *x, hr_direct_conv *conv);
void hr_direct_conv_run(hr_direct_conv *conv, const hr_tensor *x, float *y);
/* Of a pointwise one, on the calling thread: `count` pixels, the first of which is `pixel` of all.
 */
void hr_pointwise_pixels(const hr_direct_conv *conv, const float *x, float *y, int64_t pixel,
                         int64_t count);

/* Packs output channels [first, first + count) of [out][in][taps] weights, with taps outermost in
 * the depth. */
void hr_pack_conv_weights(const hr_simd *simd, const hr_tensor *weights, int64_t first,
                          int64_t count, float *packed);

#endif
