/* The experimental operators that ONNX dropped with opset 10. Models that were converted from Core
 * ML, Keras or Caffe before then have them. */
#include "formats/compose.h"
#include "formats/onnx/translate.h"

static void scale(onnx_call *call) {
    call->out[0] = times(call->e, call->in[0], float_attr(call, "scale", 1));
}

static void scale_and_shift(onnx_call *call) {
    call->out[0] =
        affine(call->e, call->in[0], float_attr(call, "alpha", 1), float_attr(call, "beta", 0));
}

/* alpha * f(beta * x) */
static void scaled_function(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *x = times(e, call->in[0], float_attr(call, "beta", 1));
    call->out[0] = times(e, hr_emit_unary(e, call->rule->inner, x), float_attr(call, "alpha", 1));
}

/* One scale, and a bias for each channel. */
static void image_scaler(onnx_call *call) {
    hr_emitter *e = call->e;
    const double *biases;
    int count = hr_attr_floats(&call->own, "bias", &biases);
    scale(call);
    if (!count) return;
    hr_value *bias = cast_like(e, vector_of(e, HR_F32, biases, count), call->in[0]);
    call->out[0] = add(e, call->out[0], reshape(e, bias, HR_INTS(e, count, 1, 1)));
}

/* The border is (left, top, right, bottom). A `scale` is the height and width that are kept. */
static void crop(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *x = call->in[0], *border = hr_onnx_ints_attr(call, "border");
    hr_value *starts = gather(e, border, 0, HR_INTS(e, 1, 0));
    hr_value *ends = has_attr(call, "scale")
                         ? add(e, starts, hr_onnx_ints_attr(call, "scale"))
                         : subtract(e, dims_of(e, x, 2, 4), gather(e, border, 0, HR_INTS(e, 3, 2)));
    call->out[0] = hr_emit(e, "Slice", HR_IN(x, starts, ends, HR_INTS(e, 2, 3)), HR_NO_ATTRS);
}

static void dynamic_slice(onnx_call *call) {
    hr_onnx_forward(call, "Slice", (hr_values){call->in, call->in_count}, HR_NO_ATTRS);
}

const onnx_rule hr_onnx_withdrawn_rules[] = {
    {"Affine", "x", "alpha:f beta:f", scale_and_shift},
    {"Crop", "x", "border:I! scale:I", crop},
    {"DynamicSlice", "xxx?", "", dynamic_slice},
    {"ImageScaler", "x", "bias:F scale:f", image_scaler},
    {"ParametricSoftplus", "x", "alpha:f! beta:f!", scaled_function, .inner = "Softplus"},
    {"Scale", "x", "scale:f", scale},
    {"ScaledTanh", "x", "alpha:f! beta:f!", scaled_function, .inner = "Tanh"},
    {0}};
