/* The GEMM microkernel, for every format: a register tile of some rows by some vectors. A file that
 * includes this first defines the type `tile_vec` of the sums, and
 *
 *     tile_vec multiply_add(hr_gemm_format format, tile_vec sum, tile_vec a, tile_vec b) */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_GEMM_TILE_H
#define HR_KERNELS_SIMD_MICROKERNELS_GEMM_TILE_H

#include "kernels/simd/microkernels/declarations.h"

/* X(arguments, rows, vectors, speed). A tile needs a register for each sum, each vector of B and
 * the element of A, and more than eight rows would run out of pointers. */
/* clang-format off */
#if HR_REGISTERS == 32
#define HR_TILES(X, ...)                                                                           \
    X(__VA_ARGS__, 8, 1, 80)                                                                       \
    X(__VA_ARGS__, 8, 2, 96)                                                                       \
    X(__VA_ARGS__, 8, 3, 99)                                                                       \
    X(__VA_ARGS__, 6, 4, 100)
#else
#define HR_TILES(X, ...)                                                                           \
    X(__VA_ARGS__, 6, 1, 70)                                                                       \
    X(__VA_ARGS__, 6, 2, 100)                                                                      \
    X(__VA_ARGS__, 4, 3, 95)
#endif
#define HR_EACH_HEIGHT(X, ...)                                                                     \
    X(__VA_ARGS__, 1) X(__VA_ARGS__, 2) X(__VA_ARGS__, 3) X(__VA_ARGS__, 4)                        \
    X(__VA_ARGS__, 5) X(__VA_ARGS__, 6) X(__VA_ARGS__, 7) X(__VA_ARGS__, 8)
/* clang-format on */

enum { MOST_SUMS = 24, FEW_SUMS = 6, STREAM_AHEAD = 4096 };

typedef struct tile_shape {
    hr_gemm_format format;
    int rows, vectors;
} tile_shape;

HR_INLINE bool is_outer(tile_shape shape) {
    return shape.format == HR_GEMM_F32_OUTER;
}

HR_INLINE bool has_float_sums(tile_shape shape) {
    return shape.format == HR_GEMM_F32 || shape.format >= HR_GEMM_F32_OUTER;
}

/* For weights that each row or two read once. The hardware would stop at the end of each page. */
HR_INLINE void prefetch_stream(const void *vector, int index) {
    if (index * VECTOR_BYTES % HR_CACHE_LINE == 0) prefetch((uintptr_t)vector + STREAM_AHEAD);
}

HR_INLINE tile_vec load_weights(tile_shape shape, const char *b, int vector) {
    const uint16_t *narrow = (const uint16_t *)b + vector * LANES;
    if (!hr_is_widened(shape.format)) return (tile_vec)load((const float *)b + vector * LANES);
    if (vector % 2 == 0) prefetch_stream(narrow, vector / 2);
    return (tile_vec)(shape.format == HR_GEMM_F16 ? load_halves(narrow, LANES)
                                                  : load_brain_floats(narrow));
}

/* One step, which is `k` bytes into the rows of A. */
HR_INLINE void accumulate(tile_shape shape, tile_vec *sums, const char *const *a, int64_t k,
                          const char *b) {
    tile_vec columns[HR_WIDEST_TILE];
    HR_UNROLL
    for (int v = 0; v < shape.vectors; v++) columns[v] = load_weights(shape, b, v);
    HR_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        const char *from = is_outer(shape) ? a[0] + k + r * HR_STEP_BYTES : a[r] + k;
        const tile_vec factor =
            (tile_vec)(shape.format == HR_GEMM_F64 ? spread_pair(from) : spread(from));
        HR_UNROLL
        for (int v = 0; v < shape.vectors; v++) {
            const int i = r * shape.vectors + v;
            sums[i] = multiply_add(shape.format, sums[i], factor, columns[v]);
        }
    }
}

HR_INLINE void find_rows(tile_shape shape, const hr_gemm_strip *s, int64_t row, const char **a) {
    if (is_outer(shape)) {
        a[0] = s->a + row * HR_STEP_BYTES;
    } else if (s->row_offsets) {
        HR_UNROLL
        for (int r = 0; r < shape.rows; r++) a[r] = s->a + s->row_offsets[row + r];
    } else {
        HR_UNROLL
        for (int r = 0; r < shape.rows; r++) {
            a[r] = r ? a[r - 1] + s->a_pitch : s->a + row * s->a_pitch;
            HR_HIDE(a[r]);
        }
    }
}

HR_INLINE void sum_tile(tile_shape shape, hr_gemm_strip *s, const char *const *a, tile_vec *sums) {
    /* Few sums cannot hide the latency of a multiply-add, so those alternate with a second set. */
    const int count = shape.rows * shape.vectors, alternating = count <= FEW_SUMS ? count : 0;
    const int step_bytes = shape.vectors * VECTOR_BYTES >> hr_is_widened(shape.format),
              unrolled = step_bytes > 128 ? 2 : 4;
    const int64_t a_step =
                      is_outer(shape) ? s->a_pitch : HR_STEP_BYTES << (shape.format == HR_GEMM_F64),
                  b_step = is_outer(shape) ? s->b_pitch : step_bytes;
    tile_vec others[FEW_SUMS] = {0};
    const char *b = s->b;
    uintptr_t ahead = s->ahead;
    for (int64_t segment = 0; segment < s->segment_count; segment++) {
        int64_t k = s->segment_offsets[segment];
        for (const int64_t end = k + (s->depth & -unrolled) * a_step; k != end;) {
            HR_UNROLL
            for (int i = 0; i < unrolled; i++, k += a_step, b += b_step) {
                if (!hr_is_widened(shape.format) && i * step_bytes % HR_PREFETCH_BYTES < step_bytes)
                    prefetch(ahead += s->ahead_step);
                accumulate(shape, alternating && i % 2 ? others : sums, a, k, b);
            }
            HR_HIDE(k);
        }
        for (int64_t left = s->depth & (unrolled - 1); left > 0; left--, k += a_step, b += b_step)
            accumulate(shape, sums, a, k, b);
    }
    s->ahead = ahead;
    HR_UNROLL
    for (int i = 0; i < alternating; i++) sums[i] += others[i];
}

/* Of one vector of a row. */
HR_INLINE int64_t lanes_of(tile_shape shape, int64_t last_lanes, int vector) {
    return vector + 1 < shape.vectors || !has_float_sums(shape) ? LANES : last_lanes;
}

HR_INLINE float *next_row(float **row, int r, int64_t pitch) {
    if (r) *row += pitch;
    HR_HIDE(*row);
    return *row;
}

HR_INLINE void store_tile(tile_shape shape, const hr_gemm_strip *s, int64_t last_lanes, int64_t row,
                          tile_vec *sums) {
    const int vectors = shape.vectors;
    if (has_float_sums(shape) && s->head.residual) {
        float *rows = (float *)s->head.residual + row * s->head.residual_pitch;
        HR_UNROLL
        for (int r = 0; r < shape.rows; r++) {
            const float *residual = next_row(&rows, r, s->head.residual_pitch);
            HR_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r * vectors + v] +=
                    (tile_vec)load_some(residual + v * LANES, lanes_of(shape, last_lanes, v));
        }
    }
    if (has_float_sums(shape)) clamp_all((vec *)sums, shape.rows * vectors, &s->head);
    const int64_t pitch = s->c_pitch;
    float *rows = s->c + row * pitch;
    HR_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        float *c = next_row(&rows, r, pitch);
        HR_UNROLL
        for (int v = 0; v < vectors; v++)
            store_some(c + v * LANES, (vec)sums[r * vectors + v], lanes_of(shape, last_lanes, v));
    }
}

/* The residual, or else the result, is fetched while the sums are made. */
HR_INLINE void prefetch_tile(tile_shape shape, const hr_gemm_strip *s, int64_t row) {
    const int64_t pitch = s->head.residual ? s->head.residual_pitch : s->c_pitch;
    float *rows = (s->head.residual ? (float *)s->head.residual : s->c) + row * pitch;
    HR_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        const char *start = (const char *)next_row(&rows, r, pitch);
        HR_UNROLL
        for (int i = 0; i < shape.vectors * VECTOR_BYTES; i += HR_CACHE_LINE)
            __builtin_prefetch(start + i);
    }
}

typedef void tile_function(tile_shape shape, hr_gemm_strip *s, const char *const *a,
                           tile_vec *sums);

HR_INLINE void sweep_tiles(tile_shape shape, tile_function *add_products, hr_gemm_strip *s,
                           int64_t first, int64_t tiles) {
    /* These wait in memory, and leave the registers to the inner loop. */
    volatile int64_t row = first, left = tiles;
    do {
        const char *a[HR_TALLEST_TILE];
        tile_vec sums[MOST_SUMS];
        HR_UNROLL
        for (int v = 0; v < shape.vectors; v++) {
            const vec bias = s->head.bias ? load_some(s->head.bias + v * LANES,
                                                      lanes_of(shape, s->last_lanes, v))
                                          : splat(0);
            HR_UNROLL
            for (int r = 0; r < shape.rows; r++) sums[r * shape.vectors + v] = (tile_vec)bias;
        }
        if (has_float_sums(shape)) prefetch_tile(shape, s, row);
        find_rows(shape, s, row, a);
        add_products(shape, s, a, sums);
        if (s->last_lanes == LANES || !has_float_sums(shape))
            store_tile(shape, s, LANES, row, sums);
        else
            store_tile(shape, s, s->last_lanes & (LANES - 1), row, sums);
        row += shape.rows;
    } while (--left);
}

HR_INLINE void multiply_tiles(tile_shape shape, hr_gemm_strip *s, int64_t first, int64_t tiles) {
    sweep_tiles(shape, sum_tile, s, first, tiles);
}

/* Plain f32 has every height. For the others, fewer make do with less code. */
#define HR_HAS_HEIGHT(format, rows, tallest)                                                       \
    ((rows) <= (tallest) &&                                                                        \
     ((format) == HR_GEMM_F32 || (rows) == (tallest) || ((rows) & ((rows)-1)) == 0))

#define HR_MICROKERNEL(name, sweep, format, tallest, vectors, rows)                                \
    static void name##_##rows##x##vectors(hr_gemm_strip *strip, int64_t row, int64_t tiles) {      \
        if (HR_HAS_HEIGHT(format, rows, tallest))                                                  \
            sweep((tile_shape){format, rows, vectors}, strip, row, tiles);                         \
    }
#define HR_MICROKERNELS(name, sweep, format, tallest, vectors, speed)                              \
    HR_EACH_HEIGHT(HR_MICROKERNEL, name, sweep, format, tallest, vectors)
#define HR_HEIGHT_ENTRY(name, format, tallest, vectors, rows)                                      \
    HR_HAS_HEIGHT(format, rows, tallest) ? name##_##rows##x##vectors : NULL,
#define HR_TILE_ENTRY(name, format, tallest, vectors, speed)                                       \
    {tallest, speed, {HR_EACH_HEIGHT(HR_HEIGHT_ENTRY, name, format, tallest, vectors)}},

/* Defines the table `name` of a format, from a list like HR_TILES and a function like
 * multiply_tiles. */
#define HR_DEFINE_TILES(name, format, list, sweep)                                                 \
    list(HR_MICROKERNELS, name, sweep, format) const hr_gemm_tile HR_FOR_ISA(                      \
        name)[HR_WIDEST_TILE] = {list(HR_TILE_ENTRY, name, format)}

#endif
