/* GEMM on weights and activations that are both quantized in groups of steps. */
#include <stddef.h>

#include "kernels/simd/microkernels/fold.h"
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
    for (int v = 0; v < vectors; v++) prefetch_stream(scales + v * LANES, v);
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

/* With 4 bits, the even ones of each 8 come first. */
HR_INLINE void store_levels(char *y, uvec levels, int bits) {
#if defined(HR_X86) && HR_LANES == 16
    const __m128i bytes = _mm512_cvtepi32_epi8((__m512i)levels),
                  order = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    _mm_storeu_si128((void *)y, bits == 4 ? _mm_shuffle_epi8(bytes, order) : bytes);
#elif defined(HR_AVX2)
    const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)levels),
                                          _mm256_extracti128_si256((__m256i)levels, 1)),
                  order = _mm_setr_epi8(0, 4, 8, 12, 2, 6, 10, 14, 0, 0, 0, 0, 0, 0, 0, 0);
    _mm_storel_epi64((void *)y,
                     bits == 4 ? _mm_shuffle_epi8(words, order) : _mm_packs_epi16(words, words));
#else
    for (int k = 0; k < LANES; k++)
        y[k] = (char)levels[bits == 4 ? k / 8 * 8 + k % 4 * 2 + k % 8 / 4 : k];
#endif
}

/* Up to a vector of groups. A NaN or an infinity makes the scale NaN, and so the row's results. */
HR_INLINE void quantize_some(char *y, const float *x, int64_t groups, int64_t steps, int bits) {
    const int64_t pitch = hr_quantized_row_bytes(steps, steps);
    float scales[LANES], totals[LANES];
    vec parts[LANES] = {0};
    for (int64_t g = 0; g < groups; g++)
        for (int64_t i = 0; i < steps; i += LANES)
            parts[g] =
                joined(HR_FOLD_MAX, parts[g], absolute(load_some(x + g * steps + i, steps - i)));
    vec sums[LANES] = {0};
    const vec largest = fold_lanes(HR_FOLD_MAX, parts);
    store(scales, largest / INT8_MAX + largest * 0.0f);
    for (int64_t g = 0; g < groups; g++)
        for (int64_t i = 0; i < steps; i += LANES) {
            const vec ratios = load_some(x + g * steps + i, steps - i) / scales[g];
            const uvec levels =
                scales[g] > 0 ? to_whole(clamp(ratios, -INT8_MAX, INT8_MAX)) : (uvec){0};
            store_levels(y + g * pitch + i, levels, bits); /* the header takes what is too many */
            sums[g] += to_floats(levels);
        }
    store(totals, fold_lanes(HR_FOLD_SUM, sums));
    for (int64_t g = 0; g < groups; g++) {
        const hr_activation_group header = {scales[g], totals[g],
                                            -(int32_t)totals[g] * (1 << (bits - 1))};
        memcpy(y + g * pitch + steps, &header, sizeof header);
    }
}

void HR_FOR_ISA(quantize_groups)(char *y, const float *x, int64_t count, int64_t steps, int bits) {
    enum { USUAL_STEPS = 32 };
    for (int64_t first = 0, groups = count / steps; first < groups; first += LANES) {
        char *to = y + first * hr_quantized_row_bytes(steps, steps);
        if (steps == USUAL_STEPS)
            quantize_some(to, x + first * steps, hr_min(LANES, groups - first), USUAL_STEPS, bits);
        else
            quantize_some(to, x + first * steps, hr_min(LANES, groups - first), steps, bits);
    }
}
#endif
