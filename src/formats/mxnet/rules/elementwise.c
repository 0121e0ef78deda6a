/* Functions of one element, arithmetic, comparisons and casts. */
#include "formats/mxnet/translation.h"

static hr_value *identity(hr_mx_translation *t, hr_value *x) {
    return x;
}

static hr_value *unary(hr_mx_translation *t, hr_value *x) {
    return hr_emit_unary(t->e, t->variant, x);
}

static hr_value *square(hr_mx_translation *t, hr_value *x) {
    return multiply(t->e, x, x);
}

static hr_value *cube_root(hr_mx_translation *t, hr_value *x) {
    hr_value *root = with_number(t->e, "Pow", hr_emit_unary(t->e, "Abs", x), 1.0 / 3);
    root = multiply(t->e, hr_emit_unary(t->e, "Sign", x), root);
    return t->variant ? unary(t, root) : root;
}

static hr_value *inverse_root(hr_mx_translation *t, hr_value *x) {
    return hr_emit_unary(t->e, "Reciprocal", hr_emit_unary(t->e, "Sqrt", x));
}

static hr_value *binary_logarithm(hr_mx_translation *t, hr_value *x) {
    return with_number(t->e, "Div", hr_emit_unary(t->e, "Log", x), M_LN2);
}

static hr_value *decimal_logarithm(hr_mx_translation *t, hr_value *x) {
    return with_number(t->e, "Div", hr_emit_unary(t->e, "Log", x), M_LN10);
}

static hr_value *log_of_one_plus(hr_mx_translation *t, hr_value *x) {
    return hr_emit_log1p(t->e, x);
}

static hr_value *exp_minus_one(hr_mx_translation *t, hr_value *x) {
    return hr_emit_expm1(t->e, x);
}

static hr_value *degrees(hr_mx_translation *t, hr_value *x) {
    return times(t->e, x, 180 / M_PI);
}

static hr_value *radians(hr_mx_translation *t, hr_value *x) {
    return times(t->e, x, M_PI / 180);
}

static hr_value *round_to_zero(hr_mx_translation *t, hr_value *x) {
    return hr_emit_round_to_zero(t->e, x);
}

static hr_value *round_half_away(hr_mx_translation *t, hr_value *x) {
    return hr_emit_round_away(t->e, x);
}

static hr_value *round_half_down(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *below = hr_emit_unary(e, "Floor", x);
    return add(e, below, cast_like(e, with_number(e, "Greater", subtract(e, x, below), 0.5), x));
}

static hr_value *hard_sigmoid(hr_mx_translation *t, hr_value *x) {
    return hr_emit(t->e, "HardSigmoid", HR_IN(x),
                   HR_ATTRS(hr_float("alpha", hr_get_real(t->attrs, "alpha", 0.2)),
                            hr_float("beta", hr_get_real(t->attrs, "beta", 0.5))));
}

static hr_value *clip(hr_mx_translation *t, hr_value *x) {
    return hr_emit_clip(t->e, x, hr_get_real(t->attrs, "a_min", -INFINITY),
                        hr_get_real(t->attrs, "a_max", INFINITY));
}

static hr_value *smooth_l1(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    double steepness = pow(hr_get_real(t->attrs, "scalar", 1), 2);
    hr_value *size = hr_emit_unary(e, "Abs", x);
    return where(e, with_number(e, "Greater", size, 1 / steepness), plus(e, size, -0.5 / steepness),
                 times(e, multiply(e, x, x), steepness / 2));
}

static hr_value *divide_by_root_of_width(hr_mx_translation *t, hr_value *x) {
    return divide(t->e, x, hr_emit_unary(t->e, "Sqrt", cast_like(t->e, size_of(t->e, x, -1), x)));
}

static hr_value *cast(hr_mx_translation *t, hr_value *x) {
    return hr_emit_cast(t->e, x, hr_mx_dtype(t, "dtype", HR_F32));
}

/* The second operand: an input, or else the attribute "scalar". */
static hr_value *other(hr_mx_translation *t, hr_value *x) {
    if (!hr_mx_attr(t->node, "scalar")) return hr_mx_input(t, 1);
    return hr_emit_scalar_like(t->e, x, hr_get_real(t->attrs, "scalar", 0));
}

/* NumPy's arithmetic makes floats of integers and truths that meet a float, and widens floats. */
static hr_value *promote(hr_emitter *e, hr_value *x, hr_dtype wanted) {
    hr_dtype own = x->tensor.dtype;
    if (!own || !hr_dtype_is_float(wanted)) return x;
    bool is_narrower = !hr_dtype_is_float(own) || hr_dtype_size(own) < hr_dtype_size(wanted);
    return is_narrower ? hr_emit_cast(e, x, wanted) : x;
}

static hr_value *combine(hr_mx_translation *t, hr_value *a, hr_value *b) {
    hr_emitter *e = t->e;
    if (hr_mx_is_numpy(t)) {
        a = promote(e, a, b->tensor.dtype);
        b = promote(e, b, a->tensor.dtype);
    }
    if (strcmp(t->variant, "Mod") != 0) return hr_emit_binary(e, t->variant, a, b);
    /* The remainder has the sign of the divisor, and is 0 for a divisor of 0. */
    hr_value *is_zero = with_number(e, "Equal", b, 0);
    hr_value *rest =
        hr_emit_binary(e, "Mod", a, where(e, is_zero, hr_emit_scalar_like(e, b, 1), b));
    return where(e, is_zero, hr_emit_scalar_like(e, a, 0), rest);
}

/* A scalar counts as an integer unless the attribute "is_int" denies it. */
static hr_value *promote_for_scalar(hr_mx_translation *t, hr_value *x) {
    if (hr_mx_is_numpy(t) && strcmp(t->variant, "Div") == 0)
        return hr_mx_as_floats(t->e, x, HR_F32);
    bool is_float = hr_mx_attr(t->node, "scalar") && !hr_get_int(t->attrs, "is_int", 1);
    /* A whole number gives the same values in any type, so it need not be known. */
    if (!x->tensor.dtype && fmod(hr_get_real(t->attrs, "scalar", 0), 1) == 0) return x;
    return is_float ? hr_mx_as_floats(t->e, x, HR_F64) : x;
}

static hr_value *binary(hr_mx_translation *t, hr_value *x) {
    x = promote_for_scalar(t, x);
    return combine(t, x, other(t, x));
}

static hr_value *reversed(hr_mx_translation *t, hr_value *x) {
    x = promote_for_scalar(t, x);
    return combine(t, other(t, x), x);
}

/* As Clip, which fuses into a convolution. A floor and then a ceiling become one node: ReLU6. */
static hr_value *bound(hr_mx_translation *t, hr_value *x) {
    double limit = hr_get_real(t->attrs, "scalar", 0), low, high;
    x = promote_for_scalar(t, x);
    if (strcmp(t->variant, "Max") == 0) return hr_emit_clip(t->e, x, limit, INFINITY);
    const hr_node *before = x->producer;
    if (hr_node_is(before, "Clip") && hr_value_scalar(hr_node_input(before, 1), &low) &&
        low <= limit &&
        (!hr_node_input(before, 2) || (hr_value_scalar(before->inputs[2], &high) && high >= limit)))
        return hr_emit_clip(t->e, before->inputs[0], low, limit);
    return hr_emit_clip(t->e, x, -INFINITY, limit);
}

static hr_value *hypotenuse(hr_mx_translation *t, hr_value *x) {
    return hr_emit_unary(t->e, "Sqrt", add(t->e, square(t, x), square(t, other(t, x))));
}

/* The classic operators give 0 and 1 in the type of their input. */
static hr_value *as_truth(hr_mx_translation *t, hr_value *truth, hr_value *x) {
    return hr_mx_is_numpy(t) ? truth : cast_like(t->e, truth, x);
}

static hr_value *compare(hr_mx_translation *t, hr_value *x) {
    return as_truth(t, binary(t, x), x);
}

static hr_value *differ(hr_mx_translation *t, hr_value *x) {
    return as_truth(t, hr_emit_unary(t->e, "Not", binary(t, x)), x);
}

static hr_value *logical(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    return as_truth(t,
                    hr_emit_binary(e, t->variant, hr_emit_cast(e, x, HR_BOOL),
                                   hr_emit_cast(e, other(t, x), HR_BOOL)),
                    x);
}

static hr_value *logical_not(hr_mx_translation *t, hr_value *x) {
    return as_truth(t, hr_emit_unary(t->e, "Not", hr_emit_cast(t->e, x, HR_BOOL)), x);
}

static hr_value *add_all(hr_mx_translation *t, hr_value *x) {
    for (int i = 1; i < t->node->input_count; i++) x = add(t->e, x, hr_mx_input(t, i));
    return x;
}

/* A classic condition may be a vector that picks whole rows. */
static hr_value *choose(hr_mx_translation *t, hr_value *condition) {
    hr_emitter *e = t->e;
    hr_value *a = hr_mx_input(t, 1);
    int rank = condition->tensor.shape.rank;
    if (!hr_mx_is_numpy(t) && (rank < 0 || rank != a->tensor.shape.rank))
        condition = align_at(e, condition, a, 0);
    return where(e, hr_emit_cast(e, condition, HR_BOOL), a, hr_mx_input(t, 2));
}

enum { SAME = HR_MX_KEEPS_ALL };

const hr_mx_rule hr_mx_elementwise_rules[] = {
    {"_copy identity BlockGrad stop_gradient MakeLoss make_loss _np_copy _npi_copy cast_storage "
     "IdentityAttachKLSparseReg _contrib_gradientmultiplier",
     identity, NULL, SAME | HR_MX_LOSS},
    {"LinearRegressionOutput MAERegressionOutput SVMOutput", identity, NULL, HR_MX_LOSS},
    {"LogisticRegressionOutput", unary, "Sigmoid", HR_MX_LOSS},
    {"Cast cast amp_cast _npx_cast", cast, NULL, HR_MX_KEEPS_RANK | HR_MX_KEEPS_CHANNELS},
    {"relu _npx_relu", unary, "Relu", SAME},
    {"sigmoid _npx_sigmoid", unary, "Sigmoid", SAME},
    {"softsign", unary, "Softsign", SAME},
    {"erf _npx_erf", unary, "Erf", SAME},
    {"abs _npi_absolute", unary, "Abs", SAME},
    {"negative _npi_negative", unary, "Neg", SAME},
    {"sign _npi_sign", unary, "Sign", SAME},
    {"ceil _npi_ceil", unary, "Ceil", SAME},
    {"floor _npi_floor", unary, "Floor", SAME},
    {"reciprocal _npi_reciprocal", unary, "Reciprocal", SAME},
    {"sqrt _npi_sqrt", unary, "Sqrt", SAME},
    {"exp _npi_exp", unary, "Exp", SAME},
    {"log _npi_log", unary, "Log", SAME},
    {"sin _npi_sin", unary, "Sin", SAME},
    {"cos _npi_cos", unary, "Cos", SAME},
    {"tan _npi_tan", unary, "Tan", SAME},
    {"sinh _npi_sinh", unary, "Sinh", SAME},
    {"cosh _npi_cosh", unary, "Cosh", SAME},
    {"tanh _npi_tanh", unary, "Tanh", SAME},
    {"arcsin _npi_arcsin", unary, "Asin", SAME},
    {"arccos _npi_arccos", unary, "Acos", SAME},
    {"arctan _npi_arctan", unary, "Atan", SAME},
    {"arcsinh _npi_arcsinh", unary, "Asinh", SAME},
    {"arccosh _npi_arccosh", unary, "Acosh", SAME},
    {"arctanh _npi_arctanh", unary, "Atanh", SAME},
    {"square _npi_square", square, NULL, SAME},
    {"cbrt _npi_cbrt", cube_root, NULL, SAME},
    {"log2 _npi_log2", binary_logarithm, NULL, SAME},
    {"log10 _npi_log10", decimal_logarithm, NULL, SAME},
    {"log1p _npi_log1p", log_of_one_plus, NULL, SAME},
    {"expm1 _npi_expm1", exp_minus_one, NULL, SAME},
    {"degrees _npi_degrees", degrees, NULL, SAME},
    {"radians _npi_radians", radians, NULL, SAME},
    {"rint _npi_rint", round_half_down, NULL, SAME},
    {"clip _npi_clip", clip, NULL, SAME},
    {"rcbrt", cube_root, "Reciprocal", SAME},
    {"rsqrt", inverse_root, NULL, SAME},
    {"trunc fix _npi_trunc _npi_fix", round_to_zero, NULL, SAME},
    {"round", round_half_away, NULL, SAME},
    {"hard_sigmoid", hard_sigmoid, NULL, SAME},
    {"smooth_l1", smooth_l1, NULL, SAME},
    {"_contrib_div_sqrt_dim", divide_by_root_of_width, NULL, SAME},
    {"elemwise_add _plus _add _Plus _plus_scalar _PlusScalar _npi_add_scalar", binary, "Add", SAME},
    {"broadcast_add broadcast_plus _npi_add", binary, "Add", HR_MX_KEEPS_TYPE},
    {"elemwise_sub _minus _sub _Minus _minus_scalar _MinusScalar _npi_subtract_scalar", binary,
     "Sub", SAME},
    {"broadcast_sub broadcast_minus _npi_subtract", binary, "Sub", HR_MX_KEEPS_TYPE},
    {"_rminus_scalar _RMinusScalar _npi_rsubtract_scalar", reversed, "Sub", SAME},
    {"elemwise_mul _mul _Mul _mul_scalar _MulScalar _npi_multiply_scalar", binary, "Mul", SAME},
    {"broadcast_mul _npi_multiply", binary, "Mul", HR_MX_KEEPS_TYPE},
    {"elemwise_div _div _Div _div_scalar _DivScalar _npi_true_divide_scalar", binary, "Div", SAME},
    {"broadcast_div _npi_true_divide", binary, "Div", HR_MX_KEEPS_TYPE},
    {"_rdiv_scalar _RDivScalar _npi_rtrue_divide_scalar", reversed, "Div", SAME},
    {"_mod _Mod _mod_scalar _ModScalar _npi_mod_scalar", binary, "Mod", SAME},
    {"broadcast_mod _npi_mod", binary, "Mod", HR_MX_KEEPS_TYPE},
    {"_rmod_scalar _RModScalar _npi_rmod_scalar", reversed, "Mod", SAME},
    {"_power _Power _power_scalar _PowerScalar _npi_power_scalar", binary, "Pow", SAME},
    {"broadcast_power _npi_power", binary, "Pow", HR_MX_KEEPS_TYPE},
    {"_rpower_scalar _RPowerScalar _npi_rpower_scalar", reversed, "Pow", SAME},
    {"_maximum _Maximum broadcast_maximum _npi_maximum", binary, "Max"},
    {"_maximum_scalar _MaximumScalar _npi_maximum_scalar", bound, "Max", SAME},
    {"_minimum _Minimum broadcast_minimum _npi_minimum", binary, "Min"},
    {"_minimum_scalar _MinimumScalar _npi_minimum_scalar", bound, "Min", SAME},
    {"_hypot _hypot_scalar broadcast_hypot _npi_hypot", hypotenuse},
    {"_equal _equal_scalar broadcast_equal _npi_equal _npi_equal_scalar", compare, "Equal"},
    {"_not_equal _not_equal_scalar broadcast_not_equal _npi_not_equal _npi_not_equal_scalar",
     differ, "Equal"},
    {"_greater _greater_scalar broadcast_greater _npi_greater _npi_greater_scalar", compare,
     "Greater"},
    {"_greater_equal _greater_equal_scalar broadcast_greater_equal _npi_greater_equal "
     "_npi_greater_equal_scalar",
     compare, "GreaterOrEqual"},
    {"_lesser _lesser_scalar broadcast_lesser _npi_less _npi_less_scalar", compare, "Less"},
    {"_lesser_equal _lesser_equal_scalar broadcast_lesser_equal _npi_less_equal "
     "_npi_less_equal_scalar",
     compare, "LessOrEqual"},
    {"_logical_and _logical_and_scalar broadcast_logical_and _npi_logical_and", logical, "And"},
    {"_logical_or _logical_or_scalar broadcast_logical_or _npi_logical_or", logical, "Or"},
    {"_logical_xor _logical_xor_scalar broadcast_logical_xor _npi_logical_xor", logical, "Xor"},
    {"logical_not _npi_logical_not", logical_not},
    {"add_n ElementWiseSum", add_all, NULL, SAME},
    {"where _npi_where", choose},
    {0}};
