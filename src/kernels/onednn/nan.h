/* oneDNN's maxima and minima turn NaN into a number. These passes of our own stand in for them, or
 * find what needs mending. They take f32, f16 and bf16, and see a tensor as one vector. */
#ifndef HR_KERNELS_ONEDNN_NAN_H
#define HR_KERNELS_ONEDNN_NAN_H

#include "tensor/layout.h"

/* `x` has the type and layout of `y`, and may be its data. */
void hr_dnnl_clip(const hr_tensor *y, const void *x, float low, float high);

bool hr_dnnl_holds_nan(const hr_tensor *tensor);

/* With AVX-512, oneDNN's exact GELU overflows near the largest numbers, and makes +inf NaN. If `x`
 * holds such a number, this computes all of `y` and returns true. `x` is as for the clip. */
bool hr_dnnl_gelu_of_extremes(const hr_tensor *y, const void *x);

#endif
