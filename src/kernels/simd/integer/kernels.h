/* The kernels for 8-bit data, and what all of them share. */
#ifndef HR_KERNELS_SIMD_INTEGER_KERNELS_H
#define HR_KERNELS_SIMD_INTEGER_KERNELS_H

#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/integer/microkernels.h"
#include "kernels/simd/simd.h"
#include "ops/quant/grid.h"

extern const hr_kernel hr_integer_depthwise_kernel, hr_integer_gemm_kernel,
    hr_integer_dynamic_kernel, hr_integer_lookup_kernel, hr_integer_pool_kernel,
    hr_integer_average_kernel, hr_integer_resize_kernel;

static inline uint8_t hr_flip_of(hr_dtype dtype) {
    return dtype == HR_I8 ? 0x80 : 0;
}

hr_quantization hr_quantization_for(hr_dtype dtype, hr_uniform_grid grid);
/* Of a node for which hr_quantizes_to_bytes or hr_dequantizes_bytes holds. */
hr_quantization hr_quantization_of(const hr_node *node);
/* Narrows the bounds of a grid as a clamp before its quantizer does. */
void hr_quantization_clamp(hr_quantization *grid, float low, float high);

/* For `accepts`: adds the quantizer that follows the step's result, if there is one. */
bool hr_claim_quantizer(hr_step *step, hr_quantization *out_grid);

/* The `lay_out` of a step that maps input 0 to output 0 in the order of memory. */
void hr_lay_out_flat(hr_step *step);
/* That of a step from one image to another, both channels-last. */
void hr_lay_out_images(hr_step *step);

#endif
