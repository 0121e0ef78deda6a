/* The elementwise operators of one input. */
#include "ops/math/unary.h"

#include "ops/common/gradient.h"
#include "ops/math/activation_grad.h"
#include "ops/math/elementwise.h"

typedef struct parameter {
    const char *attribute; /* NULL where it is fixed */
    double fallback;
} parameter;

typedef struct unary {
    hr_formula formula;
    unsigned types;
    hr_activation_kind activation; /* left at 0, which is ReLU's, by those that have none */
    parameter p, q;
} unary;

static double value_of(const hr_node *node, parameter which) {
    const hr_attr *attr = which.attribute ? hr_attrs_find(node->attrs, which.attribute) : NULL;
    if (!attr) return which.fallback;
    return attr->type == HR_ATTR_INT ? (double)attr->integer : attr->real;
}

static hr_status infer_unary(hr_call *call) {
    const unary *self = call->node->op->variant;
    HR_TRY(hr_expect_type(call, 0, self->types));
    bool is_test = self->formula == HR_FN_IS_NAN || self->formula == HR_FN_IS_INF;
    return hr_infer_broadcast(call, is_test ? HR_BOOL : call->in[0]->dtype);
}

static hr_status run_unary(const hr_call *call) {
    const unary *self = call->node->op->variant;
    hr_elementwise job = hr_elementwise_of(call, self->formula, 1);
    /* Shrink and Erf take integers, but are defined on reals. */
    if (self->formula >= HR_FN_IS_NAN && !hr_dtype_is_float(job.dtype)) job.dtype = HR_F64;
    job.parameters[0] = value_of(call->node, self->p);
    job.parameters[1] = value_of(call->node, self->q);
    hr_elementwise_run(&job);
    return HR_OK;
}

static void activation_gradient(hr_backward *backward) {
    const hr_node *node = backward->node;
    const unary *self = node->op->variant;
    backward->in_grads[0] =
        hr_emit_activation_grad(backward->emitter, backward->out_grads[0], node, self->activation,
                                value_of(node, self->p), value_of(node, self->q));
}

static void neg_gradient(hr_backward *backward) {
    backward->in_grads[0] = hr_emit_unary(backward->emitter, "Neg", backward->out_grads[0]);
}

/* sign x^2 + offset */
static hr_value *quadratic(hr_emitter *e, hr_value *x, int sign, double offset) {
    return hr_emit_binary(e, sign < 0 ? "Sub" : "Add", hr_emit_scalar_like(e, x, offset),
                          hr_emit_binary(e, "Mul", x, x));
}

static hr_value *inverse_root(hr_emitter *e, hr_value *x) {
    return hr_emit_unary(e, "Reciprocal", hr_emit_unary(e, "Sqrt", x));
}

static hr_value *indicator(hr_emitter *e, hr_value *x, double threshold) {
    return hr_emit_binary(e, "CastLike", hr_emit_with_scalar(e, "Greater", x, threshold), x);
}

/* dy/dx of the functions that are no hr_activation. */
static hr_value *emit_slope(hr_emitter *e, const hr_node *node) {
    const unary *self = node->op->variant;
    hr_value *x = node->inputs[0], *y = node->outputs[0];
    double p = value_of(node, self->p), q = value_of(node, self->q);
    switch (self->formula) {
    case HR_FN_SIN:
        return hr_emit_unary(e, "Cos", x);
    case HR_FN_COS:
        return hr_emit_unary(e, "Neg", hr_emit_unary(e, "Sin", x));
    case HR_FN_TAN:
        return quadratic(e, y, 1, 1);
    case HR_FN_ASIN:
        return inverse_root(e, quadratic(e, x, -1, 1));
    case HR_FN_ACOS:
        return hr_emit_unary(e, "Neg", inverse_root(e, quadratic(e, x, -1, 1)));
    case HR_FN_ATAN:
        return hr_emit_unary(e, "Reciprocal", quadratic(e, x, 1, 1));
    case HR_FN_SINH:
        return hr_emit_unary(e, "Cosh", x);
    case HR_FN_COSH:
        return hr_emit_unary(e, "Sinh", x);
    case HR_FN_ASINH:
        return inverse_root(e, quadratic(e, x, 1, 1));
    case HR_FN_ACOSH:
        return inverse_root(e, quadratic(e, x, 1, -1));
    case HR_FN_ATANH:
        return hr_emit_unary(e, "Reciprocal", quadratic(e, x, -1, 1));
    case HR_FN_SOFTSIGN:
        return hr_emit_with_scalar(
            e, "Pow", hr_emit_with_scalar(e, "Add", hr_emit_unary(e, "Abs", x), 1), -2);
    case HR_FN_THRESHOLDED_RELU:
        return indicator(e, x, p);
    case HR_FN_SHRINK:
        return indicator(e, hr_emit_unary(e, "Abs", x), p);
    case HR_FN_CELU:
        return hr_emit_unary(e, "Exp",
                             hr_emit_with_scalar(e, "Div", hr_emit_with_scalar(e, "Min", x, 0), p));
    default: /* Selu */
        return hr_emit_where(e, hr_emit_with_scalar(e, "Greater", x, 0),
                             hr_emit_scalar_like(e, x, q), hr_emit_with_scalar(e, "Add", y, p * q));
    }
}

static void slope_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    backward->in_grads[0] =
        hr_emit_binary(e, "Mul", backward->out_grads[0], emit_slope(e, backward->node));
}

static const char *const gelu_forms[] = {"none", "tanh", NULL};

static hr_status infer_gelu(hr_call *call) {
    int form;
    HR_TRY(hr_attr_choice(call->node, "approximate", gelu_forms, &form));
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    return hr_infer_broadcast(call, call->in[0]->dtype);
}

static bool is_approximate(const hr_node *gelu) {
    return strcmp(hr_attr_text(gelu, "approximate", "none"), "tanh") == 0;
}

static hr_status run_gelu(const hr_call *call) {
    hr_elementwise job =
        hr_elementwise_of(call, is_approximate(call->node) ? HR_FN_GELU_TANH : HR_FN_GELU_ERF, 1);
    hr_elementwise_run(&job);
    return HR_OK;
}

static hr_activation_kind gelu_kind(const hr_node *gelu) {
    return is_approximate(gelu) ? HR_ACT_GELU_TANH : HR_ACT_GELU_ERF;
}

static void gelu_gradient(hr_backward *backward) {
    hr_activation_kind kind = gelu_kind(backward->node);
    backward->in_grads[0] = hr_emit_activation_grad(backward->emitter, backward->out_grads[0],
                                                    backward->node, kind, 0, 0);
}

bool hr_unary_activation(const hr_node *node, hr_activation *out_activation) {
    if (node->op->run == run_gelu) {
        *out_activation = (hr_activation){gelu_kind(node)};
        return true;
    }
    if (node->op->run != run_unary) return false;
    const unary *self = node->op->variant;
    *out_activation = (hr_activation){self->activation, (float)value_of(node, self->p),
                                      (float)value_of(node, self->q)};
    return self->activation != HR_ACT_RELU || self->formula == HR_FN_RELU;
}

#define FLAGGED(name, more, attributes, rule, ...)                                                 \
    {                                                                                              \
        name, attributes, 1, 1, .flags = HR_PER_ELEMENT | (more),                                  \
                                .variant = &(const unary){__VA_ARGS__}, .infer = infer_unary,      \
                                .run = run_unary, .gradient = (rule)                               \
    }
#define UNARY(name, ...) FLAGGED(name, 0, __VA_ARGS__)

const hr_op hr_unary_ops[] = {
    FLAGGED("Abs", HR_OP_KEEPS_COUNTS, "", activation_gradient, HR_FN_ABS, HR_NUMBERS, HR_ACT_ABS),
    FLAGGED("Neg", HR_OP_KEEPS_COUNTS, "", neg_gradient, HR_FN_NEG, HR_NUMBERS, HR_ACT_LINEAR,
            {NULL, -1}, {NULL, -0.0}),
    FLAGGED("Sign", HR_OP_DISCONTINUOUS, "", hr_zero_gradient, HR_FN_SIGN, HR_NUMBERS, HR_ACT_SIGN),
    FLAGGED("Ceil", HR_OP_DISCONTINUOUS, "", hr_zero_gradient, HR_FN_CEIL, HR_FLOATS, HR_ACT_CEIL),
    FLAGGED("Floor", HR_OP_DISCONTINUOUS, "", hr_zero_gradient, HR_FN_FLOOR, HR_FLOATS,
            HR_ACT_FLOOR),
    FLAGGED("Round", HR_OP_DISCONTINUOUS, "", hr_zero_gradient, HR_FN_ROUND, HR_FLOATS,
            HR_ACT_ROUND),
    FLAGGED("Reciprocal", HR_OP_SINGULAR, "", activation_gradient, HR_FN_RECIPROCAL, HR_FLOATS,
            HR_ACT_RECIPROCAL),
    FLAGGED("Sqrt", HR_OP_SINGULAR, "", activation_gradient, HR_FN_SQRT, HR_FLOATS, HR_ACT_SQRT),
    UNARY("Exp", "", activation_gradient, HR_FN_EXP, HR_FLOATS, HR_ACT_EXP),
    FLAGGED("Log", HR_OP_SINGULAR, "", activation_gradient, HR_FN_LOG, HR_FLOATS, HR_ACT_LOG),
    UNARY("Erf", "", activation_gradient, HR_FN_ERF, HR_NUMBERS, HR_ACT_ERF),
    UNARY("Sin", "", slope_gradient, HR_FN_SIN, HR_FLOATS, HR_ACT_SIN),
    UNARY("Cos", "", slope_gradient, HR_FN_COS, HR_FLOATS, HR_ACT_COS),
    UNARY("Tan", "", slope_gradient, HR_FN_TAN, HR_FLOATS),
    FLAGGED("Asin", HR_OP_SINGULAR, "", slope_gradient, HR_FN_ASIN, HR_FLOATS, HR_ACT_ASIN),
    FLAGGED("Acos", HR_OP_SINGULAR, "", slope_gradient, HR_FN_ACOS, HR_FLOATS, HR_ACT_ACOS),
    UNARY("Atan", "", slope_gradient, HR_FN_ATAN, HR_FLOATS, HR_ACT_ATAN),
    UNARY("Sinh", "", slope_gradient, HR_FN_SINH, HR_FLOATS),
    UNARY("Cosh", "", slope_gradient, HR_FN_COSH, HR_FLOATS),
    FLAGGED("Tanh", HR_OP_SUITS_BF16, "", activation_gradient, HR_FN_TANH, HR_FLOATS, HR_ACT_TANH),
    UNARY("Asinh", "", slope_gradient, HR_FN_ASINH, HR_FLOATS),
    FLAGGED("Acosh", HR_OP_SINGULAR, "", slope_gradient, HR_FN_ACOSH, HR_FLOATS),
    FLAGGED("Atanh", HR_OP_SINGULAR, "", slope_gradient, HR_FN_ATANH, HR_FLOATS),
    FLAGGED("Relu", HR_OP_SUITS_BF16 | HR_OP_KEEPS_COUNTS, "", activation_gradient, HR_FN_RELU,
            HR_NUMBERS, HR_ACT_RELU),
    FLAGGED("LeakyRelu", HR_OP_SUITS_BF16 | HR_OP_KEEPS_COUNTS, "alpha:f", activation_gradient,
            HR_FN_LEAKY_RELU, HR_FLOATS, HR_ACT_LEAKY_RELU, {"alpha", 0.01f}),
    UNARY("Elu", "alpha:f", activation_gradient, HR_FN_ELU, HR_FLOATS, HR_ACT_ELU, {"alpha", 1}),
    UNARY("Selu", "alpha:f gamma:f", slope_gradient, HR_FN_SELU, HR_FLOATS, HR_ACT_SELU,
          {"alpha", 1.67326319f}, {"gamma", 1.05070102f}),
    UNARY("Celu", "alpha:f", slope_gradient, HR_FN_CELU, HR_FLOATS, HR_ACT_CELU, {"alpha", 1}),
    FLAGGED("ThresholdedRelu", HR_OP_DISCONTINUOUS, "alpha:f", slope_gradient,
            HR_FN_THRESHOLDED_RELU, HR_FLOATS, HR_ACT_THRESHOLDED_RELU, {"alpha", 1}),
    FLAGGED("Shrink", HR_OP_DISCONTINUOUS, "bias:f lambd:f", slope_gradient, HR_FN_SHRINK,
            HR_NUMBERS, .p = {"lambd", 0.5}, .q = {"bias", 0}),
    FLAGGED("Sigmoid", HR_OP_SUITS_BF16, "", activation_gradient, HR_FN_SIGMOID, HR_FLOATS,
            HR_ACT_SIGMOID),
    FLAGGED("HardSigmoid", HR_OP_SUITS_BF16, "alpha:f beta:f", activation_gradient,
            HR_FN_HARD_SIGMOID, HR_FLOATS, HR_ACT_HARD_SIGMOID, {"alpha", 0.2f}, {"beta", 0.5}),
    FLAGGED("HardSwish", HR_OP_SUITS_BF16, "", activation_gradient, HR_FN_HARD_SWISH, HR_FLOATS,
            HR_ACT_HARD_SWISH, {NULL, 1.0 / 6}, {NULL, 0.5}),
    FLAGGED("Swish", HR_OP_SUITS_BF16, "alpha:f", activation_gradient, HR_FN_SWISH, HR_FLOATS,
            HR_ACT_SWISH, {"alpha", 1}),
    FLAGGED("Mish", HR_OP_SUITS_BF16, "", activation_gradient, HR_FN_MISH, HR_FLOATS, HR_ACT_MISH),
    UNARY("Softplus", "", activation_gradient, HR_FN_SOFTPLUS, HR_FLOATS, HR_ACT_SOFTPLUS),
    UNARY("Softsign", "", slope_gradient, HR_FN_SOFTSIGN, HR_FLOATS, HR_ACT_SOFTSIGN),
    UNARY("IsNaN", "", NULL, HR_FN_IS_NAN, HR_FLOATS),
    UNARY("IsInf", "detect_negative:i detect_positive:i", NULL, HR_FN_IS_INF, HR_FLOATS,
          .p = {"detect_negative", 1}, .q = {"detect_positive", 1}),
    UNARY("Not", "", NULL, HR_FN_NOT, HR_TYPE(HR_BOOL)),
    UNARY("BitwiseNot", "", NULL, HR_FN_INVERT, HR_INTEGERS),
    {"Gelu", "approximate:s", 1, 1, .flags = HR_PER_ELEMENT | HR_OP_SUITS_BF16, .infer = infer_gelu,
     .run = run_gelu, .gradient = gelu_gradient},
    {0},
};
