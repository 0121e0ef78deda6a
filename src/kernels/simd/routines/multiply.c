/* The matrix product: a register tile of six rows by two vectors, swept down each panel of b. */
#include "base/integer.h"
#include "kernels/simd/routines/declarations.h"

enum { PANEL = 2 * LANES, UNROLLED = 4, CACHE_LINE = 64 };

/* One panel of the product. */
typedef struct sweep {
    int64_t column, width;
    const float *b;
    /* The next panel is fetched a little at each turn of the inner loop: large models stream their
     * weights from memory, and each is used by too few tiles to wait for. */
    uintptr_t ahead, ahead_step;
} sweep;

HR_INLINE void accumulate(int rows, int vectors, vec sums[][2], const float *const *a, int64_t k,
                          const float *b) {
    vec left = load(b), right = vectors == 2 ? load(b + LANES) : left;
    HR_UNROLL
    for (int r = 0; r < rows; r++) {
        vec factor = splat(a[r][k]);
        sums[r][0] += factor * left;
        if (vectors == 2) sums[r][1] += factor * right;
    }
}

/* `last` is the number of columns in the last vector. */
HR_INLINE void multiply_tile(int rows, int vectors, int64_t last, const hr_product *p, sweep *s,
                             int64_t row) {
    /* Few sums cannot hide the latency of a multiply-add, so those alternate with a second set. */
    const bool alternates = rows * vectors <= 6;
    const int alternating_sums = alternates ? rows * vectors : 0;
    vec sums[HR_TILE_ROWS][2], others[HR_TILE_ROWS][2];
    const float *starts[HR_TILE_ROWS], *b = s->b;
    const int64_t depth = p->depth, c_pitch = p->c_pitch, corner = row * c_pitch + s->column;
    HR_UNROLL
    for (int v = 0; v < vectors; v++) {
        vec bias = p->store.bias ? load_some(p->store.bias + s->column + v * LANES,
                                             v + 1 < vectors ? LANES : last)
                                 : splat(0);
        HR_UNROLL
        for (int r = 0; r < rows; r++) {
            sums[r][v] = bias;
            others[r][v] = splat(0);
        }
    }
    if (p->row_offsets) {
        HR_UNROLL
        for (int r = 0; r < rows; r++) starts[r] = p->a + p->row_offsets[row + r];
    } else {
        HR_UNROLL
        for (int r = 0; r < rows; r++)
            starts[r] = r ? starts[r - 1] + p->a_pitch : p->a + row * p->a_pitch;
    }
    const float *wanted = (p->store.residual ? p->store.residual : p->c) + corner;
    HR_UNROLL
    for (int r = 0; r < rows; r++) __builtin_prefetch(wanted + r * c_pitch);

    uintptr_t ahead = s->ahead;
    const uintptr_t ahead_step = s->ahead_step;
    for (const int64_t *segment = p->segment_offsets, *last_segment = segment + p->segment_count;
         segment < last_segment; segment++) {
        int64_t k = *segment;
        const int64_t end = k + depth;
        for (const int64_t unrolled_end = end - depth % UNROLLED; k != unrolled_end;
             k += UNROLLED, b += UNROLLED * PANEL, ahead += ahead_step) {
            __builtin_prefetch((const void *)ahead, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
            HR_UNROLL
            for (int i = 0; i < UNROLLED; i++)
                accumulate(rows, vectors, alternates && i % 2 ? others : sums, starts, k + i,
                           b + i * PANEL);
        }
        for (; k != end; k++, b += PANEL) accumulate(rows, vectors, sums, starts, k, b);
    }
    s->ahead = ahead;

    const hr_store finish = p->store;
    float *c = p->c + corner;
    HR_UNROLL
    for (int i = 0; i < alternating_sums; i++)
        sums[i / vectors][i % vectors] += others[i / vectors][i % vectors];
    if (finish.residual) {
        HR_UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            int r = i / vectors, v = i % vectors;
            sums[r][v] += load_some(finish.residual + corner + r * c_pitch + v * LANES,
                                    v + 1 < vectors ? LANES : last);
        }
    }
    if (finish.clamps) {
        HR_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sums[i / vectors][i % vectors] =
                clamp(sums[i / vectors][i % vectors], finish.low, finish.high);
    }
    HR_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        int r = i / vectors, v = i % vectors;
        store_some(c + r * c_pitch + v * LANES, sums[r][v], v + 1 < vectors ? LANES : last);
    }
}

HR_INLINE void sweep_panel(int vectors, int64_t last, const hr_product *p, sweep *s) {
    /* Two tiles of four or five rows keep the units busier than one of six and one of one or two.
     */
    int64_t row = 0, rest = p->rows % HR_TILE_ROWS;
    int64_t whole =
        p->rows - rest - (p->rows > HR_TILE_ROWS && (rest == 1 || rest == 2) ? HR_TILE_ROWS : 0);
    for (; row < whole; row += HR_TILE_ROWS) multiply_tile(HR_TILE_ROWS, vectors, last, p, s, row);
    while (row < p->rows) {
        int64_t rows = p->rows - row > HR_TILE_ROWS ? 4 : p->rows - row;
        switch (rows) {
        case 1:
            multiply_tile(1, vectors, last, p, s, row);
            break;
        case 2:
            multiply_tile(2, vectors, last, p, s, row);
            break;
        case 3:
            multiply_tile(3, vectors, last, p, s, row);
            break;
        case 4:
            multiply_tile(4, vectors, last, p, s, row);
            break;
        default:
            multiply_tile(5, vectors, last, p, s, row);
        }
        row += rows;
    }
}

__attribute__((noinline)) static void sweep_full(const hr_product *p, sweep *s) {
    sweep_panel(2, LANES, p, s);
}
__attribute__((noinline)) static void sweep_wide(const hr_product *p, sweep *s) {
    sweep_panel(2, s->width - LANES, p, s);
}
__attribute__((noinline)) static void sweep_narrow(const hr_product *p, sweep *s) {
    sweep_panel(1, s->width, p, s);
}

void HR_ROUTINE(multiply)(const hr_product *p) {
    int64_t tiles = hr_ceil_div(p->rows, HR_TILE_ROWS);
    int64_t step =
        hr_min(CACHE_LINE, hr_ceil_div((int64_t)sizeof(float) * PANEL * UNROLLED, tiles));
    const float *b = p->b;
    for (int64_t column = 0; column < p->columns; column += PANEL) {
        const float *next = column + PANEL < p->columns ? b + p->panel_stride : p->next_b;
        sweep s = {column, hr_min(PANEL, p->columns - column), b, (uintptr_t)(next ? next : b),
                   next ? (uintptr_t)step : 0};
        if (s.width == PANEL)
            sweep_full(p, &s);
        else if (s.width > LANES)
            sweep_wide(p, &s);
        else
            sweep_narrow(p, &s);
        b = next;
    }
}
