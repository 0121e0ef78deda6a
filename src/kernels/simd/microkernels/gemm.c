/* The f32 GEMM tiles, and the copies that pack their operands. */
#include "base/integer.h"
#include "kernels/simd/microkernels/declarations.h"

typedef vec tile_vec;

HR_INLINE vec multiply_add(hr_gemm_format format, vec sum, vec a, vec b) {
    return add_product(sum, a, b);
}

#include "kernels/simd/microkernels/gemm_tile.h"

HR_DEFINE_TILES(f32_tiles, HR_GEMM_F32, HR_TILES, multiply_tiles);
HR_DEFINE_TILES(outer_tiles, HR_GEMM_F32_OUTER, HR_TILES, multiply_tiles);

void HR_FOR_ISA(gather_rows)(hr_rows to, const float *from, const int64_t *offsets, int64_t rows,
                             int64_t length) {
    enum { ROWS_AHEAD = 4 }; /* short runs end before the hardware has begun to prefetch */
    for (int64_t r = 0; r < rows; r++, to.data += to.pitch) {
        const float *row = from + offsets[r],
                    *later = from + offsets[hr_min(r + ROWS_AHEAD, rows - 1)];
        int64_t c = 0;
        for (; c + LANES <= length; c += LANES) {
            __builtin_prefetch(later + c);
            store(to.data + c, load(row + c));
        }
        if (c < length) store(to.data + c, load_some(row + c, length - c));
    }
}

HR_INLINE void transpose_square(const hr_transposition *t, int64_t first, int64_t columns,
                                int64_t depth) {
    vec square[LANES], mixed[LANES];
    HR_UNROLL
    for (int n = 0; n < LANES; n++)
        square[n] =
            n < columns ? load_some(t->from + t->column_offsets[first + n], depth) : splat(0);
    HR_UNROLL
    for (int size = 1; size < LANES; size *= 2) {
        HR_UNROLL
        for (int i = 0; i < LANES / 2; i++)
            interleave(square[i], square[i + LANES / 2], mixed + 2 * i);
        HR_UNROLL
        for (int i = 0; i < LANES; i++) square[i] = mixed[i];
    }
    HR_UNROLL
    for (int k = 0; k < LANES; k++)
        if (k < depth && t->rows[k]) store(t->rows[k] + first, square[k]);
}

void HR_FOR_ISA(transpose)(const hr_transposition *t) {
    int64_t first = 0;
    for (; t->depth == LANES && first + LANES <= t->columns; first += LANES)
        transpose_square(t, first, LANES, LANES);
    for (; first < t->columns; first += LANES)
        transpose_square(t, first, t->columns - first, t->depth);
}
