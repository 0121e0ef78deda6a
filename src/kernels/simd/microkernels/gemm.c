/* The f32 GEMM tiles. */
#include "kernels/simd/microkernels/declarations.h"

typedef vec tile_vec;

HR_INLINE vec multiply_add(hr_gemm_format format, vec sum, vec a, vec b) {
    return add_product(sum, a, b);
}

#include "kernels/simd/microkernels/gemm_tile.h"

HR_DEFINE_TILES(f32_tiles, HR_GEMM_F32, HR_TILES, multiply_tiles);
HR_DEFINE_TILES(outer_tiles, HR_GEMM_F32_OUTER, HR_TILES, multiply_tiles);
