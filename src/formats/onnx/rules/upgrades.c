/* The spellings of older opsets, in terms of the newest. */
#include "formats/onnx/translate.h"
#include "formats/recipes.h"

static hr_values all_inputs(const onnx_call *call) {
    return (hr_values){call->in, call->in_count};
}

/* The declared attributes no longer mean anything. */
static void drop_attributes(onnx_call *call) {
    hr_onnx_forward(call, call->op, all_inputs(call), HR_NO_ATTRS);
}

/* The declared lists of integers have become further inputs, in the order of their declaration. */
static void lists_to_inputs(onnx_call *call) {
    enum { MOST = 4 };
    hr_value *inputs[MOST] = {call->in[0]};
    char name[16];
    const char *declared = call->rule->attributes;
    for (int i = 1; i < MOST && strchr(declared, ':'); i++, declared = strchr(declared, ' ') + 1) {
        size_t length = strcspn(declared, ":");
        memcpy(name, declared, length);
        name[length] = '\0';
        if (has_attr(call, name)) inputs[i] = hr_onnx_ints_attr(call, name);
    }
    hr_onnx_forward(call, call->op, (hr_values){inputs, MOST}, HR_NO_ATTRS);
}

static void split(onnx_call *call) {
    const int64_t *sizes;
    hr_value *parts =
        hr_attr_ints(&call->own, "split", &sizes) ? hr_onnx_ints_attr(call, "split") : call->in[1];
    if (parts)
        hr_onnx_forward(call, "Split", HR_IN(call->in[0], hr_emit_cast(call->e, parts, HR_I64)),
                        HR_NO_ATTRS);
    else
        hr_onnx_forward(call, "Split", HR_IN(call->in[0]),
                        HR_ATTRS(hr_int("num_outputs", call->out_count)));
}

static void broadcast_at_axis(onnx_call *call) {
    hr_value *a = call->in[0], *b = call->in[1];
    if (int_attr(call, "broadcast", 0) && has_attr(call, "axis"))
        b = align_at(call->e, b, a, int_attr(call, "axis", 0));
    call->out[0] = hr_emit_binary(call->e, call->op, a, b);
}

/* A vector of slopes was one per channel. */
static void prelu(onnx_call *call) {
    hr_value *x = call->in[0], *slope = call->in[1];
    if (slope->tensor.shape.rank == 1) slope = align_at(call->e, slope, x, 1);
    call->out[0] = hr_emit_binary(call->e, "PRelu", x, slope);
}

hr_value *hr_onnx_over_trailing_axes(hr_emitter *e, const char *op, hr_value *x, int64_t axis) {
    const hr_shape *shape = &x->tensor.shape;
    if (axis < 0 && shape->rank >= 0 && axis >= -shape->rank) axis += shape->rank;
    if (axis == -1 || (axis >= 0 && axis < shape->rank &&
                       hr_shape_product(shape, (int)axis + 1, shape->rank) == 1))
        return hr_emit(e, op, HR_IN(x), HR_ATTRS(hr_int("axis", axis)));
    hr_value *rows = hr_emit(e, "Flatten", HR_IN(x), HR_ATTRS(hr_int("axis", axis)));
    return reshape_to(e, hr_emit_unary(e, op, rows), HR_IN(shape_of(e, x)));
}

static void over_trailing_axes(onnx_call *call) {
    call->out[0] =
        hr_onnx_over_trailing_axes(call->e, call->op, call->in[0], int_attr(call, "axis", 1));
}

static hr_value *bound(onnx_call *call, const char *name) {
    return has_attr(call, name)
               ? hr_emit_scalar_like(call->e, call->in[0], float_attr(call, name, 0))
               : NULL;
}

static void clip(onnx_call *call) {
    hr_value *low = bound(call, "min"), *high = bound(call, "max");
    call->out[0] = hr_emit(call->e, "Clip", HR_IN(call->in[0], low, high), HR_NO_ATTRS);
}

static void pad(onnx_call *call) {
    hr_value *pads = hr_onnx_ints_attr(call, has_attr(call, "paddings") ? "paddings" : "pads");
    hr_onnx_forward(call, "Pad", HR_IN(call->in[0], pads, bound(call, "value")), HR_NO_ATTRS);
}

static void top_k(onnx_call *call) {
    hr_onnx_forward(call, "TopK", HR_IN(call->in[0], HR_INTS(call->e, int_attr(call, "k", 0))),
                    HR_NO_ATTRS);
}

static void concat_channels(onnx_call *call) {
    call->out[0] = concat(call->e, int_attr(call, "axis", 1), all_inputs(call));
}

static void cast_by_name(onnx_call *call) {
    int index = hr_onnx_choice_attr(
        call, "to", "FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 BOOL FLOAT16 DOUBLE UINT32 UINT64");
    static const hr_dtype dtypes[] = {HR_F32, HR_U8,   HR_I8,  HR_U16, HR_I16, HR_I32,
                                      HR_I64, HR_BOOL, HR_F16, HR_F64, HR_U32, HR_U64};
    call->out[0] = hr_emit_cast(call->e, call->in[0], dtypes[index]);
}

static void tile_one_axis(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *x = call->in[0], *axis = hr_emit_cast(e, call->in[2], HR_I64);
    hr_value *is_chosen = hr_emit_binary(e, "Equal", axes_from(e, x, 0), axis);
    call->out[0] = hr_emit_binary(
        e, "Tile", x, where(e, is_chosen, hr_emit_cast(e, call->in[1], HR_I64), hr_emit_int(e, 1)));
}

static void lp_pool(onnx_call *call) {
    double p = float_attr(call, "p", 2);
    if (!(p >= 1 && p <= INT32_MAX) || p != (int)p)
        ONNX_REFUSE(call, HR_UNSUPPORTED, "p is %g; expected a whole number", p);
    else
        hr_onnx_forward(call, "LpPool", all_inputs(call), HR_ATTRS(hr_int("p", (int)p)));
}

/* Only the third input, which came with opset 12, can ask for training. */
static void dropout(onnx_call *call) {
    double is_training = 0;
    if (call->in[2] && (!hr_value_scalar(call->in[2], &is_training) || is_training != 0)) {
        drop_attributes(call);
        return;
    }
    hr_emitter *e = call->e;
    hr_value *x = call->in[0];
    double ratio = call->in[1] ? 0 : hr_attr_float(&call->own, "ratio", 0.5);
    hr_value_scalar(call->in[1], &ratio);
    call->out[0] = hr_emit_idle_dropout(e, x, ratio);
    if (call->out_count < 2) return;
    hr_value *kept = call->scope->opsets.standard < 10 ? hr_emit_scalar_like(e, x, 1)
                                                       : hr_emit_scalar(e, HR_BOOL, 1);
    call->out[1] = expand(e, kept, shape_of(e, x));
}

/* Further outputs meant training. Without `spatial`, each position has statistics of its own. */
static void batch_normalization(onnx_call *call) {
    enum { MEAN = 3, VARIANCE = 4 };
    hr_emitter *e = call->e;
    hr_value *x = call->in[0];
    bool is_training = call->out_count > 1 && !int_attr(call, "is_test", 0);
    bool is_spatial = int_attr(call, "spatial", 1) ||
                      (call->in[1]->tensor.shape.rank == 1 && x->tensor.shape.rank != 2);
    if (!is_spatial) {
        call->in[0] = hr_emit_unary(e, "Flatten", x);
        for (int i = 1; i < call->in_count; i++)
            call->in[i] = reshape(e, call->in[i], HR_INTS(e, -1));
    }
    int listed_count = call->out_count;
    call->out_count = is_training ? 3 : 1;
    hr_onnx_forward(call, call->op, all_inputs(call),
                    is_training ? HR_ATTRS(hr_int("training_mode", 1)) : HR_NO_ATTRS);
    call->out_count = listed_count;
    if (!is_spatial) call->out[0] = reshape_to(e, call->out[0], HR_IN(shape_of(e, x)));
    /* The further outputs are the running mean and variance, and then those of the batch. */
    for (int i = 1; i < listed_count && i < 5; i++) {
        if (!is_training)
            call->out[i] = call->in[i % 2 ? MEAN : VARIANCE];
        else if (!is_spatial && i < 3)
            call->out[i] = reshape_to(e, call->out[i], HR_IN(dims_after(e, x, 0)));
    }
    if (!is_training || listed_count <= 3) return;
    hr_value *axes =
        is_spatial ? concat(e, 0, HR_IN(HR_INTS(e, 0), axes_from(e, x, 2))) : HR_INTS(e, 0);
    hr_value *centred = subtract(e, x, reduce(e, "ReduceMean", x, axes, true));
    call->out[3] = reduce(e, "ReduceMean", x, axes, false);
    if (listed_count > 4)
        call->out[4] = reduce(e, "ReduceMean", multiply(e, centred, centred), axes, false);
}

/* The scale and bias were one per group. */
static void group_normalization(onnx_call *call) {
    hr_emitter *e = call->e;
    for (int i = 1; i < 3; i++) {
        hr_value *repeats = divide(e, dim_of(e, call->in[0], 1), dim_of(e, call->in[i], 0));
        hr_value *spread =
            expand(e, unsqueeze(e, call->in[i], 1), concat(e, 0, HR_IN(HR_INTS(e, 1), repeats)));
        call->in[i] = reshape(e, spread, HR_INTS(e, -1));
    }
    drop_attributes(call);
}

static hr_value *upsampling_scales(onnx_call *call) {
    const double *scales;
    int count = hr_attr_floats(&call->own, "scales", &scales);
    if (count) return hr_onnx_emit_floats(call, scales, count);
    if (!has_attr(call, "height_scale"))
        return call->in[1] ? call->in[1] : ONNX_REFUSE(call, HR_INVALID, "the scales are missing");
    return hr_onnx_emit_floats(call,
                               (const double[]){1, 1, float_attr(call, "height_scale", 1),
                                                float_attr(call, "width_scale", 1)},
                               4);
}

/* As ONNX Runtime has it, the nearest source is the one before when enlarging, and the one after
 * when shrinking. */
static void upsample(onnx_call *call) {
    hr_emitter *e = call->e;
    bool is_linear = hr_onnx_choice_attr(call, "mode", "nearest linear bilinear");
    hr_value *x = call->in[0], *scales = upsampling_scales(call);
    bool may_shrink = !is_linear && strcmp(call->op, "Resize") == 0;
    if (may_shrink && scales->tensor.data) {
        may_shrink = false;
        for (int64_t i = 0; i < hr_shape_count(&scales->tensor.shape); i++)
            may_shrink |= hr_tensor_float(&scales->tensor, i) < 1;
    }
    hr_attr asymmetric = hr_text("coordinate_transformation_mode", "asymmetric");
    if (may_shrink) {
        hr_value *one = hr_emit_scalar(e, HR_F32, 1);
        x = hr_emit(e, "Resize", HR_IN(x, NULL, hr_emit_binary(e, "Min", scales, one)),
                    HR_ATTRS(asymmetric, hr_text("nearest_mode", "ceil")));
        scales = hr_emit_binary(e, "Max", scales, one);
    }
    call->out[0] = hr_emit(e, "Resize", HR_IN(x, NULL, scales),
                           HR_ATTRS(asymmetric, hr_text("mode", is_linear ? "linear" : "nearest"),
                                    hr_text("nearest_mode", "floor")));
}

/* Inputs that were required were given empty. */
static void resize(onnx_call *call) {
    for (int i = 1; i < 4; i++)
        if (call->in[i] && hr_shape_count(&call->in[i]->tensor.shape) == 0) call->in[i] = NULL;
    drop_attributes(call);
}

static void grid_sample(onnx_call *call) {
    static const char *const modes[] = {"linear", "nearest", "cubic", "linear", "cubic"};
    int mode = hr_onnx_choice_attr(call, "mode", "bilinear nearest bicubic linear cubic");
    hr_onnx_forward(call, "GridSample", all_inputs(call), HR_ATTRS(hr_text("mode", modes[mode])));
}

static void roi_align(onnx_call *call) {
    const char *name = "coordinate_transformation_mode";
    hr_onnx_forward(call, "RoiAlign", all_inputs(call),
                    HR_ATTRS(hr_text(name, hr_attr_text(&call->own, name, "output_half_pixel"))));
}

static void dft(onnx_call *call) {
    hr_onnx_forward(
        call, "DFT",
        HR_IN(call->in[0], call->in[1], hr_emit_int(call->e, int_attr(call, "axis", 1))),
        HR_NO_ATTRS);
}

static void scatter(onnx_call *call) {
    hr_onnx_forward(call, "ScatterElements", all_inputs(call), HR_NO_ATTRS);
}

const onnx_rule hr_onnx_upgrade_rules[] = {
    {"Add", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"And", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"BatchNormalization", "xxxxx", "is_test:i spatial:i ...", batch_normalization, 14},
    {"Cast", "x", "to:s!", cast_by_name, 6},
    {"Clip", "x", "min:f max:f", clip, 11},
    {"Concat", "x*", "axis:i", concat_channels, 4},
    {"DFT", "x?", "axis:i ...", dft, 20},
    {"Div", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"Dropout", "x??", "is_test:i ratio:f ...", dropout},
    {"Equal", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"GRU", "*", "output_sequence:i ...", drop_attributes, 7},
    {"Gemm", "*", "broadcast:i ...", drop_attributes, 7},
    {"Greater", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"GridSample", "xx", "mode:s ...", grid_sample, 20},
    {"GroupNormalization", "xxx", "...", group_normalization, 21},
    {"Hardmax", "x", "axis:i", over_trailing_axes, 13},
    {"LSTM", "*", "output_sequence:i ...", drop_attributes, 7},
    {"Less", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"LogSoftmax", "x", "axis:i", over_trailing_axes, 13},
    {"LpPool", "x", "p:f ...", lp_pool, 2},
    {"Mul", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"Or", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"PRelu", "xx", "", prelu, 7},
    {"Pad", "x", "pads:I paddings:I value:f ...", pad, 11},
    {"Pow", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"RNN", "*", "output_sequence:i ...", drop_attributes, 7},
    {"ReduceMax", "x", "axes:I ...", lists_to_inputs, 18},
    {"ReduceMean", "x", "axes:I ...", lists_to_inputs, 18},
    {"ReduceMin", "x", "axes:I ...", lists_to_inputs, 18},
    {"ReduceProd", "x", "axes:I ...", lists_to_inputs, 18},
    {"ReduceSum", "x", "axes:I ...", lists_to_inputs, 13},
    {"Reshape", "x", "shape:I! ...", lists_to_inputs, 5},
    {"Resize", "xx", "mode:s", upsample, 11},
    {"Resize", "x???", "...", resize},
    {"RoiAlign", "xxx", "coordinate_transformation_mode:s ...", roi_align, 16},
    {"Scatter", "xxx", "...", scatter},
    {"Slice", "x", "starts:I! ends:I! axes:I ...", lists_to_inputs, 10},
    {"Softmax", "x", "axis:i", over_trailing_axes, 13},
    {"Split", "x?", "split:I ...", split, 18},
    {"Squeeze", "x", "axes:I ...", lists_to_inputs, 13},
    {"Sub", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {"Tile", "xxx", "", tile_one_axis, 6},
    {"TopK", "x", "k:i! ...", top_k, 10},
    {"Unsqueeze", "x", "axes:I! ...", lists_to_inputs, 13},
    {"Upsample", "x?", "mode:s scales:F height_scale:f width_scale:f", upsample},
    {"Xor", "xx", "axis:i broadcast:i", broadcast_at_axis, 7},
    {0}};
