/* GEMM with f32 activations on weights that are stored narrower. A few rows widen them in
 * registers; more have each panel widened once. */
#include "kernels/simd/microkernels/declarations.h"

typedef vec tile_vec;

HR_INLINE vec multiply_add(hr_gemm_format format, vec sum, vec a, vec b) {
    return sum + a * b;
}

#include "kernels/simd/microkernels/gemm_tile.h"

/* As wide as those of f32. */
#if HR_REGISTERS == 32
#define FEW_ROWS(X, ...)                                                                           \
    X(__VA_ARGS__, 2, 1, 0) X(__VA_ARGS__, 2, 2, 0) X(__VA_ARGS__, 2, 3, 0) X(__VA_ARGS__, 2, 4, 0)
#else
#define FEW_ROWS(X, ...) X(__VA_ARGS__, 2, 1, 0) X(__VA_ARGS__, 2, 2, 0) X(__VA_ARGS__, 1, 3, 0)
#endif

/* Code `index` of each lane's word, less the zero point. */
HR_INLINE vec centered(int bits, bool has_zeros, uvec words, int index, vec zero) {
#if defined(HR_X86) && HR_LANES == 16 /* a permutation looks at four bits only */
    if (bits == 4 && !has_zeros)
        return _mm512_permutexvar_ps((__m512i)(words >> 4 * index),
                                     __builtin_convertvector(lane_numbers() - 8, vec));
#endif
    const vec code =
        __builtin_convertvector((ivec)(words >> bits * index & ((1u << bits) - 1)), vec);
    return code - (has_zeros ? zero : splat((float)(1 << (bits - 1))));
}

/* The level that code `index` of each lane's word stands for. */
HR_INLINE vec level_of(const float *levels, uvec words, int index) {
    const uvec codes = words >> 4 * index;
#if defined(HR_X86) && HR_LANES == 16
    return _mm512_permutexvar_ps((__m512i)codes, load(levels));
#elif defined(HR_X86) && HR_LANES == 8
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(levels), (__m256i)codes),
                            _mm256_permutevar8x32_ps(load(levels + 8), (__m256i)codes),
                            (__m256)(codes << 28));
#else
    vec result = {0};
    for (int i = 0; i < LANES; i++) result[i] = levels[codes[i] & 15];
    return result;
#endif
}

typedef enum code_kind { SYMMETRIC, WITH_ZEROS, WITH_LEVELS } code_kind;

/* Adds one group of steps, and returns the next. */
HR_INLINE const float *add_group(tile_shape shape, code_kind kind, hr_weight_group group,
                                 const char *const *a, int64_t k, const float *b, vec *totals) {
    const int bits = hr_code_bits(shape.format), vectors = shape.vectors;
    const bool has_zeros = kind == WITH_ZEROS;
    const float *scales = b, *zeros = b + vectors * LANES;
    vec sums[MOST_SUMS] = {0};
    HR_UNROLL
    for (int v = 0; v < vectors; v++) prefetch_stream(scales + v * LANES, v);
    b += (1 + has_zeros) * vectors * LANES;
    for (const int64_t end = k + group.steps; k < end; k += 32 / bits, b += vectors * LANES) {
        HR_UNROLL
        for (int v = 0; v < vectors; v++) {
            const uvec words = (uvec)load(b + v * LANES);
            prefetch_stream(b + v * LANES, v);
            HR_UNROLL
            for (int i = 0; i < 32 / bits; i++) {
                const vec weight = kind == WITH_LEVELS
                                       ? level_of(group.levels, words, i)
                                       : centered(bits, has_zeros, words, i,
                                                  has_zeros ? load(zeros + v * LANES) : splat(0));
                HR_UNROLL
                for (int r = 0; r < shape.rows; r++)
                    sums[r * vectors + v] += weight * (vec)spread(a[r] + (k + i) * HR_STEP_BYTES);
            }
        }
    }
    HR_UNROLL
    for (int i = 0; i < shape.rows * vectors; i++)
        totals[i] += sums[i] * load(scales + i % vectors * LANES);
    return b;
}

HR_INLINE void sum_groups(tile_shape shape, hr_gemm_strip *s, const char *const *a, vec *totals) {
    const float *b = (const float *)s->b;
    for (int64_t k = 0; k < s->depth; k += s->group.steps)
        b = s->group.has_zeros ? add_group(shape, WITH_ZEROS, s->group, a, k, b, totals)
            : shape.format == HR_GEMM_Q4 && s->group.levels
                ? add_group(shape, WITH_LEVELS, s->group, a, k, b, totals)
                : add_group(shape, SYMMETRIC, s->group, a, k, b, totals);
}

HR_INLINE void multiply_codes(tile_shape shape, hr_gemm_strip *s, int64_t row, int64_t tiles) {
    sweep_tiles(shape, sum_groups, s, row, tiles);
}

HR_DEFINE_TILES(f16_tiles, HR_GEMM_F16, FEW_ROWS, multiply_tiles);
HR_DEFINE_TILES(bf16_tiles, HR_GEMM_BF16, FEW_ROWS, multiply_tiles);
HR_DEFINE_TILES(q4_tiles, HR_GEMM_Q4, FEW_ROWS, multiply_codes);
HR_DEFINE_TILES(q8_tiles, HR_GEMM_Q8, FEW_ROWS, multiply_codes);

HR_INLINE void widen_codes(int bits, hr_weight_group group, float *y, const float *b, int64_t width,
                           int64_t steps) {
    for (int64_t k = 0; k < steps; k += group.steps) {
        const float *scales = b, *zeros = b + width;
        b += (1 + group.has_zeros) * width;
        for (int64_t done = 0; done < group.steps;
             done += 32 / bits, b += width, y += 32 / bits * width) {
            for (int64_t c = 0; c < width; c += LANES) {
                const vec zero =
                              group.has_zeros ? load(zeros + c) : splat((float)(1 << (bits - 1))),
                          scale = load(scales + c);
                const uvec words = (uvec)load(b + c);
                HR_UNROLL
                for (int i = 0; i < 32 / bits; i++)
                    store(y + i * width + c, scale * (bits == 4 && group.levels
                                                          ? level_of(group.levels, words, i)
                                                          : centered(bits, true, words, i, zero)));
            }
        }
    }
}

void HR_FOR_ISA(widen)(hr_gemm_format format, hr_weight_group group, float *y, const void *b,
                       int64_t width, int64_t steps) {
    const int64_t count = width * steps;
    if (format == HR_GEMM_Q4) widen_codes(4, group, y, b, width, steps);
    if (format == HR_GEMM_Q8) widen_codes(8, group, y, b, width, steps);
    for (int64_t i = 0; format == HR_GEMM_BF16 && i < count; i += LANES)
        store(y + i, load_brain_floats((const uint16_t *)b + i));
    for (int64_t i = 0; format == HR_GEMM_F16 && i < count; i += LANES)
        store_some(y + i, load_halves((const uint16_t *)b + i, count - i), count - i);
}
