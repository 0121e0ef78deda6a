/* Activations, arithmetic and comparisons. */
#include <float.h>
#include <math.h>

#include "formats/paddle/translation.h"

static hr_value *identity(hr_pd_translation *t, hr_value *x) {
    return x;
}

static hr_value *unary(hr_pd_translation *t, hr_value *x) {
    return hr_emit_unary(t->e, t->rule->variant, x);
}

static hr_value *with_alpha(hr_pd_translation *t, hr_value *x) {
    return hr_emit(t->e, t->rule->variant, HR_IN(x),
                   HR_ATTRS(hr_float("alpha", hr_get_real(t->attrs, "alpha|threshold", 1))));
}

static hr_value *leaky_relu(hr_pd_translation *t, hr_value *x) {
    return hr_emit(
        t->e, "LeakyRelu", HR_IN(x),
        HR_ATTRS(hr_float("alpha", hr_get_real(t->attrs, "alpha|negative_slope", 0.02))));
}

static hr_value *thresholded_relu(hr_pd_translation *t, hr_value *x) {
    double floor_value = hr_get_real(t->attrs, "value", 0);
    if (floor_value == 0) return with_alpha(t, x);
    return where(t->e, with_number(t->e, "Greater", x, hr_get_real(t->attrs, "threshold", 1)), x,
                 hr_emit_scalar_like(t->e, x, floor_value));
}

static hr_value *selu(hr_pd_translation *t, hr_value *x) {
    return hr_emit(t->e, "Selu", HR_IN(x),
                   HR_ATTRS(hr_float("alpha", hr_get_real(t->attrs, "alpha", 1.6732632423543772)),
                            hr_float("gamma", hr_get_real(t->attrs, "scale", 1.0507009873554805))));
}

static hr_value *relu6(hr_pd_translation *t, hr_value *x) {
    return hr_emit_clip(t->e, x, 0, hr_get_real(t->attrs, "threshold", 6));
}

static hr_value *hard_tanh(hr_pd_translation *t, hr_value *x) {
    return hr_emit_clip(t->e, x, hr_get_real(t->attrs, "t_min", 0),
                        hr_get_real(t->attrs, "t_max", 24));
}

static hr_value *clip(hr_pd_translation *t, hr_value *x) {
    hr_dtype dtype = x->tensor.dtype;
    return hr_emit(t->e, "Clip",
                   HR_IN(x, hr_pd_scalar(t, "Min|min", dtype, -FLT_MAX),
                         hr_pd_scalar(t, "Max|max", dtype, FLT_MAX)),
                   HR_NO_ATTRS);
}

static hr_value *hard_sigmoid(hr_pd_translation *t, hr_value *x) {
    return hr_emit(t->e, "HardSigmoid", HR_IN(x),
                   HR_ATTRS(hr_float("alpha", hr_get_real(t->attrs, "slope", 0.2)),
                            hr_float("beta", hr_get_real(t->attrs, "offset", 0.5))));
}

static hr_value *hard_swish(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    double threshold = hr_get_real(t->attrs, "threshold", 6),
           scale = hr_get_real(t->attrs, "scale", 6), offset = hr_get_real(t->attrs, "offset", 3);
    if (threshold == 6 && scale == 6 && offset == 3) return hr_emit_unary(e, "HardSwish", x);
    hr_value *gate = hr_emit_clip(e, affine(e, x, 1, offset), 0, threshold);
    return with_number(e, "Div", multiply(e, x, gate), scale);
}

static hr_value *swish(hr_pd_translation *t, hr_value *x) {
    return multiply(
        t->e, x,
        hr_emit_unary(t->e, "Sigmoid", affine(t->e, x, hr_get_real(t->attrs, "beta", 1), 0)));
}

static hr_value *gelu(hr_pd_translation *t, hr_value *x) {
    return hr_emit(
        t->e, "Gelu", HR_IN(x),
        HR_ATTRS(hr_text("approximate", hr_get_int(t->attrs, "approximate", 0) ? "tanh" : "none")));
}

/* From 20 on, the straight part that Paddle switches to is within rounding of the curve. */
static hr_value *softplus(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    double beta = hr_get_real(t->attrs, "beta", 1),
           threshold = hr_get_real(t->attrs, "threshold", 20);
    hr_value *scaled = affine(e, x, beta, 0);
    hr_value *y = affine(e, hr_emit_unary(e, "Softplus", scaled), 1 / beta, 0);
    return threshold >= 20 ? y : where(e, with_number(e, "Greater", scaled, threshold), x, y);
}

static hr_value *log_sigmoid(hr_pd_translation *t, hr_value *x) {
    return hr_emit_log_sigmoid(t->e, x);
}

static hr_value *shrink(hr_pd_translation *t, hr_value *x) {
    double limit = hr_get_real(t->attrs, "lambda|threshold", 0.5);
    return hr_emit(
        t->e, "Shrink", HR_IN(x),
        HR_ATTRS(hr_float("lambd", limit), hr_float("bias", t->rule->variant ? limit : 0)));
}

static hr_value *tanh_shrink(hr_pd_translation *t, hr_value *x) {
    return subtract(t->e, x, hr_emit_unary(t->e, "Tanh", x));
}

static hr_value *scaled_tanh(hr_pd_translation *t, hr_value *x) {
    hr_value *y =
        hr_emit_unary(t->e, "Tanh", affine(t->e, x, hr_get_real(t->attrs, "scale_a", 0.67), 0));
    return affine(t->e, y, hr_get_real(t->attrs, "scale_b", 1.7159), 0);
}

static hr_value *prelu(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *slope = hr_pd_input(t, "Alpha");
    if (hr_text_is(t->attrs, "mode", "element")) {
        slope = reshape(e, slope, dims_of(e, x, 1, HR_MAX_RANK));
    } else {
        slope = as_vector(e, slope);
        if (hr_text_is(t->attrs, "mode", "channel") && !hr_pd_is_channels_last(t))
            slope = hr_pd_extend(t, slope, hr_pd_rank(t, x) - 1);
    }
    return hr_emit_binary(e, "PRelu", x, slope);
}

static hr_value *square(hr_pd_translation *t, hr_value *x) {
    return multiply(t->e, x, x);
}

static hr_value *rsqrt(hr_pd_translation *t, hr_value *x) {
    return hr_emit_unary(t->e, "Reciprocal", hr_emit_unary(t->e, "Sqrt", x));
}

static hr_value *log_two(hr_pd_translation *t, hr_value *x) {
    return affine(t->e, hr_emit_unary(t->e, "Log", x), M_LOG2E, 0);
}

static hr_value *log_ten(hr_pd_translation *t, hr_value *x) {
    return affine(t->e, hr_emit_unary(t->e, "Log", x), M_LOG10E, 0);
}

static hr_value *log_of_one_plus(hr_pd_translation *t, hr_value *x) {
    return hr_emit_log1p(t->e, x);
}

static hr_value *exp_minus_one(hr_pd_translation *t, hr_value *x) {
    return hr_emit_expm1(t->e, x);
}

static hr_value *round_to_zero(hr_pd_translation *t, hr_value *x) {
    return hr_emit_round_to_zero(t->e, x);
}

/* These tests take integers too. */
static hr_value *as_float(hr_pd_translation *t, hr_value *x) {
    return hr_dtype_is_float(x->tensor.dtype) ? x : hr_emit_cast(t->e, x, HR_F32);
}

static hr_value *is_special(hr_pd_translation *t, hr_value *x) {
    return unary(t, as_float(t, x));
}

static hr_value *is_finite(hr_pd_translation *t, hr_value *x) {
    return with_number(t->e, "Less", hr_emit_unary(t->e, "Abs", as_float(t, x)), INFINITY);
}

/* Halves go away from zero up to Paddle 3.0, and to the even number after it. */
static hr_value *round_off(hr_pd_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    double scale = pow(10, hr_get_real(t->attrs, "decimals", 0));
    x = affine(e, x, scale, 0);
    x = t->program->is_pir && t->program->version > 1 ? hr_emit_unary(e, "Round", x)
                                                      : hr_emit_round_away(e, x);
    return scale == 1 ? x : with_number(e, "Div", x, scale);
}

static hr_value *power(hr_pd_translation *t, hr_value *x) {
    return hr_emit_binary(t->e, "Pow", x,
                          hr_pd_scalar(t, "FactorTensor|factor|y", x->tensor.dtype, 1));
}

/* op(x, operand), unless the operand is the constant that changes nothing. */
static hr_value *apply_unless(hr_pd_translation *t, const char *op, hr_value *x, const char *key,
                              double neutral) {
    hr_value *operand = hr_pd_scalar(t, key, x->tensor.dtype, neutral);
    double number;
    return hr_value_scalar(operand, &number) && number == neutral
               ? x
               : hr_emit_binary(t->e, op, x, operand);
}

static hr_value *scale(hr_pd_translation *t, hr_value *x) {
    bool adds_last = hr_get_int(t->attrs, "bias_after_scale", 1);
    if (!adds_last) x = apply_unless(t, "Add", x, "bias", 0);
    x = apply_unless(t, "Mul", x, "ScaleTensor|scale", 1);
    return adds_last ? apply_unless(t, "Add", x, "bias", 0) : x;
}

static hr_value *increment(hr_pd_translation *t, hr_value *x) {
    return affine(t->e, x, 1, hr_get_real(t->attrs, "step|value", 1));
}

static hr_value *dropout(hr_pd_translation *t, hr_value *x) {
    double ratio = 0;
    hr_value_scalar(hr_pd_scalar(t, "dropout_prob|p", HR_F32, 0.5), &ratio);
    x = hr_emit_idle_dropout(t->e, x, ratio);
    if (hr_text_is(t->attrs, "dropout_implementation|mode", "upscale_in_train")) return x;
    return affine(t->e, x, 1 - hr_get_real(t->attrs, "dropout_prob|p", 0.5), 0);
}

static hr_value *cast(hr_pd_translation *t, hr_value *x) {
    return hr_emit_cast(t->e, x, hr_pd_dtype(t, "out_dtype|dtype", HR_NO_DTYPE));
}

/* Makes NumPy's rule line `smaller` up from `axis` on. Early programs let trailing ones
 * overhang. */
static hr_value *line_up(hr_pd_translation *t, hr_value *smaller, int rank, int64_t axis) {
    int wanted = rank - hr_pd_axis(t, axis, rank + 1);
    for (int have = hr_pd_rank(t, smaller); have > wanted; have--)
        smaller = squeeze(t->e, smaller, -1);
    return hr_pd_extend(t, smaller, wanted);
}

/* Gives both operands one type, the wider, and lines them up. Returns the second. */
static hr_value *second_operand(hr_pd_translation *t, hr_value **x) {
    hr_value *y = hr_pd_input(t, "Y");
    hr_dtype a = (*x)->tensor.dtype, b = y->tensor.dtype;
    bool first_wins = hr_dtype_is_float(a) != hr_dtype_is_float(b)
                          ? hr_dtype_is_float(a)
                          : hr_dtype_size(a) >= hr_dtype_size(b);
    *x = hr_emit_cast(t->e, *x, first_wins ? a : b);
    y = hr_emit_cast(t->e, y, first_wins ? a : b);
    int64_t axis = hr_get_int(t->attrs, "axis", -1);
    if (axis == -1) return y;
    int x_rank = hr_pd_rank(t, *x), y_rank = hr_pd_rank(t, y);
    if (x_rank < y_rank) *x = line_up(t, *x, y_rank, axis);
    return x_rank > y_rank ? line_up(t, y, x_rank, axis) : y;
}

static hr_value *binary(hr_pd_translation *t, hr_value *x) {
    hr_value *y = second_operand(t, &x);
    return hr_emit_binary(t->e, t->rule->variant, x, y);
}

static hr_value *not_equal(hr_pd_translation *t, hr_value *x) {
    return hr_emit_unary(t->e, "Not", binary(t, x));
}

static hr_value *floor_quotient(hr_pd_translation *t, hr_value *x, hr_value *y) {
    hr_emitter *e = t->e;
    if (hr_dtype_is_float(x->tensor.dtype)) return hr_emit_unary(e, "Floor", divide(e, x, y));
    return divide(e, subtract(e, x, hr_emit_binary(e, "Mod", x, y)), y);
}

/* Before version 2.6, the quotient of integers was cut towards zero despite the name. */
static hr_value *floor_divide(hr_pd_translation *t, hr_value *x) {
    hr_value *y = second_operand(t, &x);
    bool rounds_down = t->program->is_pir || t->program->version >= 2006000;
    if (rounds_down || hr_dtype_is_float(x->tensor.dtype)) return floor_quotient(t, x, y);
    return divide(t->e, x, y);
}

/* The result has the sign of the divisor. */
static hr_value *modulo(hr_pd_translation *t, hr_value *x) {
    hr_value *y = second_operand(t, &x);
    if (hr_dtype_is_float(x->tensor.dtype)) return hr_emit_floored_remainder(t->e, x, y);
    return hr_emit_binary(t->e, "Mod", x, y);
}

/* The variant is the operator on booleans. */
static hr_value *logical(hr_pd_translation *t, hr_value *x) {
    hr_value *y = hr_pd_optional(t, "Y");
    return hr_emit(t->e, t->rule->variant,
                   HR_IN(hr_emit_cast(t->e, x, HR_BOOL), y ? hr_emit_cast(t->e, y, HR_BOOL) : NULL),
                   HR_NO_ATTRS);
}

/* The variant is the operator on integers; that on booleans has the same name without "Bitwise". */
static hr_value *bitwise(hr_pd_translation *t, hr_value *x) {
    const char *op = t->rule->variant + (x->tensor.dtype == HR_BOOL ? strlen("Bitwise") : 0);
    return hr_emit(t->e, op, HR_IN(x, hr_pd_optional(t, "Y")), HR_NO_ATTRS);
}

static hr_value *choose(hr_pd_translation *t, hr_value *condition) {
    return where(t->e, condition, hr_pd_input(t, "X"), hr_pd_input(t, "Y"));
}

static hr_value *masked_fill(hr_pd_translation *t, hr_value *x) {
    return where(t->e, hr_pd_input(t, "Mask"), cast_like(t->e, hr_pd_input(t, "Value"), x), x);
}

static hr_value *lerp(hr_pd_translation *t, hr_value *x) {
    hr_value *span = subtract(t->e, hr_pd_input(t, "Y"), x);
    return add(t->e, x, multiply(t->e, span, hr_pd_input(t, "Weight")));
}

static hr_value *add_all(hr_pd_translation *t, hr_value *x) {
    int count;
    hr_value **terms = hr_pd_input_list(t, "X", &count);
    if (count > 2 && hr_dtype_is_float(x->tensor.dtype))
        return hr_emit(t->e, "Sum", (hr_values){terms, count}, HR_NO_ATTRS);
    for (int i = 1; i < count; i++) x = add(t->e, x, terms[i]);
    return x;
}

const hr_pd_rule hr_pd_elementwise_rules[] = {
    {"elementwise_add", "add", "X Y", .translate = binary, "Add"},
    {"elementwise_sub", "subtract", "X Y", .translate = binary, "Sub"},
    {"elementwise_mul", "multiply", "X Y", .translate = binary, "Mul"},
    {"elementwise_div", "divide", "X Y", .translate = binary, "Div"},
    {"elementwise_pow", "elementwise_pow", "X Y", .translate = binary, "Pow"},
    {"elementwise_max", "maximum", "X Y", .translate = binary, "Max"},
    {"elementwise_min", "minimum", "X Y", .translate = binary, "Min"},
    {"equal", "equal", "X Y", .translate = binary, "Equal"},
    {"less_than", "less_than", "X Y", .translate = binary, "Less"},
    {"less_equal", "less_equal", "X Y", .translate = binary, "LessOrEqual"},
    {"greater_than", "greater_than", "X Y", .translate = binary, "Greater"},
    {"greater_equal", "greater_equal", "X Y", .translate = binary, "GreaterOrEqual"},
    {"not_equal", "not_equal", "X Y", .translate = not_equal, "Equal"},
    {"elementwise_floordiv", "floor_divide", "X Y", .translate = floor_divide},
    {"elementwise_mod", "remainder", "X Y", .translate = modulo},
    {"logical_and", "logical_and", "X Y", .translate = logical, "And"},
    {"bitwise_and", "bitwise_and", "X Y", .translate = bitwise, "BitwiseAnd"},
    {"logical_or", "logical_or", "X Y", .translate = logical, "Or"},
    {"bitwise_or", "bitwise_or", "X Y", .translate = bitwise, "BitwiseOr"},
    {"logical_xor", "logical_xor", "X Y", .translate = logical, "Xor"},
    {"bitwise_xor", "bitwise_xor", "X Y", .translate = bitwise, "BitwiseXor"},
    {"logical_not", "logical_not", "X Y", .translate = logical, "Not"},
    {"bitwise_not", "bitwise_not", "X Y", .translate = bitwise, "BitwiseNot"},
    {"relu", "relu", .translate = unary, "Relu"},
    {"sigmoid", "sigmoid", .translate = unary, "Sigmoid"},
    {"tanh", "tanh", .translate = unary, "Tanh"},
    {"abs", "abs", .translate = unary, "Abs"},
    {"sqrt", "sqrt", .translate = unary, "Sqrt"},
    {"exp", "exp", .translate = unary, "Exp"},
    {"log", "log", .translate = unary, "Log"},
    {"floor", "floor", .translate = unary, "Floor"},
    {"ceil", "ceil", .translate = unary, "Ceil"},
    {"sign", "sign", .translate = unary, "Sign"},
    {"reciprocal", "reciprocal", .translate = unary, "Reciprocal"},
    {"erf", "erf", .translate = unary, "Erf"},
    {"sin", "sin", .translate = unary, "Sin"},
    {"cos", "cos", .translate = unary, "Cos"},
    {"tan", "tan", .translate = unary, "Tan"},
    {"asin", "asin", .translate = unary, "Asin"},
    {"acos", "acos", .translate = unary, "Acos"},
    {"atan", "atan", .translate = unary, "Atan"},
    {"sinh", "sinh", .translate = unary, "Sinh"},
    {"cosh", "cosh", .translate = unary, "Cosh"},
    {"asinh", "asinh", .translate = unary, "Asinh"},
    {"acosh", "acosh", .translate = unary, "Acosh"},
    {"atanh", "atanh", .translate = unary, "Atanh"},
    {"softsign", "softsign", .translate = unary, "Softsign"},
    {"mish", "mish", .translate = unary, "Mish"},
    {"isnan_v2", "isnan", .translate = is_special, "IsNaN"},
    {"isinf_v2", "isinf", .translate = is_special, "IsInf"},
    {"isfinite_v2", "isfinite", .translate = is_finite},
    {"elu", "elu", .translate = with_alpha, "Elu"},
    {"celu", "celu", .translate = with_alpha, "Celu"},
    {"thresholded_relu", "thresholded_relu", .translate = thresholded_relu, "ThresholdedRelu"},
    {"leaky_relu", "leaky_relu", .translate = leaky_relu},
    {"selu", "selu", .translate = selu},
    {"relu6", "relu6", .translate = relu6},
    {"gelu", "gelu", .translate = gelu},
    {"softplus", "softplus", .translate = softplus},
    {"tanh_shrink", "tanh_shrink", .translate = tanh_shrink},
    {"square", "square", .translate = square},
    {"rsqrt", "rsqrt", .translate = rsqrt},
    {"increment", "increment", .translate = increment},
    {"cast", "cast", .translate = cast},
    {"brelu", "hardtanh", .translate = hard_tanh},
    {"hard_sigmoid", "hardsigmoid", .translate = hard_sigmoid},
    {"hard_swish", "hardswish", .translate = hard_swish},
    {"swish silu", "swish silu", .translate = swish},
    {"logsigmoid", "logsigmoid", .translate = log_sigmoid},
    {"hard_shrink", "hardshrink", .translate = shrink},
    {"stanh", "stanh", .translate = scaled_tanh},
    {"log2", "log2", .translate = log_two},
    {"log10", "log10", .translate = log_ten},
    {"log1p", "log1p", .translate = log_of_one_plus},
    {"expm1", "expm1", .translate = exp_minus_one},
    {"trunc", "trunc", .translate = round_to_zero},
    {"round", "round", .translate = round_off},
    {"pow", "pow", .translate = power},
    {"sum", "add_n", .translate = add_all},
    {"assign share_data moving_average_abs_max_scale", "assign assign_out share_data memcpy",
     .translate = identity},
    {"softshrink", "softshrink", .translate = shrink, "soft"},
    {"clip", "clip", "X min max", .translate = clip},
    {"prelu", "prelu", "X Alpha", .translate = prelu},
    {"scale", "scale", "X scale", .translate = scale},
    {"dropout", "dropout", "X seed p", .translate = dropout},
    {"lerp", "lerp", "X Y Weight", .translate = lerp},
    {"", "masked_fill", "X Mask Value", .translate = masked_fill},
    {"where", "where", "Condition X Y", .translate = choose},
    {0}};
