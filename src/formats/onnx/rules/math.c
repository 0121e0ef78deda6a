/* Reductions, normalisations, losses and activations that are compositions. */
#include "formats/onnx/rules/phase.h"
#include "formats/onnx/translate.h"
#include "formats/recipes.h"

static hr_value *square(hr_emitter *e, hr_value *x) {
    return multiply(e, x, x);
}

static hr_value *as_real(hr_emitter *e, hr_value *x) {
    return hr_dtype_is_integer(x->tensor.dtype) ? hr_emit_cast(e, x, HR_F64) : widen(e, x);
}

static hr_value *reduce_as_asked(onnx_call *call, const char *op, hr_value *x) {
    hr_value *axes = has_attr(call, "axes") ? hr_onnx_ints_attr(call, "axes") : call->in[1];
    return hr_onnx_forward_one(call, op, HR_IN(x, axes), HR_NO_ATTRS);
}

/* Sets the result, in the type of the first input. */
static void give(onnx_call *call, hr_value *result) {
    call->out[0] = cast_like(call->e, result, call->in[0]);
}

static void reduce_l1(onnx_call *call) {
    call->out[0] = reduce_as_asked(call, "ReduceSum", hr_emit_unary(call->e, "Abs", call->in[0]));
}

static void reduce_sum_square(onnx_call *call) {
    give(call, reduce_as_asked(call, "ReduceSum", square(call->e, widen(call->e, call->in[0]))));
}

static void reduce_l2(onnx_call *call) {
    hr_emitter *e = call->e;
    give(call,
         hr_emit_unary(e, "Sqrt",
                       reduce_as_asked(call, "ReduceSum", square(e, as_real(e, call->in[0])))));
}

static void reduce_log_sum(onnx_call *call) {
    give(call, hr_emit_unary(call->e, "Log",
                             reduce_as_asked(call, "ReduceSum", as_real(call->e, call->in[0]))));
}

static void reduce_log_sum_exp(onnx_call *call) {
    give(call, reduce_as_asked(call, "ReduceLogSumExp", as_real(call->e, call->in[0])));
}

static void mean(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *sum = hr_emit(e, "Sum", (hr_values){call->in, call->in_count}, HR_NO_ATTRS);
    call->out[0] = divide(e, sum, hr_emit_scalar_like(e, sum, call->in_count));
}

static hr_value *norm(onnx_call *call, hr_value *x, hr_value *axes) {
    hr_emitter *e = call->e;
    double p = call->rule->before_opset ? float_attr(call, "p", 2) : (double)int_attr(call, "p", 2);
    if (!(p > 0)) return ONNX_REFUSE(call, HR_INVALID, "p is %g; expected a positive number", p);
    if (p == 2) return hr_emit_unary(e, "Sqrt", reduce(e, "ReduceSum", square(e, x), axes, true));
    x = hr_emit_unary(e, "Abs", x);
    if (p == 1) return reduce(e, "ReduceSum", x, axes, true);
    hr_value *sum = reduce(e, "ReduceSum",
                           hr_emit_binary(e, "Pow", x, hr_emit_scalar_like(e, x, p)), axes, true);
    return hr_emit_binary(e, "Pow", sum, hr_emit_scalar_like(e, x, 1 / p));
}

static void global_lp_pool(onnx_call *call) {
    hr_value *x = widen(call->e, call->in[0]);
    give(call, norm(call, x, axes_from(call->e, x, 2)));
}

static void lp_normalization(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *x = widen(e, call->in[0]),
             *length = norm(call, x, HR_INTS(e, int_attr(call, "axis", -1)));
    hr_value *is_zero = hr_emit_binary(e, "Equal", length, hr_emit_scalar_like(e, x, 0));
    give(call, divide(e, x, where(e, is_zero, hr_emit_scalar_like(e, x, 1), length)));
}

static void mean_variance_normalization(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *x = widen(e, call->in[0]);
    hr_value *axes = has_attr(call, "axes") ? hr_onnx_ints_attr(call, "axes") : HR_INTS(e, 0, 2, 3);
    hr_value *centred = subtract(e, x, reduce(e, "ReduceMean", x, axes, true));
    hr_value *deviation =
        hr_emit_unary(e, "Sqrt", reduce(e, "ReduceMean", square(e, centred), axes, true));
    give(call, divide(e, centred, plus(e, deviation, float_attr(call, "epsilon", 1e-9))));
}

hr_value *hr_onnx_rms_normalize(hr_emitter *e, hr_value *x, hr_value *scale, int64_t axis,
                                double epsilon) {
    if (x->tensor.dtype != HR_F64) x = hr_emit_cast(e, x, HR_F32);
    hr_value *power = reduce(e, "ReduceMean", square(e, x), axes_from(e, x, axis), true);
    return multiply(
        e, cast_like(e, divide(e, x, hr_emit_unary(e, "Sqrt", plus(e, power, epsilon))), scale),
        scale);
}

static void rms_normalization(onnx_call *call) {
    call->out[0] =
        hr_onnx_rms_normalize(call->e, call->in[0], call->in[1], int_attr(call, "axis", -1),
                              float_attr(call, "epsilon", 1e-5));
}

/* ONNX Runtime's has a second output: one over the root mean square. */
static void simplified_normalization(onnx_call *call) {
    hr_emitter *e = call->e;
    rms_normalization(call);
    if (call->out_count < 2) return;
    hr_value *x = hr_emit_cast(e, call->in[0], HR_F32);
    hr_value *power =
        reduce(e, "ReduceMean", square(e, x), axes_from(e, x, int_attr(call, "axis", -1)), true);
    call->out[1] =
        hr_emit_unary(e, "Reciprocal",
                      hr_emit_unary(e, "Sqrt", plus(e, power, float_attr(call, "epsilon", 1e-5))));
}

/* `scores` are logarithms of probabilities, [N, classes, ...]. */
static void likelihood_loss(onnx_call *call, hr_value *scores) {
    enum { MEAN, SUM, NONE };
    hr_emitter *e = call->e;
    int reduction = hr_onnx_choice_attr(call, "reduction", "mean sum none");
    hr_value *labels = hr_emit_cast(e, call->in[1], HR_I64), *is_ignored = NULL, *weights = NULL;
    if (has_attr(call, "ignore_index")) {
        is_ignored =
            hr_emit_binary(e, "Equal", labels, hr_emit_int(e, int_attr(call, "ignore_index", 0)));
        labels = where(e, is_ignored, hr_emit_int(e, 0), labels);
    }
    hr_value *picked = hr_emit(e, "GatherElements", HR_IN(scores, unsqueeze(e, labels, 1)),
                               HR_ATTRS(hr_int("axis", 1)));
    hr_value *loss = hr_emit_unary(e, "Neg", squeeze(e, picked, 1));
    if (call->in[2]) {
        weights = gather(e, cast_like(e, call->in[2], scores), 0, labels);
        loss = multiply(e, loss, weights);
    }
    if (is_ignored) {
        hr_value *zero = hr_emit_scalar_like(e, scores, 0);
        loss = where(e, is_ignored, zero, loss);
        weights = where(e, is_ignored, zero, weights ? weights : hr_emit_scalar_like(e, scores, 1));
    }
    if (reduction != NONE)
        loss = reduce(e, reduction == MEAN && !weights ? "ReduceMean" : "ReduceSum", loss, NULL,
                      false);
    give(call, reduction == MEAN && weights
                   ? divide(e, loss, reduce(e, "ReduceSum", weights, NULL, false))
                   : loss);
}

static void negative_log_likelihood(onnx_call *call) {
    likelihood_loss(call, widen(call->e, call->in[0]));
}

static void softmax_cross_entropy(onnx_call *call) {
    hr_value *scores = hr_emit(call->e, "LogSoftmax", HR_IN(widen(call->e, call->in[0])),
                               HR_ATTRS(hr_int("axis", 1)));
    likelihood_loss(call, scores);
    if (call->out_count > 1) call->out[1] = cast_like(call->e, scores, call->in[0]);
}

static void gated(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *gate =
        hr_onnx_forward_one(call, call->rule->inner, HR_IN(widen(e, call->in[0])), HR_NO_ATTRS);
    give(call, multiply(e, gate, widen(e, call->in[1])));
}

static void log_one_plus(onnx_call *call) {
    call->out[0] = hr_emit_log1p(call->e, call->in[0]);
}

static void exp_minus_one(onnx_call *call) {
    call->out[0] = hr_emit_expm1(call->e, call->in[0]);
}

/* Every group's product is made and the chosen ones picked, since picking the weights first would
 * copy a matrix per row. */
static void grouped_matmul(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *weights =
        int_attr(call, "transB", 0) ? transpose(e, call->in[1], "021") : call->in[1];
    hr_value *products =
        add_any(e, transpose(e, matmul(e, call->in[0], weights), "102"), call->in[3]);
    hr_value *groups = unsqueeze(e, hr_emit_cast(e, call->in[2], HR_I64), 2);
    call->out[0] =
        hr_emit(e, "GatherND", HR_IN(products, groups), HR_ATTRS(hr_int("batch_dims", 1)));
}

/* Since opset 29, A may have any rank. */
static void gemm(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *a = call->in[0], *c = call->in[2];
    if (call->scope->opsets.standard < 29 || a->tensor.shape.rank == 2) {
        call->out[0] = hr_emit(e, "Gemm", HR_IN(a, call->in[1], c), call->own.attrs);
        return;
    }
    a = arrange_matrices(e, a, false, int_attr(call, "transA", 0));
    hr_value *b = transpose(e, call->in[1], int_attr(call, "transB", 0) ? "10" : "01");
    double beta = float_attr(call, "beta", 1);
    hr_value *y = times(e, matmul(e, a, b), float_attr(call, "alpha", 1));
    call->out[0] = c && beta != 0 ? add(e, y, times(e, c, beta)) : y;
}

static void causal_conv(onnx_call *call) {
    static const int64_t one_after[] = {0, 1};
    hr_emitter *e = call->e;
    hr_value *x = call->in[0], *weights = call->in[1], *past = call->in[3];
    int64_t dilation = hr_onnx_count_attr(call, "dilation", 1);
    bool is_gated = hr_onnx_choice_attr(call, "activation", "none silu swish");
    const hr_shape *shape = &weights->tensor.shape;
    if (shape->rank != 3 || shape->dims[0] < 0) {
        ONNX_REFUSE(call, HR_UNSUPPORTED, "the weights are %s; expected a known number of channels",
                    hr_shape_show(shape).text);
        return;
    }
    if (!past) {
        hr_value *history = times(e, plus(e, dim_of(e, weights, 2), -1), (double)dilation);
        past = expand(e, hr_emit_scalar_like(e, x, 0),
                      concat(e, 0, HR_IN(dims_of(e, x, 0, 2), history)));
    }
    hr_value *padded = concat(e, 2, HR_IN(past, x));
    /* One more position is made and dropped, so that there is a window even with no input. */
    hr_value *y =
        hr_emit(e, "Conv", HR_IN(padded, weights, call->in[2]),
                HR_ATTRS(hr_int("group", shape->dims[0]), hr_ints("dilations", &dilation, 1),
                         hr_ints("pads", one_after, 2)));
    y = slice(e, y, 2, 0, -1);
    call->out[0] = is_gated ? hr_emit_unary(e, "Swish", y) : y;
    call->out[1] = slice_between(e, padded, 2, dim_of(e, x, 2), dim_of(e, padded, 2));
}

const onnx_rule hr_onnx_math_rules[] = {
    {"CausalConvWithState", "xx??", "activation:s dilation:i", causal_conv},
    {"Expm1", "x", "", exp_minus_one},
    {"GeGLU", "xx", "...", gated, .inner = "Gelu"},
    {"Gemm", "xx?", "alpha:f beta:f transA:i transB:i", gemm},
    {"GlobalLpPool", "x", "p:f", global_lp_pool, 2},
    {"GlobalLpPool", "x", "p:i", global_lp_pool},
    {"GroupedMatMul", "xxx?", "transB:i", grouped_matmul},
    {"Log1p", "x", "", log_one_plus},
    {"LpNormalization", "x", "axis:i p:i", lp_normalization},
    {"Mean", "x*", "", mean},
    {"MeanVarianceNormalization", "x", "axes:I epsilon:f", mean_variance_normalization},
    {"NegativeLogLikelihoodLoss", "xx?", "ignore_index:i reduction:s", negative_log_likelihood},
    {"RMSNormalization", "xx", "axis:i epsilon:f stash_type:i", rms_normalization},
    {"ReduceL1", "x?", "axes:I ...", reduce_l1},
    {"ReduceL2", "x?", "axes:I ...", reduce_l2},
    {"ReduceLogSum", "x?", "axes:I ...", reduce_log_sum},
    {"ReduceLogSumExp", "x?", "axes:I ...", reduce_log_sum_exp},
    {"ReduceSumSquare", "x?", "axes:I ...", reduce_sum_square},
    /* ONNX Runtime writes this one into the default domain. */
    {"SimplifiedLayerNormalization", "xx", "axis:i epsilon:f stash_type:i",
     simplified_normalization},
    {"SoftmaxCrossEntropyLoss", "xx?", "ignore_index:i reduction:s", softmax_cross_entropy},
    {"SwiGLU", "xx", "...", gated, .inner = "Swish"},
    {"Where", "xxx", "", hr_onnx_where},
    {0}};
