/* Copies: those that pack a GEMM's operands, and transposition. */
#include "base/integer.h"
#include "kernels/simd/microkernels/declarations.h"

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
    vec square[LANES];
    HR_UNROLL
    for (int n = 0; n < LANES; n++)
        square[n] =
            n < columns ? load_some(t->from + t->column_offsets[first + n], depth) : splat(0);
    transpose_vectors(square);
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

HR_INLINE void move_square(float *to, int64_t to_pitch, const float *from, int64_t from_pitch,
                           int64_t rows, int64_t columns) {
    vec square[LANES];
    enum { AHEAD = 2 * HR_CACHE_LINE }; /* there are more streams than the hardware follows */
    HR_UNROLL
    for (int c = 0; c < LANES; c++, from += c < columns ? from_pitch : 0) {
        square[c] = load_some(from, rows);
        prefetch((uintptr_t)from + AHEAD);
        HR_HIDE(from);
    }
    transpose_vectors(square);
    HR_UNROLL
    for (int r = 0; r < LANES; r++) {
        if (r >= rows) break;
        if (r) to += to_pitch;
        HR_HIDE(to);
        store_some(to, square[r], columns);
        prefetch_for_store((uintptr_t)to + AHEAD);
    }
}

void HR_FOR_ISA(transpose_matrix)(void *to, int64_t to_pitch, const void *from, int64_t from_pitch,
                                  int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r += LANES)
        for (int64_t c = 0; c < columns; c += LANES) {
            float *target = (float *)to + r * to_pitch + c;
            const float *source = (const float *)from + c * from_pitch + r;
            if (r + LANES <= rows && c + LANES <= columns)
                move_square(target, to_pitch, source, from_pitch, LANES, LANES);
            else
                move_square(target, to_pitch, source, from_pitch, rows - r, columns - c);
        }
}
