/* Dense layers, activations, normalisations and the heads that training left behind. */
#include "formats/mxnet/translation.h"

static hr_value *fully_connected(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int64_t width = hr_mx_required(t, "num_hidden");
    hr_value *weight = hr_mx_weight(t, 1, &(hr_shape){2, {width, HR_UNKNOWN}});
    hr_value *bias =
        hr_get_int(t->attrs, "no_bias", 0) ? NULL : hr_mx_weight(t, 2, &(hr_shape){1, {width}});
    if (hr_get_int(t->attrs, "flatten", 1) || x->tensor.shape.rank == 2)
        return hr_emit(e, "Gemm", HR_IN(hr_mx_flatten(e, x), weight, bias),
                       HR_ATTRS(hr_int("transB", 1)));
    return add_any(e, matmul(e, x, transpose(e, weight, "10")), bias);
}

static hr_value *activation(hr_mx_translation *t, hr_value *x) {
    static const char *const ops[] = {"Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Mish"};
    int kind =
        hr_get_choice(t->attrs, "act_type", "relu sigmoid tanh softrelu softsign mish log_sigmoid");
    if (kind < HR_COUNT_OF(ops)) return hr_emit_unary(t->e, ops[kind], x);
    return hr_emit_log_sigmoid(t->e, x);
}

static hr_value *leaky_relu(hr_mx_translation *t, hr_value *x) {
    enum { LEAKY, ELU, RRELU, PRELU, SELU, GELU, GELU_ERF, GELU_TANH };
    hr_emitter *e = t->e;
    int kind =
        hr_get_choice(t->attrs, "act_type", "leaky elu rrelu prelu selu gelu gelu_erf gelu_tanh");
    double slope = hr_get_real(t->attrs, "slope", 0.25);
    if (kind == RRELU)
        slope = (hr_get_real(t->attrs, "lower_bound", 0.125) +
                 hr_get_real(t->attrs, "upper_bound", 0.334)) /
                2;
    if (kind <= RRELU)
        return hr_emit(e, kind == ELU ? "Elu" : "LeakyRelu", HR_IN(x),
                       HR_ATTRS(hr_float("alpha", slope)));
    if (kind == SELU) return hr_emit_unary(e, "Selu", x);
    if (kind >= GELU)
        return hr_emit(e, "Gelu", HR_IN(x),
                       HR_ATTRS(hr_text("approximate", kind == GELU_TANH ? "tanh" : "none")));
    hr_value *slopes = hr_mx_input(t, 1);
    return hr_emit_binary(e, "PRelu", x,
                          slopes->tensor.shape.rank > 1 ? slopes : hr_mx_along(e, slopes, x, 1));
}

static hr_value *scale_and_shift(hr_emitter *e, hr_value *x, int64_t axis, hr_value *scale,
                                 hr_value *shift) {
    return add(e, multiply(e, x, hr_mx_along(e, cast_like(e, scale, x), x, axis)),
               hr_mx_along(e, cast_like(e, shift, x), x, axis));
}

static hr_value *batch_norm(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int64_t axis = hr_get_int(t->attrs, "axis", 1);
    double epsilon = hr_get_real(t->attrs, "eps", 1e-3);
    hr_shape channels = {
        1, {axis == 1 && x->tensor.shape.rank > 1 ? x->tensor.shape.dims[1] : HR_UNKNOWN}};
    hr_value *beta = hr_mx_weight(t, 2, &channels), *mean = hr_mx_weight(t, 3, &channels),
             *variance = hr_mx_weight(t, 4, &channels);
    hr_value *gamma = hr_get_int(t->attrs, "fix_gamma", 1)
                          ? expand(e, hr_emit_scalar_like(e, beta, 1), shape_of(e, beta))
                          : hr_mx_weight(t, 1, &channels);
    hr_value *y;
    if (axis == 1) {
        y = hr_emit(e, "BatchNormalization", HR_IN(x, gamma, beta, mean, variance),
                    HR_ATTRS(hr_float("epsilon", epsilon)));
    } else {
        hr_value *scale = divide(e, gamma, hr_emit_unary(e, "Sqrt", plus(e, variance, epsilon)));
        y = scale_and_shift(e, x, axis, scale, subtract(e, beta, multiply(e, mean, scale)));
    }
    return t->variant ? hr_emit_unary(e, t->variant, y) : y;
}

static hr_value *standardise(hr_emitter *e, hr_value *x, int64_t axis, double epsilon) {
    hr_value *centred = subtract(e, x, reduce(e, "ReduceMean", x, HR_INTS(e, axis), true));
    hr_value *variance =
        reduce(e, "ReduceMean", multiply(e, centred, centred), HR_INTS(e, axis), true);
    return divide(e, centred, hr_emit_unary(e, "Sqrt", plus(e, variance, epsilon)));
}

static hr_value *layer_norm(hr_mx_translation *t, hr_value *x) {
    int64_t axis = hr_get_int(t->attrs, "axis", -1);
    double epsilon = hr_get_real(t->attrs, "eps", 1e-5);
    hr_value *gamma = hr_mx_input(t, 1), *beta = hr_mx_input(t, 2);
    if (axis == -1 || (axis >= 0 && axis == x->tensor.shape.rank - 1))
        return hr_emit(t->e, "LayerNormalization", HR_IN(x, gamma, beta),
                       HR_ATTRS(hr_float("epsilon", epsilon)));
    return scale_and_shift(t->e, standardise(t->e, x, axis, epsilon), axis, gamma, beta);
}

static hr_value *instance_norm(hr_mx_translation *t, hr_value *x) {
    return hr_emit(t->e, "InstanceNormalization", HR_IN(x, hr_mx_input(t, 1), hr_mx_input(t, 2)),
                   HR_ATTRS(hr_float("epsilon", hr_get_real(t->attrs, "eps", 1e-3))));
}

/* MXNet 1 has a scale for each group, and MXNet 2 for each channel. */
static hr_value *group_norm(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    hr_value *gamma = hr_mx_input(t, 1);
    hr_value *y =
        standardise(e, reshape(e, x, HR_INTS(e, 0, hr_get_int(t->attrs, "num_groups", 1), -1)), 2,
                    hr_get_real(t->attrs, "eps", 1e-5));
    y = reshape(e, y, concat(e, 0, HR_IN(HR_INTS(e, 0), shape_of(e, gamma), HR_INTS(e, -1))));
    return reshape(e, scale_and_shift(e, y, 1, gamma, hr_mx_input(t, 2)), shape_of(e, x));
}

static hr_value *l2_normalization(hr_mx_translation *t, hr_value *x) {
    enum { INSTANCE, CHANNEL, SPATIAL };
    hr_emitter *e = t->e;
    int mode = hr_get_choice(t->attrs, "mode", "instance channel spatial");
    hr_value *axes = mode == CHANNEL ? HR_INTS(e, 1) : axes_from(e, x, mode == INSTANCE ? 1 : 2);
    hr_value *squares = hr_emit(e, "ReduceSum", HR_IN(multiply(e, x, x), axes),
                                HR_ATTRS(hr_int("noop_with_empty_axes", 1)));
    return divide(e, x,
                  hr_emit_unary(e, "Sqrt", plus(e, squares, hr_get_real(t->attrs, "eps", 1e-10))));
}

static hr_value *local_response(hr_mx_translation *t, hr_value *x) {
    return hr_emit(t->e, "LRN", HR_IN(x),
                   HR_ATTRS(hr_int("size", hr_mx_required(t, "nsize")),
                            hr_float("alpha", hr_get_real(t->attrs, "alpha", 1e-4)),
                            hr_float("beta", hr_get_real(t->attrs, "beta", 0.75)),
                            hr_float("bias", hr_get_real(t->attrs, "knorm", 2))));
}

static hr_value *softmax_along(hr_mx_translation *t, hr_value *x, int64_t axis) {
    return hr_emit(t->e, t->variant, HR_IN(x), HR_ATTRS(hr_int("axis", axis)));
}

static hr_value *softmax(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    int64_t axis = hr_get_int(t->attrs, "axis", -1);
    hr_dtype dtype = hr_mx_dtype(t, "dtype", HR_NO_DTYPE);
    x = times(e, dtype ? hr_emit_cast(e, x, dtype) : x,
              1 / hr_get_real(t->attrs, "temperature", 1));
    if (!hr_get_int(t->attrs, "use_length", 0)) return softmax_along(t, x, axis);
    hr_value *lengths = unsqueeze(e, hr_emit_cast(e, hr_mx_input(t, 1), HR_I64), axis);
    hr_value *is_inside = hr_emit_binary(
        e, "Less", hr_mx_along(e, range(e, 0, size_of(e, x, axis)), x, axis), lengths);
    hr_value *y =
        softmax_along(t, where(e, is_inside, x, hr_emit_scalar_like(e, x, -INFINITY)), axis);
    return where(e, is_inside, y, hr_emit_scalar_like(e, x, 0));
}

static hr_value *softmin(hr_mx_translation *t, hr_value *x) {
    return softmax(t, hr_emit_unary(t->e, "Neg", x));
}

static hr_value *softmax_activation(hr_mx_translation *t, hr_value *x) {
    return softmax_along(t, x, hr_get_choice(t->attrs, "mode", "instance channel") ? 1 : -1);
}

static hr_value *softmax_output(hr_mx_translation *t, hr_value *x) {
    if (hr_get_int(t->attrs, "multi_output", 0) || x->tensor.shape.rank == 2)
        return softmax_along(t, x, 1);
    if (hr_get_int(t->attrs, "preserve_shape", 0)) return softmax_along(t, x, -1);
    /* A vector is one row. */
    hr_emitter *e = t->e;
    hr_value *rows = slice(e, concat(e, 0, HR_IN(dims_of(e, x, 0, -1), HR_INTS(e, 1))), 0, 0, 1);
    hr_value *matrix = x->tensor.shape.rank > 2 ? hr_mx_flatten(e, x)
                                                : reshape_to(e, x, HR_IN(rows, HR_INTS(e, -1)));
    return reshape(e, softmax_along(t, matrix, 1), shape_of(e, x));
}

static hr_value *dropout(hr_mx_translation *t, hr_value *x) {
    if (hr_get_choice(t->attrs, "mode", "training always") && hr_get_real(t->attrs, "p", 0.5) > 0)
        return HR_REFUSE(t->e, HR_UNSUPPORTED,
                         "mode is always, which is random in inference too; expected training");
    bool drops_elements = !hr_get_ints(t->attrs, "axes").count;
    return hr_emit_idle_dropout(t->e, x, drops_elements ? hr_get_real(t->attrs, "p", 0.5) : 0);
}

/* Contracts the last axis of one with the first of the other; a transposed operand gives its other
 * end. */
static hr_value *dot(hr_mx_translation *t, hr_value *a) {
    hr_emitter *e = t->e;
    hr_value *b = hr_mx_input(t, 1);
    bool turns_a = hr_get_int(t->attrs, "transpose_a", 0),
         turns_b = hr_get_int(t->attrs, "transpose_b", 0);
    hr_value *rows = turns_a ? dims_after(e, a, 0) : dims_of(e, a, 0, -1),
             *columns = turns_b ? dims_of(e, b, 0, -1) : dims_after(e, b, 0);
    a = hr_emit(e, "Flatten", HR_IN(a), HR_ATTRS(hr_int("axis", turns_a ? 1 : -1)));
    b = hr_emit(e, "Flatten", HR_IN(b), HR_ATTRS(hr_int("axis", turns_b ? -1 : 1)));
    hr_value *y = hr_emit(e, "Gemm", HR_IN(a, b),
                          HR_ATTRS(hr_int("transA", turns_a), hr_int("transB", turns_b)));
    return hr_mx_at_least_vector(t, reshape_to(e, y, HR_IN(rows, columns)));
}

static hr_value *batch_dot(hr_mx_translation *t, hr_value *a) {
    hr_emitter *e = t->e;
    int64_t row_axis = hr_get_int(t->attrs, "axis", -2);
    if (row_axis != -2 && (row_axis < 0 || row_axis != a->tensor.shape.rank - 2))
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "axis is %" PRId64 "; expected -2", row_axis);
    hr_value *y = matmul(
        e, arrange_matrices(e, a, false, hr_get_int(t->attrs, "transpose_a", 0)),
        arrange_matrices(e, hr_mx_input(t, 1), false, hr_get_int(t->attrs, "transpose_b", 0)));
    return times(e, y, hr_get_real(t->attrs, "alpha", 1));
}

enum { NORM = HR_MX_WEIGHTED | HR_MX_KEEPS_ALL };

const hr_mx_rule hr_mx_layer_rules[] = {
    {"FullyConnected _npx_fully_connected", fully_connected, NULL, HR_MX_WEIGHTED},
    {"Activation _npx_activation", activation, NULL, HR_MX_KEEPS_BOTH},
    {"LeakyReLU _npx_leaky_relu", leaky_relu, NULL, NORM},
    {"BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm _npx_batch_norm", batch_norm,
     NULL, NORM},
    {"_contrib_BatchNormWithReLU", batch_norm, "Relu", NORM},
    {"LayerNorm _npx_layer_norm", layer_norm, NULL, NORM},
    {"InstanceNorm _npx_instance_norm", instance_norm, NULL, NORM},
    {"GroupNorm _npx_group_norm", group_norm, NULL, NORM},
    {"L2Normalization", l2_normalization, NULL, HR_MX_KEEPS_BOTH},
    {"LRN", local_response, NULL, HR_MX_IMAGE | HR_MX_KEEPS_BOTH},
    {"softmax _npx_softmax", softmax, "Softmax"},
    {"log_softmax _npx_log_softmax", softmax, "LogSoftmax"},
    {"softmin", softmin, "Softmax"},
    {"SoftmaxActivation", softmax_activation, "Softmax"},
    {"SoftmaxOutput Softmax", softmax_output, "Softmax", HR_MX_LOSS},
    {"Dropout _npx_dropout", dropout, NULL, HR_MX_KEEPS_BOTH},
    {"dot", dot},
    {"batch_dot _npx_batch_dot _linalg_gemm2 _npi_matmul", batch_dot},
    {0}};
