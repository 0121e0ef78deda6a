/* What the kernels of MatMulNBits and of its gradient share. Their params are an hr_eltwise. */
#ifndef HR_KERNELS_SIMD_MATMUL_BLOCKS_H
#define HR_KERNELS_SIMD_MATMUL_BLOCKS_H

#include "kernels/simd/gemm.h"
#include "ops/quant/blocks.h"

bool hr_accept_blocks(hr_step *step);
void hr_lay_out_blocks(hr_step *step);
/* The weights of the step's first node, as the forward product reads them. */
hr_status hr_pack_blocks(hr_binding *binding, hr_weights *out_weights);

#endif
