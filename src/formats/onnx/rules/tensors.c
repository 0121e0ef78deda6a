/* Operators that make or rearrange tensors, as compositions. */
#include <math.h>

#include "formats/onnx/fields.h"
#include "formats/onnx/translate.h"
#include "formats/recipes.h"

static hr_value *stored_value(onnx_call *call) {
    const onnx_argument *sparse = hr_onnx_argument(call, "sparse_value", KIND_SPARSE_TENSOR);
    const onnx_argument *value = sparse ? sparse : hr_onnx_argument(call, "value", KIND_TENSOR);
    return value ? hr_onnx_emit_tensor(call->scope,
                                       &(onnx_named){"", value->attr.message, sparse != NULL})
                 : NULL;
}

static void constant(onnx_call *call) {
    if ((call->out[0] = stored_value(call))) return;
    const hr_attr *attr = call->own.attrs.items;
    if (call->own.attrs.count != 1) {
        ONNX_REFUSE(call, HR_INVALID, "%d values; expected one", call->own.attrs.count);
    } else if (attr->type == HR_ATTR_TEXT || attr->type == HR_ATTR_TEXTS) {
        ONNX_REFUSE(call, HR_UNSUPPORTED, "the element type string is not supported");
    } else if (attr->type == HR_ATTR_FLOATS) {
        call->out[0] = hr_onnx_emit_floats(call, attr->reals, attr->count);
    } else if (attr->type == HR_ATTR_INTS) {
        call->out[0] = hr_emit_ints(call->e, attr->integers, attr->count);
    } else {
        call->out[0] = attr->type == HR_ATTR_INT ? hr_emit_int(call->e, attr->integer)
                                                 : hr_emit_scalar(call->e, HR_F32, attr->real);
    }
}

static void constant_of_shape(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *value = stored_value(call);
    value = value ? reshape(e, value, hr_emit_ints(e, NULL, 0)) : hr_emit_scalar(e, HR_F32, 0);
    call->out[0] = expand(e, value, call->in[0]);
}

static void cast_to_type_of(onnx_call *call) {
    call->out[0] = cast_like(call->e, call->in[0], call->in[1]);
}

static hr_depth_order depth_order(onnx_call *call) {
    return hr_onnx_choice_attr(call, "mode", "DCR CRD") ? HR_BY_CHANNEL : HR_BY_PLACE;
}

static void depth_to_space(onnx_call *call) {
    int64_t side = hr_onnx_count_attr(call, "blocksize", 0);
    call->out[0] = hr_emit_depth_to_space(call->e, call->in[0], side, depth_order(call));
}

static void space_to_depth(onnx_call *call) {
    int64_t side = hr_onnx_count_attr(call, "blocksize", 0);
    call->out[0] = hr_emit_space_to_depth(call->e, call->in[0], side, depth_order(call));
}

static void center_crop_pad(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *x = call->in[0], *wanted = hr_emit_cast(e, call->in[1], HR_I64),
             *two = hr_emit_int(e, 2);
    hr_value *axes = has_attr(call, "axes") ? hr_onnx_ints_attr(call, "axes") : axes_from(e, x, 0);
    hr_value *sizes = gather(e, shape_of(e, x), 0, axes),
             *padded = hr_emit_binary(e, "Max", sizes, wanted);
    hr_value *padding = subtract(e, padded, sizes), *before = divide(e, padding, two);
    x = hr_emit(e, "Pad",
                HR_IN(x, concat(e, 0, HR_IN(before, subtract(e, padding, before))), NULL, axes),
                HR_NO_ATTRS);
    hr_value *start = divide(e, subtract(e, padded, wanted), two);
    call->out[0] = hr_emit(e, "Slice", HR_IN(x, start, add(e, start, wanted), axes), HR_NO_ATTRS);
}

/* The centres of `count` cells, from -1 to 1. */
static hr_value *grid_coordinates(hr_emitter *e, hr_value *count, bool aligns_corners,
                                  hr_value *like) {
    hr_value *last = plus(e, count, -1);
    hr_value *span = aligns_corners ? hr_emit_binary(e, "Max", last, hr_emit_int(e, 1)) : count;
    return divide(e, cast_like(e, subtract(e, times(e, range(e, 0, count), 2), last), like),
                  cast_like(e, span, like));
}

static void affine_grid(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *theta = widen(e, call->in[0]), *size = call->in[1];
    int64_t rank = theta->tensor.shape.rank == 3 ? theta->tensor.shape.dims[1] : HR_UNKNOWN;
    if (rank < 0) rank = hr_shape_count(&size->tensor.shape) - 2;
    if (rank != 2 && rank != 3) {
        ONNX_REFUSE(call, HR_UNSUPPORTED,
                    "the shapes of the inputs must show the grid to have 2 or 3 dimensions");
        return;
    }
    static const int64_t axes[] = {1, 2, 3};
    hr_value *columns = hr_emit_binary(e, "Unsqueeze", theta, hr_emit_ints(e, axes, (int)rank));
    hr_value *grid = gather(e, columns, -1, hr_emit_int(e, rank));
    for (int k = 0; k < rank; k++) { /* x, y, z */
        hr_value *count = gather(e, size, 0, hr_emit_int(e, rank + 1 - k));
        hr_value *along = grid_coordinates(e, count, int_attr(call, "align_corners", 0), theta);
        along = hr_emit_binary(e, "Unsqueeze", along, hr_emit_ints(e, axes, k + 1));
        grid = add(e, grid, multiply(e, along, gather(e, columns, -1, hr_emit_int(e, k))));
    }
    call->out[0] = cast_like(e, grid, call->in[0]);
}

/* The sum over k of weights[k] * cos(2 pi k n / period). */
static void cosine_window(onnx_call *call, const double *weights, int count) {
    hr_emitter *e = call->e;
    hr_value *size = hr_emit_cast(e, call->in[0], HR_I64),
             *sum = hr_emit_scalar(e, HR_F64, weights[0]);
    hr_value *period =
        hr_emit_cast(e, int_attr(call, "periodic", 1) ? size : plus(e, size, -1), HR_F64);
    hr_value *turns = divide(e, hr_emit_cast(e, range(e, 0, size), HR_F64), period);
    for (int k = 1; k < count; k++)
        sum = add(e, sum,
                  times(e, hr_emit_unary(e, "Cos", times(e, turns, 2 * M_PI * k)), weights[k]));
    call->out[0] = hr_emit_cast(e, sum, hr_onnx_dtype_attr(call, "output_datatype", HR_F32));
}

static void hann_window(onnx_call *call) {
    cosine_window(call, (const double[]){0.5, -0.5}, 2);
}

static void hamming_window(onnx_call *call) {
    double alpha = call->scope->opsets.standard < 29 ? 25.0 / 46 : 0.54;
    cosine_window(
        call,
        (const double[]){float_attr(call, "alpha", alpha), -float_attr(call, "beta", 1 - alpha)},
        2);
}

static void blackman_window(onnx_call *call) {
    cosine_window(call, (const double[]){0.42, -0.5, 0.08}, 3);
}

static void bernoulli(onnx_call *call) {
    hr_emitter *e = call->e;
    hr_value *chance = widen(e, call->in[0]);
    hr_value *drawn = hr_emit_binary(
        e, "Less", hr_onnx_forward_one(call, "RandomUniformLike", HR_IN(chance), HR_NO_ATTRS),
        chance);
    hr_dtype dtype = hr_onnx_dtype_attr(call, "dtype", HR_NO_DTYPE);
    call->out[0] = dtype ? hr_emit_cast(e, drawn, dtype) : cast_like(e, drawn, call->in[0]);
}

/* TensorFlow's exports join sizes in i32 and then widen them. Shape inference follows only i64, so
 * the parts are widened instead. */
static void cast(onnx_call *call) {
    hr_value *x = call->in[0];
    const hr_node *joined = x->producer;
    const int64_t count = hr_shape_count(&x->tensor.shape);
    const bool widens_sizes = hr_onnx_dtype_attr(call, "to", HR_NO_DTYPE) == HR_I64 &&
                              x->tensor.dtype == HR_I32 && !x->is_constant &&
                              hr_node_is(joined, "Concat") && x->tensor.shape.rank == 1 &&
                              count > 0 && count <= HR_MAX_RANK && joined->input_count <= count;
    if (!widens_sizes) {
        hr_onnx_forward(call, "Cast", HR_IN(x), call->own.attrs);
        return;
    }
    hr_value *parts[HR_MAX_RANK];
    for (int i = 0; i < joined->input_count; i++)
        parts[i] = hr_emit_cast(call->e, joined->inputs[i], HR_I64);
    call->out[0] = concat(call->e, 0, (hr_values){parts, joined->input_count});
}

const onnx_rule hr_onnx_tensor_rules[] = {
    {"AffineGrid", "xx", "align_corners:i", affine_grid},
    {"Bernoulli", "x", "dtype:i ...", bernoulli},
    {"BlackmanWindow", "x", "output_datatype:i periodic:i", blackman_window},
    {"Cast", "x", "to:i! saturate:i round_mode:s", cast},
    {"CastLike", "xx", "saturate:i round_mode:s", cast_to_type_of},
    {"CenterCropPad", "xx", "axes:I", center_crop_pad},
    {"Constant", "",
     "value_float:f value_floats:F value_int:i value_ints:I value_string:s value_strings:S",
     constant},
    {"ConstantOfShape", "x", "", constant_of_shape},
    {"DepthToSpace", "x", "blocksize:i! mode:s", depth_to_space},
    {"HammingWindow", "x", "alpha:f beta:f output_datatype:i periodic:i", hamming_window},
    {"HannWindow", "x", "output_datatype:i periodic:i", hann_window},
    {"SpaceToDepth", "x", "blocksize:i! mode:s", space_to_depth},
    {0}};
