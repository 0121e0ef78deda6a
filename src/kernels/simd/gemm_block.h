/* A block of a GEMM on the calling thread: passes along the depth, panels, and tiles. */
#ifndef HR_KERNELS_SIMD_GEMM_BLOCK_H
#define HR_KERNELS_SIMD_GEMM_BLOCK_H

#include "kernels/simd/weights.h"

enum { HR_TALLEST_BLOCK = 240 };

typedef struct hr_gemm_block {
    hr_gemm_strip strip; /* A, C and the head, at the block's first row and column */
    hr_weights b;
    int64_t rows, column, columns; /* of B; the first is that of a panel */
    int64_t first_step;            /* of B, which A's first segment meets */
    const void *next_b;            /* what the next block will read first, to prefetch; or NULL */
    bool splits;                   /* f32 runs as hr_split_gemm says */
    void *room;                    /* hr_room_bytes of scratch */
} hr_gemm_block;

/* All of B times a matrix of floats. */
hr_gemm_block hr_dense_block(const hr_weights *b, const float *a, int64_t a_pitch, int64_t rows,
                             float *c, int64_t c_pitch);
void hr_multiply(const hr_simd *simd, const hr_gemm_block *block);

/* For blocks up to this size, of `count` matrices B that lie one after the other. */
size_t hr_room_bytes(const hr_simd *simd, const hr_gemm_block *largest, int64_t count);

/* Whether blocks like this one are quicker with `splits`. */
bool hr_splitting_pays(const hr_simd *simd, const hr_gemm_block *block);

/* The steps in a pass along the depth, after which the sums go to memory. */
int64_t hr_pass_depth(const hr_simd *simd);

static inline int64_t hr_tile_rows(const hr_simd *simd, const hr_weights *b) {
    return simd
        ->tiles[hr_is_widened(b->format) ? HR_GEMM_F32 : b->format][b->panel / simd->lanes - 1]
        .rows;
}

/* Makes the head add to what is in C. */
static inline void hr_accumulate(hr_gemm_strip *strip) {
    strip->head.bias = NULL;
    strip->head.residual = strip->c;
    strip->head.residual_pitch = strip->c_pitch;
}

/* The cost of multiply-adds, in the units of base/parallel.h. */
static inline int64_t hr_cost_of_products(int64_t count) {
    return count / 4 + 1;
}

#endif
