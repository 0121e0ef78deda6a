/* Depthwise convolution in one or two dimensions, an output row at a time. */
#ifndef HR_KERNELS_SIMD_DEPTHWISE_H
#define HR_KERNELS_SIMD_DEPTHWISE_H

#include "kernels/simd/conv.h"

/* A row with its sizes set, for pictures of `channels` channels. */
hr_window_row hr_window_row_of(const hr_window *window, int64_t channels);

#endif
