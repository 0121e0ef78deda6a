/* Activations and arithmetic over a block of rows. */
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/microkernels/functions.h"

HR_INLINE vec activated(hr_activation_kind kind, vec x, float alpha, float beta) {
    switch (kind) {
    case HR_ACT_RELU:
        return at_least(x, splat(0));
    case HR_ACT_LEAKY_RELU:
        return choose(x < 0.0f, x * alpha, x);
    case HR_ACT_CLIP:
        return clamp(x, alpha, beta);
    case HR_ACT_SIGMOID:
        return sigmoid(x);
    case HR_ACT_HARD_SIGMOID:
        return clamp(x * alpha + beta, 0, 1);
    case HR_ACT_HARD_SWISH:
        return x * clamp(x * alpha + beta, 0, 1);
    case HR_ACT_SWISH:
        return gated(x, x * (alpha * -1.44269504f));
    case HR_ACT_TANH:
        return hyperbolic_tangent(x);
    case HR_ACT_GELU_ERF:
        return gelu_by_erf(x);
    case HR_ACT_GELU_TANH:
        return gelu_by_tanh(x);
    case HR_ACT_ELU:
        return choose(x < 0.0f, exponential_minus_one(x) * alpha, x);
    case HR_ACT_MISH:
        return mish(x);
    case HR_ACT_EXP:
        return exponential_with_denormals(x);
    case HR_ACT_SQRT:
        return square_root(x);
    case HR_ACT_SQUARE:
        return x * x;
    case HR_ACT_RECIPROCAL:
        return 1.0f / x;
    case HR_ACT_ERF:
        return error_function(x);
    case HR_ACT_ABS:
        return absolute(x);
    case HR_ACT_LOG:
        return logarithm(x);
    case HR_ACT_SOFTPLUS:
        return softplus(x);
    case HR_ACT_SIN:
        return sine_or_cosine(x, false);
    case HR_ACT_COS:
        return sine_or_cosine(x, true);
    case HR_ACT_ROUND:
        return round_to_even(x);
    case HR_ACT_CUBE:
        return x * x * x;
    case HR_ACT_INVERSE_SQRT:
        return 1.0f / square_root(choose((x == 0.0f) | (x == -INFINITY), absolute(x), x));
    case HR_ACT_SOFTSIGN:
        return x / (1.0f + absolute(x));
    case HR_ACT_SELU:
        return choose(x < 0.0f, exponential_minus_one(x) * alpha, x) * beta;
    case HR_ACT_CELU:
        return choose(x < 0.0f, exponential_minus_one(x / alpha) * alpha, x);
    case HR_ACT_ATAN:
        return arctangent(x);
    case HR_ACT_ASIN:
        return arctangent(x / square_root((1.0f - x) * (1.0f + x)));
    case HR_ACT_ACOS:
        return 2.0f * arctangent(square_root((1.0f - x) / (1.0f + x)));
    case HR_ACT_FLOOR:
        return round_down(x);
    case HR_ACT_CEIL:
        return -round_down(-x);
    case HR_ACT_SIGN:
        return choose(x > 0.0f, splat(1), choose(x < 0.0f, splat(-1), x + 0.0f));
    case HR_ACT_THRESHOLDED_RELU:
        return choose(x > alpha, x, splat(0));
    default:
        return x * alpha + beta;
    }
}

HR_INLINE void activate_rows(hr_activation_kind kind, hr_activation f, hr_rows y, hr_rows x,
                             int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        const float *from = x.data + r * x.pitch;
        float *to = y.data + r * y.pitch;
        int64_t c = 0;
        for (; c + TOGETHER * LANES <= columns; c += TOGETHER * LANES) {
            vec results[TOGETHER];
            HR_UNROLL
            for (int v = 0; v < TOGETHER; v++)
                results[v] = activated(kind, load(from + c + v * LANES), f.alpha, f.beta);
            HR_UNROLL
            for (int v = 0; v < TOGETHER; v++) store(to + c + v * LANES, results[v]);
        }
        for (; c < columns; c += LANES)
            store_some(to + c, activated(kind, load_some(from + c, columns - c), f.alpha, f.beta),
                       columns - c);
    }
}

#define ACTIVATION_CASE(kind)                                                                      \
    case kind:                                                                                     \
        activate_rows(kind, activation, y, x, rows, columns);                                      \
        break

void HR_FOR_ISA(activate)(hr_activation activation, hr_rows y, hr_rows x, int64_t rows,
                          int64_t columns) {
    if (y.pitch == columns && x.pitch == columns) {
        columns *= rows;
        rows = 1;
    }
    switch (activation.kind) {
        ACTIVATION_CASE(HR_ACT_RELU);
        ACTIVATION_CASE(HR_ACT_LEAKY_RELU);
        ACTIVATION_CASE(HR_ACT_CLIP);
        ACTIVATION_CASE(HR_ACT_SIGMOID);
        ACTIVATION_CASE(HR_ACT_HARD_SIGMOID);
        ACTIVATION_CASE(HR_ACT_HARD_SWISH);
        ACTIVATION_CASE(HR_ACT_SWISH);
        ACTIVATION_CASE(HR_ACT_TANH);
        ACTIVATION_CASE(HR_ACT_GELU_ERF);
        ACTIVATION_CASE(HR_ACT_GELU_TANH);
        ACTIVATION_CASE(HR_ACT_ELU);
        ACTIVATION_CASE(HR_ACT_MISH);
        ACTIVATION_CASE(HR_ACT_EXP);
        ACTIVATION_CASE(HR_ACT_SQRT);
        ACTIVATION_CASE(HR_ACT_SQUARE);
        ACTIVATION_CASE(HR_ACT_RECIPROCAL);
        ACTIVATION_CASE(HR_ACT_ERF);
        ACTIVATION_CASE(HR_ACT_ABS);
        ACTIVATION_CASE(HR_ACT_ROUND);
        ACTIVATION_CASE(HR_ACT_LOG);
        ACTIVATION_CASE(HR_ACT_SOFTPLUS);
        ACTIVATION_CASE(HR_ACT_SIN);
        ACTIVATION_CASE(HR_ACT_COS);
        ACTIVATION_CASE(HR_ACT_CUBE);
        ACTIVATION_CASE(HR_ACT_INVERSE_SQRT);
        ACTIVATION_CASE(HR_ACT_SOFTSIGN);
        ACTIVATION_CASE(HR_ACT_SELU);
        ACTIVATION_CASE(HR_ACT_CELU);
        ACTIVATION_CASE(HR_ACT_ATAN);
        ACTIVATION_CASE(HR_ACT_ASIN);
        ACTIVATION_CASE(HR_ACT_ACOS);
        ACTIVATION_CASE(HR_ACT_FLOOR);
        ACTIVATION_CASE(HR_ACT_CEIL);
        ACTIVATION_CASE(HR_ACT_SIGN);
        ACTIVATION_CASE(HR_ACT_THRESHOLDED_RELU);
    default:
        activate_rows(HR_ACT_LINEAR, activation, y, x, rows, columns);
    }
}

HR_INLINE vec combined(hr_post_kind kind, vec a, vec b) {
    switch (kind) {
    case HR_POST_ADD:
        return a + b;
    case HR_POST_SUB:
        return a - b;
    case HR_POST_MUL:
        return a * b;
    case HR_POST_DIV:
        return a / b;
    case HR_POST_MIN:
        return choose(b != b, b, at_most(a, b)); /* NOLINT(misc-redundant-expression) */
    case HR_POST_MAX:
        return choose(b != b, b, at_least(a, b)); /* NOLINT(misc-redundant-expression) */
    default:
        return choose(a < 0.0f, a * b, a);
    }
}

HR_INLINE void combine_stepped(hr_post_kind kind, bool a_steps, bool b_steps, hr_rows y, hr_rows a,
                               hr_rows b, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        const float *left = a.data + r * a.pitch, *right = b.data + r * b.pitch;
        float *to = y.data + r * y.pitch;
        const vec left_scalar = splat(*left), right_scalar = splat(*right);
        int64_t c = 0;
        for (; c + LANES <= columns; c += LANES)
            store(to + c, combined(kind, a_steps ? load(left + c) : left_scalar,
                                   b_steps ? load(right + c) : right_scalar));
        int64_t rest = columns - c;
        if (rest)
            store_some(to + c,
                       combined(kind, a_steps ? load_some(left + c, rest) : left_scalar,
                                b_steps ? load_some(right + c, rest) : right_scalar),
                       rest);
    }
}

HR_INLINE void combine_rows(hr_post_kind kind, hr_rows y, hr_rows a, hr_rows b, int64_t rows,
                            int64_t columns) {
    if (a.step && b.step)
        combine_stepped(kind, true, true, y, a, b, rows, columns);
    else if (a.step)
        combine_stepped(kind, true, false, y, a, b, rows, columns);
    else
        combine_stepped(kind, false, b.step, y, a, b, rows, columns);
}

void HR_FOR_ISA(combine)(hr_post_kind kind, hr_rows y, hr_rows a, hr_rows b, int64_t rows,
                         int64_t columns) {
    if (y.pitch == columns && a.pitch == a.step * columns && b.pitch == b.step * columns) {
        columns *= rows;
        rows = 1;
    }
    switch (kind) {
    case HR_POST_ADD:
        combine_rows(HR_POST_ADD, y, a, b, rows, columns);
        break;
    case HR_POST_SUB:
        combine_rows(HR_POST_SUB, y, a, b, rows, columns);
        break;
    case HR_POST_MUL:
        combine_rows(HR_POST_MUL, y, a, b, rows, columns);
        break;
    case HR_POST_DIV:
        combine_rows(HR_POST_DIV, y, a, b, rows, columns);
        break;
    case HR_POST_MIN:
        combine_rows(HR_POST_MIN, y, a, b, rows, columns);
        break;
    case HR_POST_MAX:
        combine_rows(HR_POST_MAX, y, a, b, rows, columns);
        break;
    default:
        combine_rows(HR_POST_PRELU, y, a, b, rows, columns);
    }
}

HR_INLINE vec load_stepped(hr_rows x, int64_t row, int64_t column, int64_t count) {
    const float *from = x.data + row * x.pitch;
    return x.step ? load_some(from + column, count) : (vec)spread(from);
}

void HR_FOR_ISA(select)(hr_rows y, hr_rows condition, hr_rows a, hr_rows b, int64_t rows,
                        int64_t columns) {
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < columns; c += LANES)
            store_some(y.data + r * y.pitch + c,
                       choose(load_stepped(condition, r, c, columns - c) != 0.0f,
                              load_stepped(a, r, c, columns - c),
                              load_stepped(b, r, c, columns - c)),
                       columns - c);
}
