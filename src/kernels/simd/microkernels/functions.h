/* Elementary functions on vectors, good to a few units in the last place. NaN gives NaN. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_FUNCTIONS_H
#define HR_KERNELS_SIMD_MICROKERNELS_FUNCTIONS_H

#include "kernels/simd/microkernels/vector.h"

enum { TOGETHER = HR_REGISTERS / 8 }; /* vectors, to hide the latency of these */

/* e^x = 2^n e^r with |r| <= ln(2) / 2. Results under 2e-38 are 0. */
HR_INLINE vec exponential(vec x) {
    const float rounder =
        0x1.8p23f + 126; /* leaves n + 126, the exponent of 2^(n-1), in the low bits */
    x = clamp(x, -87.5f, 88.8f);
    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec twice =
        ((((r * 1.65806265e-2f + 8.37959712e-2f) * r + 0.333352731f) * r + 0.999982982f) * r +
         1.9999994f) *
            r +
        2.0f;
    return twice * (vec)((uvec)shifted << 23);
}

HR_INLINE vec exponential_with_denormals(vec x) {
    const ivec is_tiny = (x < -86.0f) & (x > -104.0f);
    const vec y = exponential(x);
    if (!any_lane(is_tiny)) return y;
    return choose(is_tiny, exponential(x + 32.0f) * 1.26641655e-14f, y); /* e^-32 */
}

HR_INLINE vec sigmoid(vec x) {
    return 1.0f / (1.0f + exponential(-x));
}

/* For r from 0 to 1, to 1e-7. */
HR_INLINE vec power_of_fraction(vec r) {
    return ((((r * 1.86713057e-3f + 9.01702925e-3f) * r + 5.57999139e-2f) * r + 0.24016445f) * r +
            0.693151312f) *
               r +
           1.0f;
}

#if defined(HR_X86) && HR_LANES == 16
/* A result under 2^-126 is 0. */
HR_INLINE vec power_of_two(vec t) {
    const vec r = _mm512_reduce_ps(t, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(t, splat(-126), _CMP_NLT_UQ),
                                  power_of_fraction(r), t);
}

/* x / (1 + 2^t). A division would be the limit here, and Newton's step is not. */
HR_INLINE vec gated(vec x, vec t) {
    const vec divisor = 1.0f + power_of_two(t), rough = _mm512_rcp14_ps(divisor);
    const __mmask16 is_finite = _mm512_cmp_ps_mask(rough, splat(0), _CMP_NEQ_OQ);
    return x * _mm512_mask_fmadd_ps(rough, is_finite, 1.0f - divisor * rough, rough);
}
#else
/* Here t must be under 127. */
HR_INLINE vec power_of_two(vec t) {
    const float rounder = 0x1.8p23f + 127; /* leaves the exponent of 2^n in the low bits */
    t = at_least(t, splat(-127));
    const vec shifted = (t - 0.4999f) + rounder;
    return power_of_fraction(t - (shifted - rounder)) * (vec)((uvec)shifted << 23);
}

/* x / (1 + 2^t), to 5e-7. 2^r is taken as a ratio (e + r) / (e - r), which shares the one
 * division. */
HR_INLINE vec gated(vec x, vec t) {
    const float rounder = 0x1.8p23f + 127; /* leaves the exponent of 2^n in the low bits */
    t = clamp(t, -100, 128);
    vec shifted = t + rounder, r = t - (shifted - rounder),
        even = r * r * 0.115236043f + 2.88540813f;
    vec below = even - r;
    return x * (below / ((even + r) * (vec)((uvec)shifted << 23) + below));
}
#endif

/* Near 0, the series keep the relative precision that a difference from 1 would lose. */
HR_INLINE vec hyperbolic_tangent(vec x) {
    vec size = absolute(x), square = x * x;
    vec far = 1.0f - 2.0f / (exponential(size + size) + 1.0f);
    vec near = size + size * square * (-1.0f / 3 + square * (2.0f / 15 + square * (-17.0f / 315)));
    return with_sign_of(choose(size < 0.2f, near, far), x);
}

HR_INLINE vec exponential_minus_one(vec x) {
    vec near = x + x * x * (0.5f + x * (1.0f / 6 + x * (1.0f / 24 + x * (1.0f / 120))));
    return choose(absolute(x) < 0.125f, near, exponential(x) - 1.0f);
}

/* erfc(x) for x >= 0, to 1.5e-7: Abramowitz and Stegun, 7.1.26. */
HR_INLINE vec error_complement(vec x) {
    vec t = 1.0f / (1.0f + x * 0.3275911f);
    return ((((t * 1.061405429f - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t +
            0.254829592f) *
           t * exponential(-x * x);
}

HR_INLINE vec error_function(vec x) {
    vec size = absolute(x), square = x * x;
    vec near = size * 1.12837917f *
               (1.0f + square * (-1.0f / 3 + square * (0.1f + square * (-1.0f / 42))));
    return with_sign_of(choose(size < 0.25f, near, 1.0f - error_complement(size)), x);
}

/* The normal distribution function is 1 / (1 + 2^t), with t an odd polynomial fitted to 7e-8. */
HR_INLINE vec gelu_by_erf(vec x) {
    vec s = x * x;
    vec high = ((s * -5.22071977e-9f + 3.85623388e-7f) * s - 1.14639821e-5f) * s + 1.5949843e-4f;
    return gated(x, x * (((high * s + 9.50873205e-5f) * s - 0.104837507f) * s - 2.302208f));
}

/* (1 + tanh u) / 2 is the sigmoid of 2u. */
HR_INLINE vec gelu_by_tanh(vec x) {
    return gated(x, x * (-2.30220820f - 0.102943240f * x * x));
}

/* tanh(log(1 + e)) = n / (n + 2), where n = e (e + 2). */
HR_INLINE vec mish(vec x) {
    vec e = exponential(at_most(x, splat(20))), n = e * (e + 2.0f);
    return x * (n / (n + 2.0f));
}

/* log(1 + u) for u from -0.3 to 1, as twice the series of atanh(u / (2 + u)). */
HR_INLINE vec logarithm_near_one(vec u) {
    vec s = u / (u + 2.0f), t = s * s;
    return s *
           (2.0f + t * (2.0f / 3 +
                        t * (2.0f / 5 +
                             t * (2.0f / 7 + t * (2.0f / 9 + t * (2.0f / 11 + t * (2.0f / 13)))))));
}

/* x = 2^n m, with m between the square roots of 1/2 and 2. */
HR_INLINE vec logarithm(vec x) {
    const uint32_t root_of_half = 0x3f3504f3;
    const ivec is_denormal = x < 0x1p-126f;
    uvec above = (uvec)choose(is_denormal, x * 0x1p23f, x) - root_of_half;
    vec n = __builtin_convertvector(((ivec)above >> 23) - (is_denormal & 23), vec),
        m = (vec)((above & 0x7fffffu) + root_of_half);
    vec special = choose(x == 0.0f, splat(-INFINITY), choose(x < 0.0f, splat(NAN), x));
    return choose((x > 0.0f) & (x < INFINITY), n * 0.693147181f + logarithm_near_one(m - 1.0f),
                  special);
}

HR_INLINE vec softplus(vec x) {
    return at_least(x, splat(0)) + logarithm_near_one(exponential(-absolute(x)));
}

/* x = n pi + r, where n is a whole number for the sine, and half a one less for the cosine. */
HR_INLINE vec sine_or_cosine(vec x, bool is_cosine) {
    if (any_lane(absolute(x) > 8192.0f)) { /* three parts of pi are then too few */
        for (int i = 0; i < LANES; i++) x[i] = is_cosine ? cosf(x[i]) : sinf(x[i]);
        return x;
    }
    const float half = is_cosine ? 0.5f : 0;
    vec shifted = x * 0.318309886f + half + 0x1.8p23f, n = shifted - 0x1.8p23f - half;
    vec r = x - n * 3.140625f - n * 9.67502593994140625e-4f - n * 1.50995799e-7f, t = r * r;
    vec sine =
        r + r * t *
                (-1.0f / 6 + t * (1.0f / 120 + t * (-1.0f / 5040 +
                                                    t * (1.0f / 362880 + t * (-1.0f / 39916800)))));
    return (vec)((uvec)sine ^ (uvec)shifted << 31);
}

/* Of |x| brought below tan(pi / 8), by the series. */
HR_INLINE vec arctangent(vec x) {
    const vec size = absolute(x);
    const ivec is_far = size > 2.41421356f, is_near = size < 0.414213562f;
    const vec r = choose(is_near, size, choose(is_far, splat(-1), size - 1.0f)) /
                  choose(is_near, splat(1), choose(is_far, size, size + 1.0f)),
              t = r * r;
    vec series = splat(-1.0f / 15);
    HR_UNROLL
    for (int n = 13; n > 1; n -= 2) series = series * t + (n % 4 == 1 ? 1.0f : -1.0f) / (float)n;
    const vec base =
        choose(is_near, splat(0), choose(is_far, splat(1.57079633f), splat(0.785398163f)));
    return with_sign_of(base + (r + r * t * series), x);
}

/* To the nearest integer, ties to even. */
HR_INLINE vec round_to_even(vec x) {
    vec size = absolute(x);
    return with_sign_of(choose(size < 0x1p23f, size + 0x1p23f - 0x1p23f, size), x);
}

HR_INLINE vec round_down(vec x) {
    const vec nearest = round_to_even(x);
    return choose(nearest > x, nearest - 1.0f, nearest);
}

#endif
