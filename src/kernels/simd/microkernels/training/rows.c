/* The gradients of layer normalisation, softmax and the activations. */
#include "kernels/simd/microkernels/fold.h"
#include "kernels/simd/microkernels/functions.h"
#include "kernels/simd/microkernels/training/declarations.h"

/* With zeros in the lanes past the row's end. */
HR_INLINE vec load_centred(const float *x, float mean, int64_t count) {
    vec centred = load_some(x, count) - mean;
    return count < LANES ? where(lane_numbers() < (int32_t)count, centred) : centred;
}

void HR_FOR_ISA(layer_norm_gradient)(float *dx, float *sums, const float *dy, const float *x,
                                     const float *scale, float epsilon, int64_t rows,
                                     int64_t length) {
    const float share = 1 / (float)length;
    for (int64_t r = 0; r < rows; r++, dx += length, dy += length, x += length) {
        float mean = sum_of_lanes(fold_run(HR_FOLD_SUM, x, length, 0)) * share;
        vec squares = splat(0), total = splat(0), covariation = splat(0);
        for (int64_t i = 0; i < length; i += LANES) {
            int64_t count = length - i;
            vec centred = load_centred(x + i, mean, count),
                scaled = load_some(dy + i, count) * load_some(scale + i, count);
            __builtin_prefetch(x + length + i);
            squares += centred * centred;
            total += scaled;
            covariation += scaled * centred;
        }
        float inverse = 1 / sqrtf(sum_of_lanes(squares) * share + epsilon);
        float intercept = sum_of_lanes(total) * share,
              slope = sum_of_lanes(covariation) * share * inverse;
        for (int64_t i = 0; i < length; i += LANES) {
            int64_t count = length - i;
            vec normal = (load_some(x + i, count) - mean) * inverse,
                given = load_some(dy + i, count);
            __builtin_prefetch(dy + length + i);
            add_some(sums + i, given * normal, count);
            add_some(sums + length + i, given, count);
            store_some(dx + i,
                       (given * load_some(scale + i, count) - intercept - normal * slope) * inverse,
                       count);
        }
    }
}

void HR_FOR_ISA(softmax_gradient)(float *dx, const float *dy, const float *y, int64_t rows,
                                  int64_t length) {
    for (int64_t r = 0; r < rows; r++, dx += length, dy += length, y += length) {
        vec products = splat(0);
        for (int64_t i = 0; i < length; i += LANES)
            products += load_some(dy + i, length - i) * load_some(y + i, length - i);
        float expected = sum_of_lanes(products);
        for (int64_t i = 0; i < length; i += LANES)
            store_some(dx + i,
                       (load_some(dy + i, length - i) - expected) * load_some(y + i, length - i),
                       length - i);
    }
}

/* The slope of x sigmoid(u), given x du/dx. */
HR_INLINE vec gated_slope(vec u, vec stretch) {
    vec gate = sigmoid(u);
    return gate + gate * (1.0f - gate) * stretch;
}

HR_INLINE vec times_slope(hr_activation_kind kind, float alpha, float beta, vec dy, vec x) {
    switch (kind) {
    case HR_ACT_RELU:
        return where(x > 0.0f, dy);
    case HR_ACT_LEAKY_RELU:
        return choose(x > 0.0f, dy, dy * alpha);
    case HR_ACT_CLIP:
        return where_between(x, alpha, beta, dy);
    case HR_ACT_SIGMOID:
        return dy * x * (1.0f - x);
    case HR_ACT_TANH:
        return dy * (1.0f - x * x);
    case HR_ACT_HARD_SIGMOID:
        return where_between(x * alpha + beta, 0, 1, dy * alpha);
    case HR_ACT_HARD_SWISH: {
        vec gate = x * alpha + beta;
        return dy * choose(gate >= 1.0f, splat(1), where(gate > 0.0f, gate + x * alpha));
    }
    case HR_ACT_SWISH:
        return dy * gated_slope(x * alpha, x * alpha);
    case HR_ACT_GELU_TANH:
        x = clamp(x, -16, 16); /* the cubic may overflow further out, where the slope is 0 or 1 */
        return dy * gated_slope(x * (1.59576912f + 0.0713548163f * x * x),
                                x * (1.59576912f + 0.214064449f * x * x));
    default: { /* GELU by erf; both terms have the same exponential */
        vec scaled = absolute(x) * 0.70710678f, tail = error_complement(scaled) * 0.5f;
        return dy * (choose(x < 0.0f, tail, 1.0f - tail) +
                     x * exponential(-scaled * scaled) * 0.39894228f);
    }
    }
}

HR_INLINE void apply_slope(hr_activation_kind kind, hr_activation a, float *dx, const float *dy,
                           const float *saved, int64_t length) {
    for (int64_t i = 0; i < length; i += LANES)
        store_some(dx + i,
                   times_slope(kind, a.alpha, a.beta, load_some(dy + i, length - i),
                               load_some(saved + i, length - i)),
                   length - i);
}

/* The commonest kinds have loops of their own. */
void HR_FOR_ISA(activation_gradient)(hr_activation activation, float *dx, const float *dy,
                                     const float *saved, int64_t length) {
    if (activation.kind == HR_ACT_RELU)
        apply_slope(HR_ACT_RELU, activation, dx, dy, saved, length);
    else if (activation.kind == HR_ACT_GELU_ERF)
        apply_slope(HR_ACT_GELU_ERF, activation, dx, dy, saved, length);
    else
        apply_slope(activation.kind, activation, dx, dy, saved, length);
}
