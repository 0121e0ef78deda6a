/* The formulas of floats. The maths functions are those of <tgmath.h>, in the precision of T. */

static inline T TYPED(factor)(double value) {
    return (T)value;
}

static inline T TYPED(magnitude)(T x) {
    return fabs(x);
}

static inline T TYPED(quotient)(T a, T b) {
    return a / b;
}

static inline T TYPED(truncated_remainder)(T a, T b) {
    /* Doubles hold a float's quotient, product and difference exactly while the quotient is small.
     */
    const double quotient = (double)a / b;
    if (fabs(quotient) < _Generic(a, float : 0x1p24, default : 0) && isfinite(b))
        return copysign((T)(a - (double)(int32_t)quotient * b), a);
    return fmod(a, b);
}

static inline T TYPED(floored_remainder)(T a, T b) {
    T rest = TYPED(truncated_remainder)(a, b);
    if (rest == 0) return copysign(rest, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline T TYPED(clamp_to_unit)(T x) {
    return TYPED(smaller)(TYPED(larger)(x, 0), 1);
}

static inline T TYPED(shrink)(T x, T threshold, T bias) {
    T above = x > threshold ? x - bias : 0;
    return x < -threshold ? x + bias : above;
}

static inline T TYPED(sigmoid)(T x) {
    return 1 / (1 + exp(-x));
}

static inline T TYPED(softplus)(T x) {
    return TYPED(larger)(x, 0) + log1p(exp(-fabs(x)));
}

static inline T TYPED(elu)(T x, T alpha) {
    return x < 0 ? alpha * expm1(x) : x;
}

/* The share of a standard normal distribution that lies below x, and its approximation by
 * (1 + tanh u) / 2. Both are written so that nothing cancels in the lower tail. */
static inline T TYPED(normal_share)(T x) {
    return erfc(x * (T)-M_SQRT1_2) / 2;
}

static inline T TYPED(rough_normal_share)(T x) {
    return TYPED(sigmoid)(2 * (T)gelu_linear * x * (1 + (T)gelu_cubic * x * x));
}

#include "ops/math/formula_slope.inc"

static void TYPED(apply_transcendental)(const hr_strip *strip) {
    const T *a = strip->a, *b = strip->b;
    T *y = strip->out, p = (T)strip->p, q = (T)strip->q;
    int64_t length = strip->length;
    switch (strip->formula) {
    case HR_FN_POW:
        EACH(y, pow(a[i], b[i]));
    case HR_FN_EXP:
        EACH(y, exp(a[i]));
    case HR_FN_LOG:
        EACH(y, log(a[i]));
    case HR_FN_ERF:
        EACH(y, erf(a[i]));
    case HR_FN_SIN:
        EACH(y, sin(a[i]));
    case HR_FN_COS:
        EACH(y, cos(a[i]));
    case HR_FN_TAN:
        EACH(y, tan(a[i]));
    case HR_FN_ASIN:
        EACH(y, asin(a[i]));
    case HR_FN_ACOS:
        EACH(y, acos(a[i]));
    case HR_FN_ATAN:
        EACH(y, atan(a[i]));
    case HR_FN_SINH:
        EACH(y, sinh(a[i]));
    case HR_FN_COSH:
        EACH(y, cosh(a[i]));
    case HR_FN_TANH:
        EACH(y, tanh(a[i]));
    case HR_FN_ASINH:
        EACH(y, asinh(a[i]));
    case HR_FN_ACOSH:
        EACH(y, acosh(a[i]));
    case HR_FN_ATANH:
        EACH(y, atanh(a[i]));
    case HR_FN_ELU:
        EACH(y, TYPED(elu)(a[i], p));
    case HR_FN_SELU:
        EACH(y, TYPED(elu)(a[i], p) * q);
    case HR_FN_CELU:
        EACH(y, a[i] < 0 ? p * expm1(a[i] / p) : a[i]);
    case HR_FN_SIGMOID:
        EACH(y, TYPED(sigmoid)(a[i]));
    case HR_FN_SWISH:
        EACH(y, a[i] * TYPED(sigmoid)(p * a[i]));
    case HR_FN_SOFTPLUS:
        EACH(y, TYPED(softplus)(a[i]));
    case HR_FN_MISH:
        EACH(y, a[i] * tanh(TYPED(softplus)(a[i])));
    case HR_FN_GELU_ERF:
        EACH(y, a[i] * TYPED(normal_share)(a[i]));
    case HR_FN_GELU_TANH:
        EACH(y, a[i] * TYPED(rough_normal_share)(a[i]));
    default:
        TYPED(apply_slope)(strip);
    }
}

static void TYPED(apply_own)(const hr_strip *strip) {
    const T *a = strip->a;
    T *y = strip->out, p = (T)strip->p, q = (T)strip->q;
    uint8_t *truth = strip->out;
    int64_t length = strip->length;
    switch (strip->formula) {
    case HR_FN_IS_NAN:
        EACH(truth, TYPED(is_nan)(a[i]));
    case HR_FN_IS_INF:
        EACH(truth, ((p != 0) & (a[i] == -INFINITY)) | ((q != 0) & (a[i] == INFINITY)));
    case HR_FN_SQUARE:
        EACH(y, a[i] * a[i]);
    case HR_FN_CUBE:
        EACH(y, a[i] * a[i] * a[i]);
    case HR_FN_RECIPROCAL:
        EACH(y, 1 / a[i]);
    case HR_FN_SQRT:
        EACH(y, sqrt(a[i]));
    case HR_FN_CEIL:
        EACH(y, ceil(a[i]));
    case HR_FN_FLOOR:
        EACH(y, floor(a[i]));
    case HR_FN_ROUND:
        EACH(y, rint(a[i]));
    case HR_FN_LEAKY_RELU:
        EACH(y, a[i] * (a[i] < 0 ? p : 1));
    case HR_FN_THRESHOLDED_RELU:
        EACH(y, a[i] > p ? a[i] : 0);
    case HR_FN_SHRINK:
        EACH(y, TYPED(shrink)(a[i], p, q));
    case HR_FN_HARD_SIGMOID:
        EACH(y, TYPED(clamp_to_unit)(p * a[i] + q));
    case HR_FN_HARD_SWISH:
        EACH(y, a[i] * TYPED(clamp_to_unit)(p * a[i] + q));
    case HR_FN_SOFTSIGN:
        EACH(y, a[i] / (1 + fabs(a[i])));
    default:
        TYPED(apply_transcendental)(strip);
    }
}
