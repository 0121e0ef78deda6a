/* The thin vector layer. The build defines HR_ISA, a suffix for names, and HR_LANES. Arithmetic is
 * written with the compiler's vector operators, which it contracts into fused multiply-adds. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_VECTOR_H
#define HR_KERNELS_SIMD_MICROKERNELS_VECTOR_H

#include <math.h>

#include "kernels/simd/microkernels.h"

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
#define HR_FOR_ISA(name) HR_NAME_FOR(name, HR_ISA)

/* Loops are unrolled for each set of constant arguments, but in test builds that takes minutes. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) ||                               \
    (HR_LANES == 16 && !defined(__AVX512F__))
#define HR_INLINE static inline
#define HR_UNROLL
#else
#define HR_INLINE static inline __attribute__((always_inline))
#define HR_UNROLL _Pragma("GCC unroll 32")
#endif

#if HR_LANES == 16 || defined(__aarch64__)
#define HR_REGISTERS 32
#else
#define HR_REGISTERS 16
#endif

enum { LANES = HR_LANES, VECTOR_BYTES = 4 * LANES };

typedef float vec __attribute__((vector_size(4 * HR_LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * HR_LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * HR_LANES)));
typedef uint16_t half_vec __attribute__((vector_size(2 * HR_LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * HR_LANES), aligned(1), may_alias));

HR_INLINE vec splat(float x) {
    return x - (vec){0};
}
HR_INLINE vec load(const float *from) {
    return *(const unaligned_vec *)from;
}
HR_INLINE void store(float *to, vec x) {
    *(unaligned_vec *)to = x;
}

/* Four bytes, in every lane. */
HR_INLINE uvec spread(const void *from) {
#if defined(HR_X86) && HR_LANES == 8 /* the integer form takes a shuffle unit on AMD */
    typedef float unaligned_float __attribute__((aligned(1), may_alias));
    return (uvec)_mm256_set1_ps(*(const unaligned_float *)from);
#else
    uint32_t bits;
    memcpy(&bits, from, sizeof bits);
    return bits + (uvec){0};
#endif
}

/* The same for eight bytes, in every two lanes. */
HR_INLINE uvec spread_pair(const void *from) {
    typedef double pairs __attribute__((vector_size(VECTOR_BYTES)));
    return (uvec)(*(const double *)from - (pairs){0});
}

/* Into L2. The address need not be valid. */
HR_INLINE void prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

HR_INLINE void prefetch_for_store(uintptr_t address) {
    __builtin_prefetch((const void *)address, 1); /* NOLINT(performance-no-int-to-ptr) */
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

/* The last `count` elements of a row, with `filler` in the lanes beyond. */
HR_INLINE vec load_end(const float *from, int64_t count, float filler) {
    return choose(lane_numbers() < (int32_t)count, load_some(from, count), splat(filler));
}

/* The same as load_some, from f16. */
HR_INLINE vec load_halves(const uint16_t *from, int64_t count) {
    half_vec halves = {0};
    if (count >= LANES)
        memcpy(&halves, from, sizeof halves);
    else
        memcpy(&halves, from, (size_t)count * sizeof *from);
#if defined(HR_X86) && HR_LANES == 16
    return _mm512_cvtph_ps((__m256i)halves);
#elif defined(HR_X86) && HR_LANES == 8
    return _mm256_cvtph_ps((__m128i)halves);
#else /* a denormal is its bits times 2^-24 */
    const uvec bits = __builtin_convertvector(halves, uvec), size = bits & 0x7fff;
    const uvec normal = (size << 13) + (112u << 23) + ((uvec)(size >= 0x7c00) & 112u << 23);
    return (vec)((uvec)choose(size < 0x400, __builtin_convertvector((ivec)size, vec) * 0x1p-24f,
                              (vec)normal) |
                 (bits ^ size) << 16);
#endif
}

HR_INLINE vec load_brain_floats(const uint16_t *from) {
    half_vec halves;
    memcpy(&halves, from, sizeof halves);
#if defined(HR_X86) && HR_LANES >= 8
    return (vec)((uvec)HR_X86(cvtepu16_epi32)((long long __attribute__((vector_size(2 * HR_LANES))))
                                                  halves)
                 << 16);
#else
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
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

/* The same with a float in memory, which takes no register. */
HR_INLINE vec add_scaled(vec sum, vec a, const float *b) {
#if defined(HR_X86) && HR_LANES == 16
    __asm__ volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(a), "m"(*b));
    return sum;
#else
    return sum + a * *b;
#endif
}

/* Hides a variable's value, so that what follows from it is worked out where it is needed, and does
 * not wait on the stack. */
#define HR_HIDE(variable) __asm__ volatile("" : "+r"(variable))

/* Lane i is lane picks[i] of `x`. With eight lanes, none may leave its half. */
HR_INLINE vec pick_lanes(vec x, ivec picks) {
#if defined(HR_X86) && HR_LANES == 16
    return _mm512_permutexvar_ps((__m512i)picks, x);
#elif defined(HR_X86) && HR_LANES == 8
    return _mm256_permutevar_ps(x, (__m256i)picks);
#else
    vec picked;
    for (int i = 0; i < LANES; i++) picked[i] = x[picks[i]];
    return picked;
#endif
}

/* The lanes of `a` and `b` in turn. */
HR_INLINE void interleave(vec a, vec b, vec out[2]) {
#if defined(HR_X86) && HR_LANES == 16
    const ivec picks = (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES;
    out[0] = _mm512_permutex2var_ps(a, (__m512i)picks, b);
    out[1] = _mm512_permutex2var_ps(a, (__m512i)(picks + LANES / 2), b);
#elif defined(HR_X86) && HR_LANES == 8
    const vec low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    out[0] = _mm256_permute2f128_ps(low, high, 0x20);
    out[1] = _mm256_permute2f128_ps(low, high, 0x31);
#else
    HR_UNROLL
    for (int half = 0; half < 2; half++) {
        vec mixed = {0};
        HR_UNROLL
        for (int i = 0; i < LANES; i++) mixed[i] = (i % 2 ? b : a)[(half * LANES + i) / 2];
        out[half] = mixed;
    }
#endif
}

HR_INLINE void transpose_vectors(vec square[LANES]) {
    vec mixed[LANES];
    HR_UNROLL
    for (int size = 1; size < LANES; size *= 2) {
        HR_UNROLL
        for (int i = 0; i < LANES / 2; i++)
            interleave(square[i], square[i + LANES / 2], mixed + 2 * i);
        HR_UNROLL
        for (int i = 0; i < LANES; i++) square[i] = mixed[i];
    }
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

HR_INLINE void clamp_all(vec *values, int count, const hr_epilogue_head *head) {
    if (!head->clamps) return;
    const vec low = splat(head->low), high = splat(head->high);
    HR_UNROLL
    for (int i = 0; i < count; i++) values[i] = at_least(values[i], low);
    if (head->high == INFINITY) return;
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
#if defined(HR_X86) && HR_LANES == 16
    return _mm512_movepi32_mask((__m512i)mask) != 0;
#elif defined(HR_X86)
    return HR_X86(movemask_ps)((vec)mask) != 0;
#else
    uint64_t words[LANES / 2], any = 0;
    memcpy(words, &mask, sizeof words);
    HR_UNROLL
    for (int i = 0; i < LANES / 2; i++) any |= words[i];
    return any != 0;
#endif
}

HR_INLINE float sum_of_lanes(vec x) {
#if defined(HR_X86) && HR_LANES == 16
    return _mm512_reduce_add_ps(x);
#else
    float lanes[LANES];
    store(lanes, x);
    HR_UNROLL
    for (int i = LANES - 1; i > 0; i--) lanes[(i - 1) / 2] += lanes[i]; /* as a tree */
    return lanes[0];
#endif
}

/* A NaN may be skipped. */
HR_INLINE float largest_lane(vec x) {
#if defined(HR_X86) && HR_LANES == 16
    return _mm512_reduce_max_ps(x);
#else
    float largest = x[0];
    HR_UNROLL
    for (int i = 1; i < LANES; i++) largest = x[i] > largest ? x[i] : largest;
    return largest;
#endif
}

#endif
