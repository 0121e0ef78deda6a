/* The 8-bit GEMM on AMX: two by two tile registers of sums. */
#include "kernels/simd/microkernels/integer/bytes.h"
#include "kernels/simd/microkernels/amx/tiles.h"

/* Registers 0 to 3 hold the sums, 4 and 5 rows of A, and 6 and 7 columns of B. The panel stays in
 * L1 while A streams past. */
HR_INLINE void multiply_tile(bool is_tall, bool is_wide, hr_gemm_strip *s, int64_t row) {
    const int64_t a_pitch = s->a_pitch, b_pitch = is_wide ? 2 * TILE_BYTES : TILE_BYTES,
                  c_pitch = s->c_pitch * HR_STEP_BYTES;
    const char *a = s->a + row * a_pitch, *b = s->b;
    const float *bias = s->head.bias;
    char *c = (char *)(s->c + row * s->c_pitch);
    uintptr_t ahead = s->ahead;
    _tile_loadd(0, bias, 0);
    if (is_wide) _tile_loadd(1, bias + SIDE, 0);
    if (is_tall) _tile_loadd(2, bias, 0);
    if (is_tall && is_wide) _tile_loadd(3, bias + SIDE, 0);
    for (const char *end = a + s->depth * HR_STEP_BYTES; a < end;
         a += TILE_BYTES, b += SIDE * b_pitch) {
        _tile_stream_loadd(4, a, a_pitch);
        _tile_loadd(6, b, b_pitch);
        _tile_dpbusd(0, 4, 6);
        if (is_wide) _tile_loadd(7, b + TILE_BYTES, b_pitch);
        if (is_wide) _tile_dpbusd(1, 4, 7);
        if (is_tall) _tile_stream_loadd(5, a + SIDE * a_pitch, a_pitch);
        if (is_tall) _tile_dpbusd(2, 5, 6);
        if (is_tall && is_wide) _tile_dpbusd(3, 5, 7);
        for (uintptr_t i = 0; i < s->ahead_step; i++) prefetch(ahead += HR_CACHE_LINE);
    }
    s->ahead = ahead;
    _tile_stored(0, c, c_pitch);
    if (is_wide) _tile_stored(1, c + TILE_BYTES, c_pitch);
    if (is_tall) _tile_stored(2, c + SIDE * c_pitch, c_pitch);
    if (is_tall && is_wide) _tile_stored(3, c + SIDE * c_pitch + TILE_BYTES, c_pitch);
}

HR_INLINE void multiply_rows(bool is_wide, hr_gemm_strip *s, int64_t rows) {
    const int64_t whole = rows & -2 * SIDE;
    /* In cache lines for each turn, which reads two squares of B. */
    if (s->ahead_step)
        s->ahead_step = (uintptr_t)hr_min(hr_ceil_div(2 * SIDE, hr_ceil_div(rows, 2 * SIDE)), SIDE);
    if (whole) configure(2 * SIDE);
    for (int64_t row = 0; row < whole; row += 2 * SIDE) multiply_tile(true, is_wide, s, row);
    if (whole < rows) {
        configure(rows - whole);
        multiply_tile(rows - whole > SIDE, is_wide, s, whole);
    }
    _tile_release();
    MEMORY_BARRIER();
}

void HR_FOR_ISA(gather)(const hr_byte_rows *rows) {
    const hr_byte_rows r = *rows;
    const int64_t whole = r.length & -TILE_BYTES, rest = r.length - whole;
    const bvec flip = r.flip + (bvec){0};
    for (int64_t row = 0; row < r.rows; row++) {
        uint8_t *to = r.y + row * r.y_pitch;
        for (int64_t segment = 0; segment < r.segment_count;
             segment++, to += hr_round_up(r.length, HR_STEP_BYTES)) {
            const uint8_t *from = r.x + r.row_offsets[row] + r.segment_offsets[segment];
            for (int64_t i = 0; i < whole; i += TILE_BYTES)
                store_bits(to + i, load_bits(from + i) ^ (uvec)flip);
#if defined(__AMX_INT8__)
            const __mmask64 mask = ((uint64_t)1 << rest) - 1;
            if (rest)
                _mm512_mask_storeu_epi8(to + whole, mask,
                                        _mm512_maskz_loadu_epi8(mask, from + whole) ^ (xvec)flip);
#else
            for (int64_t i = whole; i < whole + rest; i++) to[i] = from[i] ^ r.flip;
#endif
        }
    }
}

static void multiply_narrow(hr_gemm_strip *strip, int64_t row, int64_t rows) {
    multiply_rows(false, strip, rows);
}

static void multiply_wide(hr_gemm_strip *strip, int64_t row, int64_t rows) {
    multiply_rows(true, strip, rows);
}

const hr_gemm_tile HR_FOR_ISA(amx_tiles)[HR_WIDEST_TILE] = {
    {2 * SIDE, 50, .any_rows = multiply_narrow}, {2 * SIDE, 100, .any_rows = multiply_wide}};
