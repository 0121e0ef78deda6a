/* Arithmetic, comparisons and logic on two inputs. */
#include <inttypes.h>
#include <math.h>

#include "ops/common/gradient.h"
#include "ops/math/activation_grad.h"
#include "ops/math/elementwise.h"

typedef struct binary {
    hr_formula formula;
    unsigned types;
    /* The gradient of one input, before it is summed over the axes that were stretched. */
    hr_value *(*partial)(hr_emitter *e, const hr_node *node, int input, hr_value *dy);
} binary;

static hr_status infer_binary(hr_call *call) {
    const binary *self = call->node->op->variant;
    HR_TRY(hr_expect_type(call, 0, self->types));
    HR_TRY(hr_expect_same_type(call, 0, 2));
    bool compares = self->formula >= HR_FN_EQUAL && self->formula <= HR_FN_GREATER_EQUAL;
    return hr_infer_broadcast(call, compares ? HR_BOOL : call->in[0]->dtype);
}

static hr_status run_formula(const hr_call *call, hr_formula formula) {
    hr_elementwise job = hr_elementwise_of(call, formula, 2);
    hr_elementwise_run(&job);
    return HR_OK;
}

static hr_status run_binary(const hr_call *call) {
    const binary *self = call->node->op->variant;
    return run_formula(call, self->formula);
}

static void binary_gradient(hr_backward *backward) {
    const hr_node *node = backward->node;
    const binary *self = node->op->variant;
    for (int i = 0; i < 2; i++) {
        if (!backward->is_wanted[i]) continue;
        hr_value *partial = self->partial(backward->emitter, node, i, backward->out_grads[0]);
        backward->in_grads[i] = hr_emit_unbroadcast(backward->emitter, partial, node->inputs[i]);
    }
}

static hr_value *add_partial(hr_emitter *e, const hr_node *node, int input, hr_value *dy) {
    return dy;
}

static hr_value *sub_partial(hr_emitter *e, const hr_node *node, int input, hr_value *dy) {
    return input ? hr_emit_unary(e, "Neg", hr_emit_unbroadcast(e, dy, node->inputs[1])) : dy;
}

static hr_value *mul_partial(hr_emitter *e, const hr_node *node, int input, hr_value *dy) {
    return hr_emit_binary(e, "Mul", dy, node->inputs[1 - input]);
}

static hr_value *div_partial(hr_emitter *e, const hr_node *node, int input, hr_value *dy) {
    hr_value *divided = hr_emit_binary(e, "Div", dy, node->inputs[1]);
    return input ? sub_partial(e, node, 1, hr_emit_binary(e, "Mul", divided, node->outputs[0]))
                 : divided;
}

static hr_status infer_mod(hr_call *call) {
    int64_t truncates = hr_attr_int(call->node, "fmod", 0);
    if (truncates != 0 && truncates != 1)
        return hr_fail(HR_INVALID, "attribute 'fmod' is %" PRId64 "; expected 0 or 1", truncates);
    return infer_binary(call);
}

static hr_status run_mod(const hr_call *call) {
    return run_formula(call, hr_attr_int(call->node, "fmod", 0) ? HR_FN_FMOD : HR_FN_MOD);
}

static const char *const directions[] = {"LEFT", "RIGHT", NULL};

static hr_status infer_shift(hr_call *call) {
    int is_right;
    HR_TRY(hr_attr_choice(call->node, "direction", directions, &is_right));
    return infer_binary(call);
}

static hr_status run_shift(const hr_call *call) {
    int is_right;
    HR_TRY(hr_attr_choice(call->node, "direction", directions, &is_right));
    return run_formula(call, is_right ? HR_FN_SHIFT_RIGHT : HR_FN_SHIFT_LEFT);
}

static hr_status infer_pow(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_NUMBERS));
    HR_TRY(hr_expect_type(call, 1, HR_NUMBERS));
    return hr_infer_broadcast(call, call->in[0]->dtype);
}

/* A function of the base alone, or else HR_FN_POW. */
static hr_formula power_formula(const hr_tensor *base, const hr_tensor *exponent) {
    if (!hr_dtype_is_float(base->dtype) || hr_shape_count(&exponent->shape) != 1) return HR_FN_POW;
    double value = hr_tensor_float(exponent, 0);
    if (value == 1) return HR_FN_COPY;
    if (value == 2) return HR_FN_SQUARE;
    if (value == 3) return HR_FN_CUBE;
    if (value == -1) return HR_FN_RECIPROCAL;
    return value == 0.5 ? HR_FN_SQRT : HR_FN_POW;
}

static hr_status run_pow(const hr_call *call) {
    hr_dtype base = hr_working_type(call->in[0]->dtype),
             exponent = hr_working_type(call->in[1]->dtype);
    hr_formula formula = power_formula(call->in[0], call->in[1]);
    hr_elementwise job = hr_elementwise_of(call, formula, formula == HR_FN_POW ? 2 : 1);
    if (formula == HR_FN_POW && base != exponent)
        job.dtype = hr_dtype_is_float(base) || hr_dtype_is_float(exponent) ? HR_F64 : HR_I64;
    hr_elementwise_run(&job);
    return HR_OK;
}

static hr_value *replace_zeros(hr_emitter *e, hr_value *x, double substitute) {
    hr_value *is_zero = hr_emit_with_scalar(e, "Equal", x, 0);
    return hr_emit_where(e, is_zero, hr_emit_scalar_like(e, x, substitute), x);
}

/* Zeros are replaced where they would make a slope of 0 into 0 times infinity. */
static hr_value *pow_partial(hr_emitter *e, const hr_node *node, int input, hr_value *dy) {
    hr_value *base = node->inputs[0], *exponent = node->inputs[1];
    double scalar;
    if (input) {
        hr_value *log = hr_emit_unary(e, "Log", replace_zeros(e, base, 1));
        hr_value *slope = hr_emit_binary(e, "Mul", node->outputs[0], log);
        return hr_emit_cast(e, hr_emit_binary(e, "Mul", dy, slope), exponent->tensor.dtype);
    }
    if (hr_value_scalar(exponent, &scalar) && (scalar == 2 || scalar == 0.5) &&
        hr_shape_equal(&base->tensor.shape, &node->outputs[0]->tensor.shape))
        return hr_emit_activation_grad(e, dy, node, scalar == 2 ? HR_ACT_SQUARE : HR_ACT_SQRT, 0,
                                       0);
    exponent = hr_emit_cast(e, exponent, base->tensor.dtype);
    hr_value *lowered =
        hr_emit_binary(e, "Sub", replace_zeros(e, exponent, 1), hr_emit_scalar_like(e, base, 1));
    hr_value *slope = hr_emit_binary(e, "Mul", hr_emit_binary(e, "Pow", base, lowered), exponent);
    return hr_emit_binary(e, "Mul", dy, slope);
}

static hr_status infer_prelu(hr_call *call) {
    HR_TRY(infer_binary(call));
    const hr_shape *x = &call->in[0]->shape;
    if (!hr_shape_may_equal(&call->out[0]->shape, x))
        return hr_fail(HR_INVALID, "the slope is %s, which does not broadcast to %s",
                       hr_shape_show(&call->in[1]->shape).text, hr_shape_show(x).text);
    call->out[0]->shape = *x;
    return HR_OK;
}

static hr_value *prelu_partial(hr_emitter *e, const hr_node *node, int input, hr_value *dy) {
    hr_value *x = node->inputs[0], *zero = hr_emit_scalar_like(e, x, 0);
    if (input) return hr_emit_binary(e, "Mul", dy, hr_emit_binary(e, "Min", x, zero));
    hr_value *leaked = hr_emit_binary(e, "Mul", dy, node->inputs[1]);
    return hr_emit_where(e, hr_emit_binary(e, "Greater", x, zero), dy, leaked);
}

static bool is_divisor(const hr_node *node, int input) {
    return input == 1;
}

static bool is_singular_base(const hr_node *node, int input) {
    double exponent;
    return input == 0 && !(hr_value_scalar(node->inputs[1], &exponent) && exponent >= 0 &&
                           exponent == floor(exponent));
}

#define BINARY(more, shape_rule, kernel, rule, ...)                                                \
    2, 2, .flags = HR_PER_ELEMENT | (more), .variant = &(const binary){__VA_ARGS__},               \
          .infer = (shape_rule), .run = (kernel), .gradient = (rule)
#define ARITHMETIC(more, formula, partial)                                                         \
    BINARY(HR_OP_KEEPS_COUNTS | (more), infer_binary, run_binary, binary_gradient, formula,        \
           HR_NUMBERS, partial)
#define LOGIC(formula, types)                                                                      \
    BINARY(HR_OP_DISCONTINUOUS, infer_binary, run_binary, NULL, formula, types)

const hr_op hr_binary_ops[] = {
    {"Add", "", ARITHMETIC(HR_OP_SUITS_BF16, HR_FN_ADD, add_partial), .roles = "+"},
    {"Sub", "", ARITHMETIC(0, HR_FN_SUB, sub_partial), .roles = "+?"},
    {"Mul", "", ARITHMETIC(HR_OP_SUITS_BF16, HR_FN_MUL, mul_partial), .roles = "*"},
    {"Div", "", ARITHMETIC(HR_OP_SINGULAR, HR_FN_DIV, div_partial), .is_sensitive_to = is_divisor,
     .roles = "?"},
    {"Pow", "",
     BINARY(HR_OP_KEEPS_COUNTS | HR_OP_SINGULAR, infer_pow, run_pow, binary_gradient, HR_FN_POW,
            HR_NUMBERS, pow_partial),
     .is_sensitive_to = is_singular_base, .roles = "?"},
    {"PRelu", "",
     BINARY(HR_OP_KEEPS_COUNTS, infer_prelu, run_binary, binary_gradient, HR_FN_PRELU, HR_NUMBERS,
            prelu_partial),
     .roles = "-s"},
    {"Mod", "fmod:i", BINARY(HR_OP_DISCONTINUOUS, infer_mod, run_mod, NULL, HR_FN_MOD, HR_NUMBERS)},
    {"BitShift", "direction:s!",
     BINARY(0, infer_shift, run_shift, NULL, HR_FN_SHIFT_LEFT, HR_INTEGERS)},
    {"Equal", "", LOGIC(HR_FN_EQUAL, HR_ANY_TYPE)},
    {"Less", "", LOGIC(HR_FN_LESS, HR_ANY_TYPE)},
    {"LessOrEqual", "", LOGIC(HR_FN_LESS_EQUAL, HR_ANY_TYPE)},
    {"Greater", "", LOGIC(HR_FN_GREATER, HR_ANY_TYPE)},
    {"GreaterOrEqual", "", LOGIC(HR_FN_GREATER_EQUAL, HR_ANY_TYPE)},
    {"And", "", LOGIC(HR_FN_AND, HR_TYPE(HR_BOOL))},
    {"Or", "", LOGIC(HR_FN_OR, HR_TYPE(HR_BOOL))},
    {"Xor", "", LOGIC(HR_FN_XOR, HR_TYPE(HR_BOOL))},
    {"BitwiseAnd", "", LOGIC(HR_FN_AND, HR_INTEGERS)},
    {"BitwiseOr", "", LOGIC(HR_FN_OR, HR_INTEGERS)},
    {"BitwiseXor", "", LOGIC(HR_FN_XOR, HR_INTEGERS)},
    {0},
};
