/* GEMM on weights and activations that are both quantized in groups of steps. */
#include <stddef.h>

#include "kernels/simd/microkernels/integer/bytes.h"

#if HR_LANES >= 8
typedef vec tile_vec;

HR_INLINE vec multiply_add(hr_gemm_format format, vec sum, vec a, vec b) {
    return sum + a * b;
}

#include "kernels/simd/microkernels/gemm_tile.h"

/* Each sum has an integer and a float. */
#if HR_REGISTERS == 32
#define BLOCK_TILES(X, ...) X(__VA_ARGS__, 6, 1, 80) X(__VA_ARGS__, 6, 2, 100)
#else
#define BLOCK_TILES(X, ...) X(__VA_ARGS__, 4, 1, 80) X(__VA_ARGS__, 4, 2, 100)
#endif

/* Four steps of every column times those of every row. */
HR_INLINE void add_codes(tile_shape shape, uvec *sums, const char *const *a, int64_t k,
                         const uvec *codes) {
    HR_UNROLL
    for (int r = 0; r < shape.rows; r++) {
        const uvec factor = spread(a[r] + k);
        HR_UNROLL
        for (int v = 0; v < shape.vectors; v++)
            sums[r * shape.vectors + v] =
                settled(add_byte_products(sums[r * shape.vectors + v], codes[v], factor));
    }
}

/* Without VNNI a group's sums have 16 bits, which hold 32 steps of 4-bit codes. */
HR_INLINE void add_group(tile_shape shape, bool has_zeros, int64_t steps, const char *const *a,
                         int64_t start, const float **next, vec *totals) {
    const int vectors = shape.vectors, is_nibbles = hr_code_bits(shape.format) == 4;
    const float *scales = *next, *zeros = scales + vectors * LANES,
                *b = scales + (1 + has_zeros) * vectors * LANES;
    const int64_t header = start + steps;
    uvec sums[MOST_SUMS], codes[2];
    HR_UNROLL
    for (int i = 0; i < shape.rows * vectors; i++)
        sums[i] = HAS_VNNI && !has_zeros
                      ? spread(a[i / vectors] + header + offsetof(hr_activation_group, offset))
                      : (uvec){0};
    int64_t k = start;
    do {
        HR_UNROLL
        for (int half = 0; half <= is_nibbles; half++, k += HR_STEP_BYTES) {
            HR_UNROLL
            for (int v = 0; v < vectors; v++) {
                if (!half) prefetch_stream(b + v * LANES, v);
                codes[v] =
                    load_bits(b + v * LANES) >> 4 * half & (is_nibbles ? 0x0f0f0f0f : UINT32_MAX);
            }
            add_codes(shape, sums, a, k, codes);
        }
        b += vectors * LANES;
    } while (k != header);
    HR_UNROLL
    for (int i = 0; i < shape.rows * vectors; i++) {
        const char *own = a[i / vectors] + header;
        const uvec offset =
            has_zeros ? (uvec){0} : spread(own + offsetof(hr_activation_group, offset));
        vec sum =
            to_floats(HAS_VNNI ? sums[i] : add_word_products(offset, sums[i], 0x10001 + (uvec){0}));
        if (has_zeros)
            sum -= load(zeros + i % vectors * LANES) *
                   (vec)spread(own + offsetof(hr_activation_group, sum));
        totals[i] += sum * (vec)spread(own + offsetof(hr_activation_group, scale)) *
                     load(scales + i % vectors * LANES);
    }
    *next = b;
}

HR_INLINE void sum_groups(tile_shape shape, hr_gemm_strip *s, const char *const *a, vec *totals) {
    const int64_t steps = s->group.steps, bytes = hr_quantized_row_bytes(steps, steps),
                  end = hr_quantized_row_bytes(s->depth, steps);
    const float *b = (const float *)s->b;
    for (int64_t k = 0; s->group.has_zeros && k != end; k += bytes)
        add_group(shape, true, steps, a, k, &b, totals);
    for (int64_t k = 0; !s->group.has_zeros && k != end; k += bytes)
        add_group(shape, false, steps, a, k, &b, totals);
}

HR_INLINE void multiply_codes(tile_shape shape, hr_gemm_strip *s, int64_t row, int64_t tiles) {
    sweep_tiles(shape, sum_groups, s, row, tiles);
}

HR_DEFINE_TILES(q4_s8_tiles, HR_GEMM_Q4_S8, BLOCK_TILES, multiply_codes);
#if defined(HR_VNNI)
HR_DEFINE_TILES(q8_s8_tiles, HR_GEMM_Q8_S8, BLOCK_TILES, multiply_codes);
#endif

/* A NaN or an infinity makes the scale one too, and so every result of the row. */
static hr_activation_group quantize_group(int8_t *y, const float *x, int64_t steps, int bits) {
    vec sizes = splat(0), poison = sizes, sum = sizes;
    for (int64_t i = 0; i < steps; i += LANES) {
        sizes = at_least(sizes, absolute(load_some(x + i, steps - i)));
        poison += load_some(x + i, steps - i) * 0.0f;
    }
    const float largest = largest_lane(sizes), scale = largest / INT8_MAX;
    for (int64_t i = 0; i < steps; i += LANES) {
        const uvec levels =
            scale > 0 ? to_whole(clamp(load_some(x + i, steps - i) / scale, -INT8_MAX, INT8_MAX))
                      : (uvec){0};
        uvec ordered = levels;
        HR_UNROLL
        for (int k = 0; bits == 4 && k < LANES; k++)
            ordered[k] = levels[k / 8 * 8 + k % 4 * 2 + k % 8 / 4];
        const lane_bytes bytes = __builtin_convertvector(ordered, lane_bytes);
        memcpy(y + i, &bytes, LANES); /* the header takes what is too many */
        sum += to_floats(levels);
    }
    const float total = sum_of_lanes(sum);
    if (any_lane(poison != 0.0f)) return (hr_activation_group){NAN};
    return (hr_activation_group){scale, total, -(int32_t)total * (1 << (bits - 1))};
}

void HR_FOR_ISA(quantize_groups)(char *y, const float *x, int64_t count, int64_t steps, int bits) {
    for (int64_t i = 0; i < count; i += steps, y += hr_quantized_row_bytes(steps, steps)) {
        const hr_activation_group group = quantize_group((int8_t *)y, x + i, steps, bits);
        memcpy(y + steps, &group, sizeof group);
    }
}
#endif
