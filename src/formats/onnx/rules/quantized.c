/* Quantized operators of both domains. Most are DequantizeLinear, the operator on floats, and
 * QuantizeLinear. */
#include "formats/compose.h"
#include "formats/onnx/translate.h"

/* `parts` are the integers, their scale and their zero point. */
static hr_value *dequantize(hr_emitter *e, hr_value *const *parts, int64_t axis) {
    return hr_emit(e, "DequantizeLinear", HR_IN(parts[0], widen(e, parts[1]), parts[2]),
                   HR_ATTRS(hr_int("axis", axis)));
}

/* `parts` are the scale and the zero point. Without the latter the type is that of `like`. */
static void give_quantized(onnx_call *call, hr_value *y, hr_value *const *parts, hr_value *like) {
    hr_emitter *e = call->e;
    hr_value *zero = parts[1] ? parts[1] : hr_emit_scalar_like(e, like, 0);
    call->out[0] = hr_emit(e, "QuantizeLinear", HR_IN(y, widen(e, parts[0]), zero), HR_NO_ATTRS);
}

/* Moves the channels from the last axis to the second, or back. */
static hr_value *reorder_channels(onnx_call *call, hr_value *x, bool to_front) {
    static const char *const orders[][2] = {{"021", "021"}, {"0231", "0312"}, {"02341", "04123"}};
    if (call->e->status != HR_OK) return x;
    int rank = x->tensor.shape.rank < 0 ? 4 : x->tensor.shape.rank;
    if (rank < 3 || rank > 5)
        return ONNX_REFUSE(call, HR_INVALID, "the input has rank %d; expected 3 to 5", rank);
    return transpose(call->e, x, orders[rank - 3][to_front]);
}

static hr_value *move_channels(onnx_call *call, hr_value *x, bool to_front) {
    return int_attr(call, "channels_last", 0) ? reorder_channels(call, x, to_front) : x;
}

static hr_value *unit_scale(hr_emitter *e, hr_value *zero) {
    return filled(e, HR_F32, 1, shape_of(e, zero));
}

/* The integers less their zero point, as floats. */
static hr_value *centre(hr_emitter *e, hr_value *const *parts, int64_t axis) {
    return dequantize(e, (hr_value *[]){parts[0], unit_scale(e, parts[2]), parts[2]}, axis);
}

/* Sums of integers are exact in f32 up to 2^24, so scaling only afterwards rounds as an integer
 * kernel does. Scaling first would tip a few ties, and later layers would spread those. */
static void conv(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value **in = call->in, *x = move_channels(call, centre(e, in, 1), true);
    hr_value *bias = in[8] ? hr_emit_cast(e, in[8], HR_F32) : NULL;
    hr_value *sums =
        hr_onnx_forward_one(call, "Conv", HR_IN(x, centre(e, in + 3, 0), bias), HR_NO_ATTRS);
    hr_value *factors = divide(e, multiply(e, widen(e, in[1]), widen(e, in[4])), widen(e, in[6]));
    hr_value *spatial_rank = subtract(e, shape_of(e, shape_of(e, in[3])), HR_INTS(e, 2));
    hr_value *per_channel =
        concat(e, 0, HR_IN(HR_INTS(e, -1), expand(e, HR_INTS(e, 1), spatial_rank)));
    hr_value *y = multiply(e, sums, reshape(e, factors, per_channel));

    call->out[0] =
        hr_emit(e, "QuantizeLinear",
                HR_IN(move_channels(call, y, false), unit_scale(e, in[7]), in[7]), HR_NO_ATTRS);
}

static void binary(onnx_call *call) {
    hr_value **in = call->in, *a = dequantize(call->e, in, -2),
             *b = dequantize(call->e, in + 3, -1);
    give_quantized(call, hr_emit_binary(call->e, call->rule->inner, a, b), in + 6, in[0]);
}

static void unary(onnx_call *call) {
    hr_value *x = move_channels(call, dequantize(call->e, call->in, 1), true);
    hr_value *y = hr_onnx_forward_one(call, call->rule->inner, HR_IN(x), HR_NO_ATTRS);
    give_quantized(call, move_channels(call, y, false), call->in + 3, call->in[0]);
}

static void softmax(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *x = dequantize(e, call->in, 1);
    int64_t axis = int_attr(call, "axis", -1);
    hr_value *y = int_attr(call, "opset", 0) < 13
                      ? hr_onnx_over_trailing_axes(e, "Softmax", x, axis)
                      : hr_emit(e, "Softmax", HR_IN(x), HR_ATTRS(hr_int("axis", axis)));
    give_quantized(call, y, call->in + 3, call->in[0]);
}

static void concatenate(onnx_call *call) {
    int count = (call->in_count - 2) / 3;
    hr_value **parts = hr_onnx_values(call, count);
    for (int i = 0; i < call->in_count; i++)
        if (!call->in[i] || call->in_count != 2 + 3 * count) {
            ONNX_REFUSE(call, HR_INVALID, "expected a scale and a zero point with each tensor");
            return;
        }
    if (!parts) return;
    for (int i = 0; i < count; i++) parts[i] = dequantize(call->e, &call->in[2 + 3 * i], 1);
    give_quantized(call, concat(call->e, int_attr(call, "axis", 0), (hr_values){parts, count}),
                   call->in, call->in[2]);
}

static void choose(onnx_call *call) {
    hr_value **in = call->in, *a = dequantize(call->e, in + 1, 1),
             *b = dequantize(call->e, in + 4, 1);
    give_quantized(call, where(call->e, in[0], a, b), in + 7, in[1]);
}

static void gemm(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value **in = call->in, *a = dequantize(e, in, 0),
             *b = dequantize(e, in + 3, int_attr(call, "transB", 0) ? 0 : 1);
    hr_value *bias =
        in[6] ? multiply(e, hr_emit_cast(e, in[6], HR_F32), multiply(e, in[1], in[4])) : NULL;
    double alpha = float_attr(call, "alpha", 1);
    call->out[0] = hr_emit(e, "Gemm", HR_IN(a, b, bias),
                           HR_ATTRS(hr_float("alpha", alpha), hr_float("beta", alpha),
                                    hr_int("transA", int_attr(call, "transA", 0)),
                                    hr_int("transB", int_attr(call, "transB", 0))));
    if (in[7]) give_quantized(call, call->out[0], in + 7, in[0]);
}

static void dynamic_matmul(onnx_call *call) {
    enum { A, B, B_SCALE, B_ZERO, BIAS };
    hr_value **in = call->in, *a[3];
    hr_emit_many(call->e, "DynamicQuantizeLinear", HR_IN(in[A]), HR_NO_ATTRS, a, 3);
    call->out[0] = add_any(
        call->e,
        scaled_integer_product(call->e, HR_IN(a[0], in[B], a[2], in[B_ZERO]), a[1], in[B_SCALE]),
        in[BIAS]);
}

static void matmul_to_float(onnx_call *call) {
    enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS };
    hr_value **in = call->in;
    hr_value *y = scaled_integer_product(call->e, HR_IN(in[A], in[B], in[A_ZERO], in[B_ZERO]),
                                         in[A_SCALE], in[B_SCALE]);
    call->out[0] = add_any(call->e, y, in[BIAS]);
}

/* The weights become floats, and the activations stay so: ONNX Runtime quantizes those too. */
static void dynamic_lstm(onnx_call *call) {
    enum { WEIGHTS = 1, RECURRENT, FIRST_SCALE = 8 };
    hr_emitter *e = call->e;
    hr_value **in = call->in;
    for (int i = WEIGHTS; i <= RECURRENT; i++) {
        hr_value **grid = &in[FIRST_SCALE + 2 * (i - WEIGHTS)];
        /* From [directions] or [directions, gates], to go with [directions, gates, width]. */
        hr_value *shape = concat(e, 0, HR_IN(dim_of(e, in[i], 0), HR_INTS(e, -1, 1)));
        hr_value *levels = hr_emit_cast(e, transpose(e, in[i], "021"), HR_F32);
        hr_value *zeros = reshape(e, hr_emit_cast(e, grid[1], HR_F32), shape);
        in[i] = multiply(e, subtract(e, levels, zeros), reshape(e, grid[0], shape));
    }
    hr_onnx_forward(call, "LSTM", (hr_values){in, FIRST_SCALE}, HR_NO_ATTRS);
}

static void last_channel_max_pool(onnx_call *call) {
    hr_value *x = reorder_channels(call, call->in[0], true);
    call->out[0] =
        reorder_channels(call, hr_onnx_forward_one(call, "MaxPool", HR_IN(x), HR_NO_ATTRS), false);
}

static void as_standard(onnx_call *call) {
    hr_onnx_forward(call, call->op, (hr_values){call->in, call->in_count}, HR_NO_ATTRS);
}

const onnx_rule hr_onnx_quantized_rules[] = {
    {"QLinearConv", "xxxxxxxx?", "...", conv},
    {"QLinearMatMul", "xxxxxxxx", "", binary, .inner = "MatMul"},
    {0}};

const onnx_rule hr_onnx_ms_quantized_rules[] = {
    {"DequantizeLinear", "xx?", "...", as_standard},
    {"DynamicQuantizeLSTM", "xxx?????xxxx", "...", dynamic_lstm},
    {"DynamicQuantizeMatMul", "xxx??", "", dynamic_matmul},
    {"MatMulIntegerToFloat", "xxxx???", "", matmul_to_float},
    {"NhwcMaxPool", "x", "...", last_channel_max_pool},
    {"QGemm", "xxxxxx???", "alpha:f transA:i transB:i", gemm},
    {"QLinearAdd", "xx?xx?x?", "", binary, .inner = "Add"},
    {"QLinearAveragePool", "xx?x?", "channels_last:i ...", unary, .inner = "AveragePool"},
    {"QLinearConcat", "xxxxx*", "axis:i!", concatenate},
    {"QLinearConv", "xxxxxxxx?", "channels_last:i ...", conv},
    {"QLinearGlobalAveragePool", "xxxxx", "channels_last:i", unary, .inner = "GlobalAveragePool"},
    {"QLinearLeakyRelu", "xx?x?", "...", unary, .inner = "LeakyRelu"},
    {"QLinearMul", "xx?xx?x?", "", binary, .inner = "Mul"},
    {"QLinearSigmoid", "xx?x?", "", unary, .inner = "Sigmoid"},
    {"QLinearSoftmax", "xx?x?", "axis:i opset:i!", softmax},
    {"QLinearWhere", "xxxxxxxxx", "", choose},
    {"QuantizeLinear", "xx?", "...", as_standard},
    {0}};
