/* The integer product: a register tile of six rows by two vectors, swept down each panel. */
#include "kernels/simd/routines/integer/bytes.h"

enum { PANEL_BYTES = 2 * VECTOR_BYTES, CACHE_LINE = 64 };

typedef struct sweep {
    const uint8_t *b;
    int64_t run;
    const int64_t *step_offsets, *end;
    const int32_t *initial;
    int32_t *sums;
    /* The next panel is fetched a little at a time, as weights stream from memory. */
    uintptr_t ahead, ahead_step;
} sweep;

/* One step. The sums start from the row `starts`, if that is given. */
HR_INLINE void accumulate(bool is_bytes, int rows, int vectors, uvec sums[][2],
                          const uint8_t *starts, const uint8_t *const *a, int64_t offset,
                          const uint8_t *b) {
    uvec weights[2] = {load_bits(b), load_bits(b + VECTOR_BYTES)};
    HR_UNROLL
    for (int r = 0; r < rows; r++) {
        uvec factor = spread(a[r] + offset);
        HR_UNROLL
        for (int v = 0; v < vectors; v++) {
            uvec sum = starts ? load_bits(starts + v * VECTOR_BYTES) : sums[r][v];
            sums[r][v] = settled(is_bytes ? add_byte_products(sum, factor, weights[v])
                                          : add_word_products(sum, factor, weights[v]));
        }
    }
}

HR_INLINE void fetch_ahead(uintptr_t *ahead, uintptr_t step) {
    prefetch(*ahead);
    *ahead += step;
}

/* The registers hold the 32-bit sums throughout. */
HR_INLINE void multiply_at_once(bool is_bytes, int rows, int vectors, sweep *s,
                                const uint8_t *const *a, int32_t *out) {
    uvec sums[HR_TILE_ROWS][2];
    const uint8_t *b = s->b;
    const int64_t *step = s->step_offsets, *end = s->end;
    uintptr_t ahead = s->ahead;
    HR_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i / vectors][i % vectors] = load_bits(s->initial + i % vectors * LANES);
    for (; step != end; step += 2, b += 2 * PANEL_BYTES) {
        fetch_ahead(&ahead, s->ahead_step);
        accumulate(is_bytes, rows, vectors, sums, NULL, a, step[0], b);
        if (step + 1 == end) break;
        accumulate(is_bytes, rows, vectors, sums, NULL, a, step[1], b + PANEL_BYTES);
    }
    s->ahead = ahead;
    HR_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        store_bits(out + i / vectors * PANEL + i % vectors * LANES, sums[i / vectors][i % vectors]);
}

/* The registers hold the 16-bit sums of a run, and the 32-bit ones stay in memory. It advances
 * `step` and `b`, and adds to rows of totals that are `pitch` apart. */
HR_INLINE void multiply_run(int rows, int vectors, sweep *s, const uint8_t *const *a,
                            const int64_t **step, const uint8_t **b, const int32_t *totals,
                            int pitch, int32_t *out) {
    static const uint8_t ones[HR_STEP_BYTES] = {1, 0, 1, 0};
    const int64_t *end = *step + hr_min(s->run, s->end - *step);
    uvec sums[HR_TILE_ROWS][2];
    fetch_ahead(&s->ahead, s->ahead_step);
    accumulate(true, rows, vectors, sums, *b, a, *(*step)++, *b + PANEL_BYTES);
    for (*b += 2 * PANEL_BYTES; *step != end; *b += PANEL_BYTES)
        accumulate(true, rows, vectors, sums, NULL, a, *(*step)++, *b);
    const uvec factors = spread(ones);
    HR_UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        const int r = i / vectors, v = i % vectors;
        store_bits(
            out + r * PANEL + v * LANES,
            add_word_products(load_bits(totals + r * pitch + v * LANES), sums[r][v], factors));
    }
}

HR_INLINE void multiply_in_runs(int rows, int vectors, sweep *s, const uint8_t *const *a,
                                int32_t *out) {
    const uint8_t *b = s->b;
    const int64_t *step = s->step_offsets;
    multiply_run(rows, vectors, s, a, &step, &b, s->initial, 0, out);
    while (step != s->end) multiply_run(rows, vectors, s, a, &step, &b, out, PANEL, out);
}

/* As many tiles of this height as fit from `row` on. Returns the row after them. */
HR_INLINE int64_t multiply_tiles(bool is_bytes, int rows, int vectors, const hr_integer_product *p,
                                 sweep *s, int64_t row) {
    for (; row + rows <= p->rows; row += rows) {
        const uint8_t *a[HR_TILE_ROWS];
        HR_UNROLL
        for (int r = 0; r < rows; r++) a[r] = p->a + p->row_offsets[row + r];
        if (is_bytes && !HAS_VNNI)
            multiply_in_runs(rows, vectors, s, a, s->sums + row * PANEL);
        else
            multiply_at_once(is_bytes, rows, vectors, s, a, s->sums + row * PANEL);
    }
    return row;
}

HR_INLINE void sweep_panel(bool is_bytes, int vectors, const hr_integer_product *p, sweep *s) {
    int64_t row = multiply_tiles(is_bytes, HR_TILE_ROWS, vectors, p, s, 0);
    row = multiply_tiles(is_bytes, 4, vectors, p, s, row);
    row = multiply_tiles(is_bytes, 2, vectors, p, s, row);
    multiply_tiles(is_bytes, 1, vectors, p, s, row);
}

__attribute__((noinline)) static void sweep_bytes(const hr_integer_product *p, sweep *s) {
    sweep_panel(true, 2, p, s);
}
__attribute__((noinline)) static void sweep_bytes_narrow(const hr_integer_product *p, sweep *s) {
    sweep_panel(true, 1, p, s);
}
__attribute__((noinline)) static void sweep_words(const hr_integer_product *p, sweep *s) {
    sweep_panel(false, 2, p, s);
}
__attribute__((noinline)) static void sweep_words_narrow(const hr_integer_product *p, sweep *s) {
    sweep_panel(false, 1, p, s);
}

static const int64_t *offsets_of_steps(const hr_integer_product *p, const hr_integer_panel *panel) {
    if (panel->steps == p->steps) return p->step_offsets;
    const int32_t *sources = (const int32_t *)(const void *)(p->weights + panel->sources);
    const int64_t *own = p->step_offsets;
    int64_t *room = p->room;
    for (int64_t i = 0, count = panel->steps; i < count; i++) room[i] = own[sources[i]];
    return p->room;
}

void HR_ROUTINE(multiply_integers)(const hr_integer_product *p) {
    const uint32_t tiles = (uint32_t)hr_ceil_div(p->rows, HR_TILE_ROWS);
    const hr_integer_panel *panel = p->panels;
    for (int64_t column = 0; column < p->columns; column += PANEL, panel++) {
        uint32_t bytes_per_turn = (uint32_t)(panel->run ? panel->run + 1 : 2) * PANEL_BYTES;
        const int64_t *offsets = offsets_of_steps(p, panel);
        sweep s = {p->weights + panel->offset,
                   panel->run,
                   offsets,
                   offsets + panel->steps,
                   p->initial + column,
                   p->sums + column * p->rows,
                   (uintptr_t)(p->weights + panel[1].offset),
                   (uintptr_t)hr_min(2 * CACHE_LINE, bytes_per_turn / tiles + 1)};
        if (p->columns - column > LANES)
            (panel->run ? sweep_bytes : sweep_words)(p, &s);
        else
            (panel->run ? sweep_bytes_narrow : sweep_words_narrow)(p, &s);
    }
}
