/* What the convolutions share. Their params are an hr_finish_plan, port 0 is the picture, and port
 * 1 the weights unless those are constant. */
#ifndef HR_KERNELS_SIMD_CONV_H
#define HR_KERNELS_SIMD_CONV_H

#include "kernels/simd/filter.h"
#include "kernels/simd/finish.h"
#include "kernels/simd/product.h"

enum { HR_FIRST_LAYER_CHANNELS = 4 };

/* The end of `accepts`, for Conv, ConvGradInput and ConvTranspose. */
bool hr_conv_claim(hr_step *step, bool takes_residual);
void hr_conv_lay_out(hr_step *step);

/* For `lay_out`: the format to ask for a picture that will be padded. A first layer's few channels
 * are read as they come, since padding them is a copy anyway. */
hr_format hr_format_before_padding(const hr_step_port *picture);

/* Whether `node`, which may be NULL, is a two-dimensional Conv of `input` with constant weights. */
bool hr_is_constant_conv(const hr_node *node, const hr_value *input);
/* The same, where each output pixel is a product with the input pixel at its place. */
bool hr_is_pointwise(const hr_node *node, const hr_value *input);

#endif
