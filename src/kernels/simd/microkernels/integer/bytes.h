/* The vector layer for integers, and the microkernels of one instruction set. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_INTEGER_BYTES_H
#define HR_KERNELS_SIMD_MICROKERNELS_INTEGER_BYTES_H

#include "base/integer.h"
#include "kernels/simd/integer/microkernels.h"
#include "kernels/simd/microkernels/declarations.h"

enum { PANEL = 2 * LANES };

typedef uint8_t bvec __attribute__((vector_size(4 * HR_LANES)));
typedef uint16_t wvec __attribute__((vector_size(4 * HR_LANES)));
typedef uint8_t lane_bytes __attribute__((vector_size(HR_LANES)));
typedef uint8_t half_bytes __attribute__((vector_size(2 * HR_LANES)));
typedef uint32_t unaligned_uvec __attribute__((vector_size(4 * HR_LANES), aligned(1), may_alias));
/* As the intrinsics take it. */
typedef long long xvec __attribute__((vector_size(4 * HR_LANES)));

#if defined(HR_X86) && HR_LANES == 8
#define HR_AVX2
#endif

#if defined(HR_VNNI)
enum { HAS_VNNI = true };
#else
enum { HAS_VNNI = false };
#endif

extern const hr_gemm_tile HR_FOR_ISA(byte_tiles)[], HR_FOR_ISA(word_tiles)[],
    HR_FOR_ISA(amx_tiles)[], HR_FOR_ISA(q4_s8_tiles)[], HR_FOR_ISA(q8_s8_tiles)[];

/* clang-format off */
#define HR_INTEGER_MICROKERNELS(X, t)                                                              \
    X(t, pair_up) X(t, depthwise) X(t, requantize) X(t, rescale) X(t, quantize) X(t, dequantize)   \
    X(t, add) X(t, stage) X(t, interleave) X(t, maxima) X(t, extremes)
HR_INTEGER_MICROKERNELS(HR_DECLARE, hr_integer_microkernels)
HR_DECLARE(hr_integer_microkernels, quantize_groups)
HR_DECLARE(hr_integer_microkernels, gather)
/* clang-format on */

HR_INLINE uvec load_bits(const void *from) {
    return *(const unaligned_uvec *)from;
}
HR_INLINE void store_bits(void *to, uvec x) {
    *(unaligned_uvec *)to = x;
}

/* A byte to each lane. */
HR_INLINE uvec load_widened(const uint8_t *from) {
    lane_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
#if defined(HR_X86) && HR_LANES == 16
    return (uvec)_mm512_cvtepu8_epi32((__m128i)bytes);
#elif defined(HR_AVX2)
    return (uvec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
#elif defined(HR_X86)
    const __m128i zeros = {0};
    return (uvec)_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128((int)bytes), zeros), zeros);
#else
    return __builtin_convertvector(bytes, uvec);
#endif
}

HR_INLINE vec to_floats(uvec x) {
    return __builtin_convertvector((ivec)x, vec);
}

/* Adds to each lane the two products of its signed 16-bit halves. */
HR_INLINE uvec add_word_products(uvec sums, uvec a, uvec b) {
#if defined(HR_VNNI) && defined(HR_AVX2)
    return (uvec)_mm256_dpwssd_avx_epi32((xvec)sums, (xvec)a, (xvec)b);
#elif defined(HR_VNNI) && defined(HR_X86)
    return (uvec)_mm512_dpwssd_epi32((xvec)sums, (xvec)a, (xvec)b);
#elif defined(HR_X86)
    return sums + (uvec)HR_X86(madd_epi16)((xvec)a, (xvec)b);
#elif defined(HR_NEON)
    int32x4_t x = (int32x4_t)a, y = (int32x4_t)b;
    return (uvec)vmlal_s16(vmlal_s16((int32x4_t)sums, vmovn_s32(x), vmovn_s32(y)),
                           vshrn_n_s32(x, 16), vshrn_n_s32(y, 16));
#else
    return sums + (uvec)(((ivec)(a << 16) >> 16) * ((ivec)(b << 16) >> 16)) +
           (uvec)(((ivec)a >> 16) * ((ivec)b >> 16));
#endif
}

/* Adds to each 16-bit half the two products of its bytes, which are unsigned in `a` and signed in
 * `b`. The sum of those two must fit; the addition wraps. With VNNI, it adds all four to the lane.
 */
HR_INLINE uvec add_byte_products(uvec sums, uvec a, uvec b) {
#if defined(HR_VNNI) && defined(HR_AVX2)
    return (uvec)_mm256_dpbusd_avx_epi32((xvec)sums, (xvec)a, (xvec)b);
#elif defined(HR_VNNI) && defined(HR_X86)
    return (uvec)_mm512_dpbusd_epi32((xvec)sums, (xvec)a, (xvec)b);
#elif defined(HR_VNNI)
    for (int shift = 0; shift < 32; shift += 8)
        sums += (a << shift >> 24) * (uvec)((ivec)(b << shift) >> 24);
    return sums;
#elif defined(HR_X86) && HR_LANES >= 8
    return (uvec)((wvec)sums + (wvec)HR_X86(maddubs_epi16)((xvec)a, (xvec)b));
#else
    typedef int16_t signed_words __attribute__((vector_size(4 * HR_LANES)));
    wvec x = (wvec)a, y = (wvec)b;
    return (uvec)((wvec)sums + (x & 0xFF) * (wvec)((signed_words)(y << 8) >> 8) +
                  (x >> 8) * (wvec)((signed_words)y >> 8));
#endif
}

/* Makes the compiler finish `x` here. It otherwise regroups integer sums, and then spills them. */
HR_INLINE uvec settled(uvec x) {
#if defined(HR_X86)
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* A grid, ready for to_bytes. */
typedef struct rounder {
    wvec zero;
    bvec low, high, flip;
} rounder;

HR_INLINE rounder rounder_of(const hr_quantization *grid) {
    return (rounder){(uint16_t)grid->zero + (wvec){0}, (uint8_t)grid->low + (bvec){0},
                     (uint8_t)grid->high + (bvec){0}, grid->flip + (bvec){0}};
}

/* Enough steps to leave any grid. */
#define BEYOND_ANY_GRID 512.0f

/* Rounds to nearest even, for to_bytes. `steps` is below 2^31; NaN counts as the lowest. */
HR_INLINE uvec to_whole(vec steps) {
#if defined(HR_X86)
    return (uvec)HR_X86(cvtps_epi32)(steps);
#else /* adding 1.5 * 2^23 leaves the rounded value in the low bits */
    const vec bound = splat(BEYOND_ANY_GRID), shifter = splat(0x1.8p23f);
    return (uvec)(at_most(choose(steps > -bound, steps, -bound), bound) + shifter) - (uvec)shifter;
#endif
}

typedef union halves {
    bvec whole;
    half_bytes parts[2];
} halves;

/* From whole steps to bytes in the same order. */
HR_INLINE halves to_bytes(const uvec whole[4], const rounder *r) {
#if defined(HR_X86)
    xvec left = HR_X86(packs_epi32)((xvec)whole[0], (xvec)whole[1]),
         right = HR_X86(packs_epi32)((xvec)whole[2], (xvec)whole[3]),
         bytes = HR_X86(packus_epi16)(HR_X86(adds_epi16)(left, (xvec)r->zero),
                                      HR_X86(adds_epi16)(right, (xvec)r->zero));
    bytes = HR_X86(min_epu8)(HR_X86(max_epu8)(bytes, (xvec)r->low), (xvec)r->high);
    bytes ^= (xvec)r->flip;
#if HR_LANES == 16
    return (halves){(bvec)_mm512_permutexvar_epi32(
        (xvec)(ivec){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}, bytes)};
#elif HR_LANES == 8 /* a permutation across the halves is slow on AMD */
    __m128i low = _mm256_castsi256_si128(bytes), high = _mm256_extracti128_si256(bytes, 1);
    return (halves){.parts = {(half_bytes)_mm_unpacklo_epi32(low, high),
                              (half_bytes)_mm_unpackhi_epi32(low, high)}};
#else
    return (halves){(bvec)bytes};
#endif
#else
    const ivec low = r->low[0] + (ivec){0}, high = r->high[0] + (ivec){0};
    lane_bytes parts[4];
    HR_UNROLL
    for (int i = 0; i < 4; i++) {
        ivec level = (ivec)whole[i] + r->zero[0];
        level ^= (level ^ low) & (level < low);
        parts[i] = __builtin_convertvector(level ^ ((level ^ high) & (level > high)), lane_bytes);
    }
    return (halves){(bvec)load_bits(parts) ^ r->flip};
#endif
}

/* Fewer than VECTOR_BYTES, without a call. */
HR_INLINE void copy_few(uint8_t *to, const uint8_t *from, int64_t count) {
    HR_UNROLL
    for (int size = VECTOR_BYTES / 2; size > 0; size /= 2) {
        if (!(count & size)) continue;
        memcpy(to, from, (size_t)size);
        to += size;
        from += size;
    }
}

#endif
