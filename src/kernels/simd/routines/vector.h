/* The thin vector layer. The build defines HR_ISA, a suffix for names, and HR_LANES. Arithmetic is
 * written with the compiler's vector operators, which it contracts into fused multiply-adds. */
#ifndef HR_KERNELS_SIMD_ROUTINES_VECTOR_H
#define HR_KERNELS_SIMD_ROUTINES_VECTOR_H

#include <math.h>

#include "kernels/simd/routines.h"

#if HR_LANES == 16 && defined(__AVX512F__)
#include <immintrin.h>
#define HR_X86(name) _mm512_##name
#elif HR_LANES == 8 && defined(__AVX2__)
#include <immintrin.h>
#define HR_X86(name) _mm256_##name
#elif HR_LANES == 4 && defined(__SSE2__)
#include <emmintrin.h>
#define HR_X86(name) _mm_##name
#elif HR_LANES == 4 && defined(__aarch64__)
#include <arm_neon.h>
#define HR_NEON
#endif

#define HR_JOIN(name, isa) hr_##name##_##isa
#define HR_NAME_FOR(name, isa) HR_JOIN(name, isa)
#define HR_ROUTINE(name) HR_NAME_FOR(name, HR_ISA)

/* Loops are unrolled for each set of constant arguments, but in test builds that takes minutes. */
#if defined(__SANITIZE_ADDRESS__) || (HR_LANES == 16 && !defined(__AVX512F__))
#define HR_INLINE static inline
#define HR_UNROLL
#else
#define HR_INLINE static inline __attribute__((always_inline))
#define HR_UNROLL _Pragma("GCC unroll 32")
#endif

enum { LANES = HR_LANES };

typedef float vec __attribute__((vector_size(4 * HR_LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * HR_LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * HR_LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * HR_LANES), aligned(4), may_alias));

HR_INLINE vec splat(float x) {
    return x - (vec){0};
}
HR_INLINE vec load(const float *from) {
    return *(const unaligned_vec *)from;
}
HR_INLINE void store(float *to, vec x) {
    *(unaligned_vec *)to = x;
}

HR_INLINE ivec lane_numbers(void) {
    ivec numbers = {0};
    HR_UNROLL
    for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

/* Lanes of `mask` are all ones or all zeros. */
HR_INLINE vec choose(ivec mask, vec yes, vec no) {
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

/* The first `count` lanes, from 1 to all; the others load as zeros. */
HR_INLINE vec load_some(const float *from, int64_t count) {
    if (count >= LANES) return load(from);
#if defined(HR_X86) && HR_LANES == 16
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
#elif defined(HR_X86) && HR_LANES == 8
    return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < (int32_t)count));
#else
    float lanes[LANES] = {0};
    memcpy(lanes, from, (size_t)count * sizeof(float));
    return load(lanes);
#endif
}

HR_INLINE void store_some(float *to, vec x, int64_t count) {
    if (count >= LANES) {
        store(to, x);
        return;
    }
#if defined(HR_X86) && HR_LANES == 16
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), x);
#elif defined(HR_X86) && HR_LANES == 8 /* a masked store is slow on AMD */
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(x, 1);
    }
    if (count & 2) {
        _mm_storel_pi((__m64 *)(to + (count & 4)), rest);
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1) _mm_store_ss(to + count - 1, rest);
#else
    float lanes[LANES];
    store(lanes, x);
    memcpy(to, lanes, (size_t)count * sizeof(float));
#endif
}

/* sum + a b, in program order. For tiles that fill the registers, where compilers otherwise move
 * loads ahead and spill sums. */
HR_INLINE vec add_product(vec sum, vec a, vec b) {
#if defined(HR_X86) && defined(__FMA__)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

/* Hides a variable's value, so that what follows from it is worked out where it is needed, and does
 * not wait on the stack. */
#define HR_HIDE(variable) __asm__ volatile("" : "+r"(variable))

/* Each group of four lanes is filled with its own lane `index`. */
HR_INLINE vec spread_in_fours(vec x, int index) {
#if defined(HR_X86) && HR_LANES > 4
    return HR_X86(permutevar_ps)(x, (__typeof__(HR_X86(set1_epi32)(0)))(index + (ivec){0}));
#else
    vec spread;
    for (int i = 0; i < LANES; i++) spread[i] = x[i / 4 * 4 + index];
    return spread;
#endif
}

/* Both keep a NaN that is in `x`. */
HR_INLINE vec at_least(vec x, vec bound) {
#if defined(HR_X86)
    return HR_X86(max_ps)(bound, x);
#elif defined(HR_NEON)
    return vmaxq_f32(x, bound);
#else
    return choose(bound > x, bound, x);
#endif
}

HR_INLINE vec at_most(vec x, vec bound) {
#if defined(HR_X86)
    return HR_X86(min_ps)(bound, x);
#elif defined(HR_NEON)
    return vminq_f32(x, bound);
#else
    return choose(bound < x, bound, x);
#endif
}

HR_INLINE vec clamp(vec x, float low, float high) {
    return at_most(at_least(x, splat(low)), splat(high));
}

/* Applies the clamp of a store, if it has one. */
HR_INLINE void clamp_all(vec *values, int count, const hr_store *finish) {
    if (!finish->clamps) return;
    const vec low = splat(finish->low), high = splat(finish->high);
    HR_UNROLL
    for (int i = 0; i < count; i++) values[i] = at_least(values[i], low);
    if (finish->high == INFINITY) return;
    HR_UNROLL
    for (int i = 0; i < count; i++) values[i] = at_most(values[i], high);
}

HR_INLINE vec square_root(vec x) {
#if defined(HR_X86)
    return HR_X86(sqrt_ps)(x);
#elif defined(HR_NEON)
    return vsqrtq_f32(x);
#else
    for (int i = 0; i < LANES; i++) x[i] = sqrtf(x[i]);
    return x;
#endif
}

HR_INLINE vec absolute(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}
HR_INLINE vec with_sign_of(vec magnitude, vec x) {
    return (vec)((ivec)magnitude | ((ivec)x & INT32_MIN));
}

HR_INLINE bool any_lane(ivec mask) {
    uint64_t words[LANES / 2], any = 0;
    memcpy(words, &mask, sizeof words);
    HR_UNROLL
    for (int i = 0; i < LANES / 2; i++) any |= words[i];
    return any != 0;
}

HR_INLINE float sum_of_lanes(vec x) {
    float lanes[LANES];
    store(lanes, x);
    HR_UNROLL
    for (int i = LANES - 1; i > 0; i--) lanes[(i - 1) / 2] += lanes[i]; /* as a tree */
    return lanes[0];
}

HR_INLINE float largest_lane(vec x) {
    float largest = x[0];
    HR_UNROLL
    for (int i = 1; i < LANES; i++) largest = x[i] > largest ? x[i] : largest;
    return largest;
}

#endif
