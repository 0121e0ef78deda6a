/* What Winograd's convolutions and the gradient of their weights share. */
#ifndef HR_KERNELS_SIMD_WINOGRAD_H
#define HR_KERNELS_SIMD_WINOGRAD_H

#include "base/integer.h"
#include "kernels/simd/conv.h"

/* Whether the algorithm pays for a Conv or ConvGradInput, at some size of image. */
bool hr_suits_winograd(const hr_node *conv);
/* The same along one axis, for a Conv. */
bool hr_suits_winograd_1d(const hr_node *conv);

/* The rest of `accepts`, and `lay_out`. */
bool hr_claim_winograd(hr_step *step);
void hr_lay_out_winograd(hr_step *step);

/* The square of `side` pixels from (top, left) on, which may reach outside the image. */
static inline hr_winograd_tile hr_winograd_tile_at(const hr_tensor *images, int64_t image,
                                                   int64_t top, int64_t left, int side) {
    int64_t channels = images->shape.dims[1], height = images->shape.dims[2],
            width = images->shape.dims[3];
    int64_t pixel =
        (image * height + hr_clamp(top, 0, height - 1)) * width + hr_clamp(left, 0, width - 1);
    return (hr_winograd_tile){.pixels = (float *)images->data + pixel * channels,
                              .pixel_pitch = channels,
                              .width = width,
                              .channels = channels,
                              .top = (int)hr_clamp(-top, 0, side),
                              .left = (int)hr_clamp(-left, 0, side),
                              .bottom = (int)hr_clamp(height - top, 0, side),
                              .right = (int)hr_clamp(width - left, 0, side)};
}

#endif
