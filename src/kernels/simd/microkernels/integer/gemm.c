/* The integer GEMM tiles. They write whole vectors of i32 sums. */
#include "kernels/simd/microkernels/integer/bytes.h"

typedef uvec tile_vec;

HR_INLINE uvec multiply_add(hr_gemm_format format, uvec sum, uvec a, uvec b) {
    return settled(format == HR_GEMM_S16 ? add_word_products(sum, a, b)
                                         : add_byte_products(sum, a, b));
}

#include "kernels/simd/microkernels/gemm_tile.h"

/* Without VNNI a product takes a register more. */
#define NARROW_TILES(X, ...) X(__VA_ARGS__, 6, 1, 70) X(__VA_ARGS__, 6, 2, 100)

#if defined(HR_VNNI)
HR_DEFINE_TILES(byte_tiles, HR_GEMM_U8S8, HR_TILES, multiply_tiles);
HR_DEFINE_TILES(word_tiles, HR_GEMM_S16, HR_TILES, multiply_tiles);
#else
HR_DEFINE_TILES(word_tiles, HR_GEMM_S16, NARROW_TILES, multiply_tiles);
#endif

#if !defined(HR_VNNI) && HR_LANES >= 8
/* The registers hold the 16-bit sums of a run, and the 32-bit ones stay in memory. Each segment is
 * one step. It advances `step` and `b`, and the first run starts from the bias. */
HR_INLINE void multiply_run(tile_shape shape, hr_gemm_strip *s, const char *const *a,
                            const int64_t **step, const char **b, bool is_first, float *c) {
    static const uint8_t ones[HR_STEP_BYTES] = {1, 0, 1, 0};
    const int count = shape.rows * shape.vectors, step_bytes = shape.vectors * VECTOR_BYTES;
    const int64_t *end = *step + hr_min(s->run, s->segment_offsets + s->segment_count - *step);
    uvec sums[MOST_SUMS];
    prefetch(s->ahead += s->ahead_step);
    HR_UNROLL
    for (int i = 0; i < count; i++) sums[i] = load_bits(*b + i % shape.vectors * VECTOR_BYTES);
    accumulate(shape, sums, a, *(*step)++, *b + step_bytes);
    for (*b += 2 * step_bytes; *step != end; *b += step_bytes)
        accumulate(shape, sums, a, *(*step)++, *b);
    const uvec factors = spread(ones);
    const int64_t c_pitch = s->c_pitch;
    HR_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        float *row = next_row(&c, r, c_pitch);
        HR_UNROLL
        for (int v = 0; v < shape.vectors; v++)
            store_bits(row + v * LANES,
                       add_word_products(load_bits((is_first ? s->head.bias : row) + v * LANES),
                                         sums[r * shape.vectors + v], factors));
    }
}

HR_INLINE void multiply_in_runs(tile_shape shape, hr_gemm_strip *s, int64_t row, int64_t tiles) {
    for (; tiles > 0; tiles--, row += shape.rows) {
        const char *a[HR_TALLEST_TILE], *b = s->b;
        const int64_t *step = s->segment_offsets;
        float *c = s->c + row * s->c_pitch;
        find_rows(shape, s, row, a);
        multiply_run(shape, s, a, &step, &b, true, c);
        while (step != s->segment_offsets + s->segment_count)
            multiply_run(shape, s, a, &step, &b, false, c);
    }
}

HR_DEFINE_TILES(byte_tiles, HR_GEMM_U8S8_RUNS, NARROW_TILES, multiply_in_runs);
#endif
