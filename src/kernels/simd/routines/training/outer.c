/* The product of a weight gradient, whose depth runs down the rows of both operands. */
#include "kernels/simd/routines/training/declarations.h"

enum { PANEL = 2 * LANES, UNROLLED = 2, CACHE_LINE = 64 };

typedef struct sweep {
    int64_t column, width;
    uintptr_t ahead, ahead_step;
} sweep;

HR_INLINE void accumulate(int rows, int vectors, vec sums[][2], const float *a, const float *b) {
    vec left = load(b), right = vectors == 2 ? load(b + LANES) : left;
    HR_UNROLL
    for (int r = 0; r < rows; r++) {
        vec factor = splat(a[r]);
        sums[r][0] = add_product(sums[r][0], factor, left);
        if (vectors == 2) sums[r][1] = add_product(sums[r][1], factor, right);
    }
}

/* `rows` is even, so the last of them may lie past the product's. */
HR_INLINE void multiply_tile(int rows, int vectors, int64_t last, const hr_outer_product *p,
                             sweep *s, int64_t row) {
    const int64_t a_pitch = p->a_pitch, b_pitch = p->b_pitch, c_pitch = p->c_pitch;
    const float *a = p->a + row, *b = p->b + s->column;
    float *c = p->c + row * c_pitch + s->column;
    vec sums[HR_TILE_ROWS][2];
    HR_UNROLL
    for (int r = 0; r < rows; r++) {
        sums[r][0] = sums[r][1] = splat(0);
        __builtin_prefetch(c + r * c_pitch);
    }
    uintptr_t ahead = s->ahead;
    const uintptr_t ahead_step = s->ahead_step;
    const float *end = b + p->depth / UNROLLED * UNROLLED * b_pitch;
    for (; b != end; ahead += ahead_step) {
        __builtin_prefetch((const void *)ahead, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
        HR_UNROLL
        for (int i = 0; i < UNROLLED; i++, a += a_pitch, b += b_pitch)
            accumulate(rows, vectors, sums, a, b);
    }
    for (int64_t k = p->depth % UNROLLED; k > 0; k--, a += a_pitch, b += b_pitch)
        accumulate(rows, vectors, sums, a, b);
    s->ahead = ahead;
    const bool accumulates = p->accumulates, is_short = row + rows > p->rows;
    HR_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        int r = i / vectors, v = i % vectors;
        int64_t count = v + 1 < vectors ? LANES : last;
        float *to = c + r * c_pitch + v * LANES;
        if (r + 1 == rows && is_short) break;
        store_some(to, accumulates ? sums[r][v] + load_some(to, count) : sums[r][v], count);
    }
}

/* Eight rows go as two tiles of four: one of two would wait for its own sums. */
HR_INLINE void sweep_panel(int vectors, int64_t last, const hr_outer_product *p, sweep *s) {
    int64_t row = 0, rows = hr_round_up(p->rows, 2);
    for (; rows - row >= HR_TILE_ROWS && rows - row != 8; row += HR_TILE_ROWS)
        multiply_tile(HR_TILE_ROWS, vectors, last, p, s, row);
    for (; rows - row >= 4; row += 4) multiply_tile(4, vectors, last, p, s, row);
    if (row < rows) multiply_tile(2, vectors, last, p, s, row);
}

__attribute__((noinline)) static void sweep_full(const hr_outer_product *p, sweep *s) {
    sweep_panel(2, LANES, p, s);
}
__attribute__((noinline)) static void sweep_two_vectors(const hr_outer_product *p, sweep *s) {
    sweep_panel(2, s->width - LANES, p, s);
}
__attribute__((noinline)) static void sweep_one_vector(const hr_outer_product *p, sweep *s) {
    sweep_panel(1, s->width, p, s);
}

void HR_ROUTINE(multiply_outer)(const hr_outer_product *p) {
    int64_t turns = hr_ceil_div(p->rows, HR_TILE_ROWS) * hr_ceil_div(p->columns, PANEL) *
                    hr_ceil_div(p->depth, UNROLLED);
    sweep s = {.ahead = (uintptr_t)(p->ahead_count ? p->ahead : p->b),
               .ahead_step = (uintptr_t)hr_min(
                   CACHE_LINE, hr_ceil_div(p->ahead_count * (int64_t)sizeof(float), turns))};
    for (; s.column < p->columns; s.column += PANEL) {
        s.width = hr_min(PANEL, p->columns - s.column);
        if (s.width == PANEL)
            sweep_full(p, &s);
        else
            (s.width > LANES ? sweep_two_vectors : sweep_one_vector)(p, &s);
    }
}

void HR_ROUTINE(gather_rows)(hr_rows to, const float *from, const int64_t *offsets, int64_t rows,
                             int64_t length) {
    enum { ROWS_AHEAD = 4 }; /* short runs end before the hardware has begun to prefetch */
    for (int64_t r = 0; r < rows; r++, to.data += to.pitch) {
        const float *row = from + offsets[r],
                    *later = from + offsets[hr_min(r + ROWS_AHEAD, rows - 1)];
        int64_t c = 0;
        for (; c + PANEL <= length; c += PANEL) {
            __builtin_prefetch(later + c);
            store(to.data + c, load(row + c));
            store(to.data + c + LANES, load(row + c + LANES));
        }
        for (; c < length; c += LANES) store(to.data + c, load_some(row + c, length - c));
    }
}
