/* The gradients of the activations. At a corner, the slope is that of the flatter side. */

static inline T TYPED(between)(T x, T low, T high, T value) {
    return ((x > low) & (x < high)) ? value : 0;
}

static inline T TYPED(hard_swish_slope)(T x, T alpha, T beta) {
    T gate = alpha * x + beta;
    return gate >= 1 ? 1 : TYPED(between)(gate, 0, 1, gate + alpha * x);
}

static inline T TYPED(sigmoid_slope)(T x) {
    T tail = exp(-fabs(x));
    return tail / ((1 + tail) * (1 + tail));
}

static inline T TYPED(swish_slope)(T scaled) {
    T gate = TYPED(sigmoid)(scaled);
    return gate * (1 + scaled * (1 - gate));
}

static inline T TYPED(gelu_erf_slope)(T x) {
    return TYPED(normal_share)(x) + x * exp(-x * x / 2) * (T)(gelu_linear / 2);
}

static inline T TYPED(gelu_tanh_slope)(T x) {
    T gate = TYPED(rough_normal_share)(x), spread = gate * (1 - gate);
    if (spread == 0) return gate; /* the cubic may overflow out here */
    return gate + x * spread * 2 * (T)gelu_linear * (1 + 3 * (T)gelu_cubic * x * x);
}

static inline T TYPED(mish_slope)(T x) {
    T gate = tanh(TYPED(softplus)(x));
    return gate + x * TYPED(sigmoid)(x) * (1 - gate * gate);
}

static void TYPED(apply_slope_at_input)(const hr_strip *strip, hr_activation_kind kind) {
    const T *dy = strip->a, *x = strip->b;
    T *dx = strip->out, alpha = (T)strip->p, beta = (T)strip->q;
    int64_t length = strip->length;
    switch (kind) {
    case HR_ACT_RELU:
        EACH(dx, TYPED(where)(x[i] > 0, dy[i], 0));
    case HR_ACT_LEAKY_RELU:
        EACH(dx, dy[i] * (x[i] > 0 ? 1 : alpha));
    case HR_ACT_CLIP:
        EACH(dx, TYPED(between)(x[i], alpha, beta, dy[i]));
    case HR_ACT_SIGMOID:
        EACH(dx, dy[i] * TYPED(sigmoid_slope)(x[i]));
    case HR_ACT_HARD_SIGMOID:
        EACH(dx, TYPED(between)(alpha * x[i] + beta, 0, 1, dy[i] * alpha));
    case HR_ACT_HARD_SWISH:
        EACH(dx, dy[i] * TYPED(hard_swish_slope)(x[i], alpha, beta));
    case HR_ACT_SWISH:
        EACH(dx, dy[i] * TYPED(swish_slope)(alpha * x[i]));
    case HR_ACT_TANH:
        EACH(dx, dy[i] * 4 * TYPED(sigmoid_slope)(2 * x[i]));
    case HR_ACT_GELU_ERF:
        EACH(dx, dy[i] * TYPED(gelu_erf_slope)(x[i]));
    case HR_ACT_GELU_TANH:
        EACH(dx, dy[i] * TYPED(gelu_tanh_slope)(x[i]));
    case HR_ACT_ELU:
        EACH(dx, dy[i] * (x[i] > 0 ? 1 : alpha * exp(x[i])));
    case HR_ACT_SOFTPLUS:
        EACH(dx, dy[i] * TYPED(sigmoid)(x[i]));
    case HR_ACT_MISH:
        EACH(dx, dy[i] * TYPED(mish_slope)(x[i]));
    case HR_ACT_EXP:
        EACH(dx, dy[i] * exp(x[i]));
    case HR_ACT_LOG:
        EACH(dx, dy[i] / x[i]);
    case HR_ACT_SQRT:
        EACH(dx, dy[i] / (2 * sqrt(x[i])));
    case HR_ACT_SQUARE:
        EACH(dx, dy[i] * 2 * x[i]);
    case HR_ACT_RECIPROCAL:
        EACH(dx, -dy[i] / x[i] / x[i]);
    case HR_ACT_ERF:
        EACH(dx, dy[i] * (T)M_2_SQRTPI * exp(-x[i] * x[i]));
    case HR_ACT_ABS:
        EACH(dx, dy[i] * (T)((x[i] > 0) - (x[i] < 0)));
    case HR_ACT_LINEAR:
        EACH(dx, dy[i] * alpha);
    case HR_ACT_SIN:
        EACH(dx, dy[i] * cos(x[i]));
    case HR_ACT_COS:
        EACH(dx, -dy[i] * sin(x[i]));
    case HR_ACT_ROUND:
        EACH(dx, 0);
    default:
        break;
    }
}

static void TYPED(apply_slope_at_output)(const hr_strip *strip, hr_activation_kind kind) {
    const T *dy = strip->a, *y = strip->b;
    T *dx = strip->out, alpha = (T)strip->p;
    int64_t length = strip->length;
    switch (kind) {
    case HR_ACT_SIGMOID:
        EACH(dx, dy[i] * y[i] * (1 - y[i]));
    case HR_ACT_TANH:
        EACH(dx, dy[i] * (1 - y[i] * y[i]));
    case HR_ACT_ELU:
        EACH(dx, dy[i] * (y[i] > 0 ? 1 : y[i] + alpha));
    case HR_ACT_EXP:
        EACH(dx, dy[i] * y[i]);
    case HR_ACT_SQRT:
        EACH(dx, dy[i] / (2 * y[i]));
    default: /* piecewise linear, with the output on the same piece as the input */
        TYPED(apply_slope_at_input)(strip, kind);
    }
}

static void TYPED(apply_slope)(const hr_strip *strip) {
    bool is_at_output = strip->formula >= HR_FN_SLOPE_AT_OUTPUT;
    hr_formula first = is_at_output ? HR_FN_SLOPE_AT_OUTPUT : HR_FN_SLOPE_AT_INPUT;
    hr_activation_kind kind = (hr_activation_kind)(strip->formula - first);
    if (is_at_output)
        TYPED(apply_slope_at_output)(strip, kind);
    else
        TYPED(apply_slope_at_input)(strip, kind);
}
