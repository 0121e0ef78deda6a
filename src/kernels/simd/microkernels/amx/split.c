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

static void split_panel(const hr_gemm_strip *s, int64_t vectors, char *parts) {
    const int64_t depth = s->depth * s->segment_count, chunks = chunks_of(s),
                  pitch = vectors * LANES;
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        for (int64_t row = 0, k = chunk * STEPS; row < SIDE; row++, k++) {
            const float *from = (const float *)s->b + k * pitch;
            char *to = parts + chunk * CHUNK + row * TILE_BYTES;
            for (int64_t v = 0; v < vectors; v++, to += chunks * CHUNK)
                split(to, k < depth ? load(from + v * LANES) : splat(0),
                      k + SIDE < depth ? load(from + SIDE * pitch + v * LANES) : splat(0));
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

HR_INLINE void multiply_tile(bool is_tall, bool is_wide, hr_gemm_strip *s, const char *a,
                             const char *b, int64_t next, float *sums) {
    enum { KEPT = -1, PITCH = HR_WIDEST_PANEL * sizeof(float) };
    uintptr_t ahead = s->ahead;
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (const char *end = a + next; a < end; a += CHUNK, b += CHUNK) {
        add_product_of_parts(is_tall, is_wide, a, 0, b, 2, next);
        add_product_of_parts(is_tall, is_wide, a, KEPT, b, 1, next);
        add_product_of_parts(is_tall, is_wide, a, 1, b, KEPT, next);
        for (uintptr_t i = 0; i < s->ahead_step; i++) prefetch(ahead += HR_CACHE_LINE);
        add_product_of_parts(is_tall, is_wide, a, KEPT, b, 0, next);
        add_product_of_parts(is_tall, is_wide, a, 0, b, KEPT, next);
        add_product_of_parts(is_tall, is_wide, a, 2, b, KEPT, next);
    }
    s->ahead = ahead;
    _tile_stored(0, sums, PITCH);
    if (is_wide) _tile_stored(1, sums + SIDE, PITCH);
    if (is_tall) _tile_stored(2, sums + SIDE * HR_WIDEST_PANEL, PITCH);
    if (is_tall && is_wide) _tile_stored(3, sums + SIDE * HR_WIDEST_PANEL + SIDE, PITCH);
}

static bool store_sums(const hr_gemm_strip *strip, const float *sums, int64_t first, int64_t rows,
                       int64_t vectors) {
    const hr_gemm_strip s = *strip;
    vec poison[HR_WIDEST_TILE] = {0}, biases[HR_WIDEST_TILE] = {0};
    for (int64_t r = 0; r < rows; r++) {
        HR_UNROLL
        for (int v = 0; v < HR_WIDEST_TILE; v++)
            if (v < vectors) poison[v] += load(sums + r * HR_WIDEST_PANEL + v * LANES) * 0.0f;
    }
    if (any_lane(poison[0] + poison[1] + poison[2] + poison[3] != 0.0f)) return false;
    for (int64_t v = 0; s.head.bias && v < vectors; v++)
        biases[v] = load_some(s.head.bias + v * LANES, v + 1 < vectors ? LANES : s.last_lanes);
    for (int64_t r = 0, row = first; r < rows; r++, row++) {
        HR_UNROLL
        for (int v = 0; v < HR_WIDEST_TILE; v++) {
            const int64_t count = v + 1 < vectors ? LANES : s.last_lanes;
            if (v == vectors) break;
            vec y = load(sums + r * HR_WIDEST_PANEL + v * LANES) + biases[v];
            if (s.head.residual)
                y += load_some(s.head.residual + row * s.head.residual_pitch + v * LANES, count);
            store_some(s.c + row * s.c_pitch + v * LANES,
                       s.head.clamps ? clamp(y, s.head.low, s.head.high) : y, count);
        }
    }
    return true;
}

static uint32_t multiply(hr_gemm_strip *s, int64_t rows, int64_t vectors, const char *a_parts,
                         char *b_parts) {
    _Alignas(HR_CACHE_LINE) float sums[STEPS * HR_WIDEST_PANEL];
    const int64_t next = chunks_of(s) * CHUNK;
    uint32_t left = 0;
    hr_gemm_strip own = *s;
    /* In cache lines for each turn, which reads 32 steps of two vectors. */
    own.ahead_step =
        s->ahead_step ? (uintptr_t)hr_ceil_div(2 * STEPS, hr_ceil_div(rows, STEPS)) : 0;
    split_panel(s, vectors, b_parts);
    configure();
    for (int64_t row = 0; row < rows; row += STEPS) {
        for (int64_t v = 0; v < vectors; v += 2) {
            const char *a = a_parts + row / SIDE * next, *b = b_parts + v * next;
            const bool is_tall = row + SIDE < rows, is_wide = v + 1 < vectors;
            if (is_tall && is_wide)
                multiply_tile(true, true, &own, a, b, next, sums + v * LANES);
            else
                multiply_tile(is_tall, is_wide, &own, a, b, next, sums + v * LANES);
        }
        MEMORY_BARRIER();
        left |= (uint32_t)!store_sums(s, sums, row, hr_min(STEPS, rows - row), vectors)
                << row / STEPS;
        MEMORY_BARRIER();
    }
    _tile_release();
    return left;
}

const hr_split_gemm HR_FOR_ISA(split) = {split_rows, multiply};
