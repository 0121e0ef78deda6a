/* What the convolutions share. Their params are an hr_finish_plan, port 0 is the picture, and port
 * 1 the weights unless those are constant. ConvGradInput runs as a convolution of dy with the
 * weights mirrored, one for each phase of its strides. */
#ifndef HR_KERNELS_SIMD_CONV_H
#define HR_KERNELS_SIMD_CONV_H

#include "kernels/simd/finish.h"
#include "kernels/simd/product.h"
#include "ops/nn/window.h"

/* The end of `accepts`, for Conv, ConvGradInput and ConvTranspose. */
bool hr_conv_claim(hr_step *step, bool takes_residual);
void hr_conv_lay_out(hr_step *step);

hr_value *hr_conv_weights(const hr_node *node);

/* Whether `node`, which may be NULL, is a two-dimensional Conv of `input` with constant weights. */
bool hr_is_constant_conv(const hr_node *node, const hr_value *input);
/* The same, where each output pixel is a product with the input pixel at its place. */
bool hr_is_pointwise(const hr_node *node, const hr_value *input);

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
/* Of a pointwise one, on the calling thread: `count` pixels, the first of which is `pixel` of all.
 */
void hr_pointwise_pixels(const hr_direct_conv *conv, const float *x, float *y, int64_t pixel,
                         int64_t count);

/* Whether it is 3x3, with one group and no stride or dilation. */
bool hr_suits_winograd(const hr_node *node);

/* The square of `side` pixels from (top, left) on, which may reach outside the picture. */
static inline hr_winograd_tile hr_winograd_tile_at(const hr_tensor *pictures, int64_t picture,
                                                   int64_t top, int64_t left, int side) {
    int64_t channels = pictures->shape.dims[1], height = pictures->shape.dims[2],
            width = pictures->shape.dims[3];
    int64_t pixel =
        (picture * height + hr_clamp(top, 0, height - 1)) * width + hr_clamp(left, 0, width - 1);
    return (hr_winograd_tile){(float *)pictures->data + pixel * channels,
                              width * channels,
                              channels,
                              (int)hr_clamp(-top, 0, side),
                              (int)hr_clamp(-left, 0, side),
                              (int)hr_clamp(height - top, 0, side),
                              (int)hr_clamp(width - left, 0, side)};
}

#endif
