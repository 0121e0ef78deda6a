/* The f64 GEMM tiles: see HR_GEMM_F64. */
#include "kernels/simd/microkernels/declarations.h"

typedef double tile_vec __attribute__((vector_size(VECTOR_BYTES)));

HR_INLINE tile_vec multiply_add(hr_gemm_format format, tile_vec sum, tile_vec a, tile_vec b) {
#if defined(HR_X86) && defined(__FMA__) /* in program order, as add_product */
    __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

#include "kernels/simd/microkernels/gemm_tile.h"

HR_DEFINE_TILES(f64_tiles, HR_GEMM_F64, HR_TILES, multiply_tiles);
