/* What convolutions of floats and of bytes share. */
#ifndef HR_KERNELS_ONEDNN_CONV_H
#define HR_KERNELS_ONEDNN_CONV_H

#include "kernels/onednn/primitive.h"
#include "ops/nn/conv.h"

/* Sets a problem's algorithm and window. */
void hr_dnnl_state_conv(const hr_conv_problem *conv, hr_dnnl_problem *p);
/* Row-major weights with their axes as oneDNN has them: [groups, outputs, inputs, taps...], with no
 * axis for a single group. */
hr_dnnl_tensor hr_dnnl_conv_weights(const hr_conv_problem *conv, hr_dtype dtype);

#endif
