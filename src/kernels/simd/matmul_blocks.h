/* What the kernels of MatMulNBits and of its gradient share. Their params are an hr_eltwise. */
#ifndef HR_KERNELS_SIMD_MATMUL_BLOCKS_H
#define HR_KERNELS_SIMD_MATMUL_BLOCKS_H

#include "kernels/simd/gemm.h"
#include "ops/quant/blocks.h"

bool hr_accept_blocks(hr_step *step);
void hr_lay_out_blocks(hr_step *step);
/* Completes `packing`, whose sources become the codes, the scales and the zero points. */
hr_status hr_pack_blocks(hr_binding *binding, hr_packing packing, hr_gemm_format format,
                         const void **out_packed);

#endif
