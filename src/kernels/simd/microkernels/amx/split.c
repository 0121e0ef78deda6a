/* The f32 GEMM on AMX: see hr_split_gemm. The parts lie as tiles, [16 rows or columns][32
 * steps][part], in which a pair of bf16 is steps k and k + 16. */
#include "base/integer.h"
#include "kernels/simd/microkernels/amx/tiles.h"

enum { PARTS = 3, SQUARE = SIDE * TILE_BYTES, CHUNK = PARTS * SQUARE, STEPS = 2 * SIDE };

/* One row of each part's tile. */
HR_INLINE void split(char *to, vec first, vec second) {
    const uint32_t upper = 0xffff0000;
    HR_UNROLL
    for (int part = 0; part < PARTS; part++) {
        store((float *)(to + part * SQUARE), (vec)((uvec)first >> 16 | ((uvec)second & upper)));
        first -= (vec)((uvec)first & upper);
        second -= (vec)((uvec)second & upper);
    }
}

static int64_t chunks_of(const hr_gemm_strip *s) {
    return hr_ceil_div(s->depth * s->segment_count, STEPS);
}

static bool split_rows(const hr_gemm_strip *s, int64_t rows, char *parts) {
#if defined(HR_X86)
    if (_MM_GET_FLUSH_ZERO_MODE() != _MM_FLUSH_ZERO_ON) return false;
#endif
    const int64_t chunks = chunks_of(s), depth = s->depth;
    for (int64_t row = 0; row < hr_round_up(rows, SIDE); row++) {
        const int64_t own = hr_min(row, rows - 1);
        const char *start = s->a + (s->row_offsets ? s->row_offsets[own] : own * s->a_pitch);
        char *to = parts + row / SIDE * chunks * CHUNK + row % SIDE * TILE_BYTES;
        bool is_waiting = false;
        vec waiting = splat(0);
        for (int64_t segment = 0; segment < s->segment_count; segment++) {
            const float *from = (const float *)(start + s->segment_offsets[segment]);
            int64_t k = 0;
            if (is_waiting) split(to, waiting, load(from));
            if (is_waiting) to += CHUNK, k = SIDE;
            for (; k + SIDE < depth; k += STEPS, to += CHUNK)
                split(to, load(from + k), load_some(from + k + SIDE, depth - k - SIDE));
            if ((is_waiting = k < depth)) waiting = load_some(from + k, depth - k);
        }
        if (is_waiting) split(to, waiting, splat(0));
    }
    return true;
}

/* Vector work that is done a little at a time while the tile unit is busy. */
typedef struct background {
    hr_split_panel next;
    int64_t depth, chunks, line, lines_per_turn; /* a line is one row of each of a chunk's tiles */
    hr_gemm_strip strip;
    const float *sums; /* of `row`, which is the next to store */
    int64_t vectors, row, end_row, rows_per_turn;
    bool *is_left;
} background;

HR_INLINE void split_lines(background *w, int64_t count) {
    const int64_t pitch = w->next.vectors * LANES, end = hr_min(w->line + count, w->chunks * SIDE);
    for (uint64_t line = (uint64_t)w->line; (int64_t)line < end; line++) {
        const int64_t chunk = (int64_t)(line / SIDE), k = (int64_t)line + chunk * SIDE;
        const float *from = w->next.from + k * pitch;
        char *to = w->next.parts + chunk * CHUNK + line % SIDE * TILE_BYTES;
        /* Linear, and two chunks on: weights come from memory. */
        uintptr_t ahead = (uintptr_t)w->next.from + (line + STEPS) * 2 * pitch * sizeof(float);
        for (int64_t v = 0; v < w->next.vectors; v++, to += w->chunks * CHUNK) {
            prefetch(ahead);
            prefetch(ahead + HR_CACHE_LINE);
            ahead += 2 * (uintptr_t)HR_CACHE_LINE;
            split(to, k < w->depth ? load(from + v * LANES) : splat(0),
                  k + SIDE < w->depth ? load(from + SIDE * pitch + v * LANES) : splat(0));
        }
    }
    w->line = end;
}

static background splitting(const hr_gemm_strip *s, hr_split_panel panel) {
    return (background){panel, s->depth * s->segment_count, panel.from ? chunks_of(s) : 0};
}

static void split_panel(const hr_gemm_strip *s, hr_split_panel panel) {
    background w = splitting(s, panel);
    split_lines(&w, w.chunks * SIDE);
}

HR_INLINE void store_rows(background *w, int64_t count) {
    const hr_gemm_strip *s = &w->strip;
    for (const int64_t end = hr_min(w->row + count, w->end_row); w->row < end;
         w->row++, w->sums += HR_WIDEST_PANEL) {
        vec poison = splat(0);
        for (int64_t v = 0; v < w->vectors; v++) poison += load(w->sums + v * LANES) * 0.0f;
        if ((w->is_left[w->row] = any_lane(poison != 0.0f))) continue;
        for (int64_t v = 0, at = 0; v < w->vectors; v++, at += LANES) {
            const int64_t lanes = v + 1 < w->vectors ? LANES : s->last_lanes;
            vec y = load(w->sums + at);
            if (s->head.bias) y += load_some(s->head.bias + at, lanes);
            if (s->head.residual)
                y += load_some(s->head.residual + w->row * s->head.residual_pitch + at, lanes);
            store_some(s->c + w->row * s->c_pitch + at,
                       s->head.clamps ? clamp(y, s->head.low, s->head.high) : y, lanes);
        }
    }
}

/* Registers 0 to 3 hold the sums, 4 and 5 rows of A, and 6 and 7 columns of B. Each product changes
 * a part of only one operand, unless `a_part` and `b_part` are both given. */
HR_INLINE void add_product_of_parts(bool is_tall, bool is_wide, const char *a, int a_part,
                                    const char *b, int b_part, int64_t next) {
    if (a_part >= 0) _tile_loadd(4, a + a_part * SQUARE, TILE_BYTES);
    if (b_part >= 0) _tile_loadd(6, b + b_part * SQUARE, TILE_BYTES);
    _tile_dpbf16ps(0, 4, 6);
    if (a_part < 0 && is_tall) _tile_dpbf16ps(2, 5, 6);
    if (is_wide && b_part >= 0) _tile_loadd(7, b + next + b_part * SQUARE, TILE_BYTES);
    if (is_wide) _tile_dpbf16ps(1, 4, 7);
    if (is_tall && a_part >= 0) _tile_loadd(5, a + next + a_part * SQUARE, TILE_BYTES);
    if (a_part >= 0 && is_tall) _tile_dpbf16ps(2, 5, 6);
    if (is_tall && is_wide) _tile_dpbf16ps(3, 5, 7);
}

HR_INLINE void multiply_tile(bool is_tall, bool is_wide, background *w, const char *a,
                             const char *b, int64_t next, float *sums) {
    enum { KEPT = -1, PITCH = HR_WIDEST_PANEL * sizeof(float) };
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (const char *end = a + next; a < end; a += CHUNK, b += CHUNK) {
        add_product_of_parts(is_tall, is_wide, a, 0, b, 2, next);
        split_lines(w, (w->lines_per_turn + 1) / 2);
        add_product_of_parts(is_tall, is_wide, a, KEPT, b, 1, next);
        add_product_of_parts(is_tall, is_wide, a, 1, b, KEPT, next);
        split_lines(w, w->lines_per_turn / 2);
        add_product_of_parts(is_tall, is_wide, a, KEPT, b, 0, next);
        add_product_of_parts(is_tall, is_wide, a, 0, b, KEPT, next);
        store_rows(w, w->rows_per_turn);
        add_product_of_parts(is_tall, is_wide, a, 2, b, KEPT, next);
    }
    _tile_stored(0, sums, PITCH);
    if (is_wide) _tile_stored(1, sums + SIDE, PITCH);
    if (is_tall) _tile_stored(2, sums + SIDE * HR_WIDEST_PANEL, PITCH);
    if (is_tall && is_wide) _tile_stored(3, sums + SIDE * HR_WIDEST_PANEL + SIDE, PITCH);
}

static void multiply(const hr_gemm_strip *s, int64_t rows, const char *a_parts,
                     hr_split_panel panel, hr_split_panel next_panel, bool *is_left) {
    _Alignas(HR_CACHE_LINE) float sums[2][STEPS * HR_WIDEST_PANEL];
    const int64_t next = chunks_of(s) * CHUNK, pairs = (panel.vectors + 1) / 2;
    background w = splitting(s, next_panel);
    w.strip = *s;
    w.vectors = panel.vectors;
    w.is_left = is_left;
    w.lines_per_turn = hr_ceil_div(SIDE, hr_ceil_div(rows, STEPS) * pairs);
    w.rows_per_turn = hr_ceil_div(STEPS, chunks_of(s) * pairs);
    configure(STEPS);
    for (int64_t row = 0; row < rows; row += STEPS) {
        float *own = sums[row / STEPS % 2];
        for (int64_t v = 0; v < panel.vectors; v += 2) {
            const char *a = a_parts + row / SIDE * next, *b = panel.parts + v * next;
            const bool is_tall = row + SIDE < rows, is_wide = v + 1 < panel.vectors;
            if (is_tall && is_wide)
                multiply_tile(true, true, &w, a, b, next, own + v * LANES);
            else
                multiply_tile(is_tall, is_wide, &w, a, b, next, own + v * LANES);
        }
        MEMORY_BARRIER();
        w.sums = own;
        w.end_row = hr_min(row + STEPS, rows);
    }
    store_rows(&w, STEPS);
    _tile_release();
}

const hr_split_gemm HR_FOR_ISA(split) = {split_rows, split_panel, multiply};
