#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "runtime/eager/recipe.h"

static int64_t int_attr(const hr_recipe *recipe, const char *name, int64_t fallback) {
    const hr_attr *attr = hr_attrs_find(recipe->attrs, name);
    return attr ? attr->integer : fallback;
}

static int rank_of(const hr_value *value) {
    return value->tensor.shape.rank;
}

/* ---- Elementwise ---- */

static hr_value *compose_square(hr_emitter *e, const hr_recipe *recipe, hr_values in) {
    return hr_emit_binary(e, "Mul", in.items[0], in.items[0]);
}

/* NULL where it is not set. For integers, it is rounded inwards and kept within the type. */
static hr_value *emit_bound(hr_emitter *e, const hr_attr *bound, hr_dtype dtype,
                            double (*round_inwards)(double)) {
    if (!bound) return NULL;
    if (!hr_dtype_is_integer(dtype)) return hr_emit_scalar(e, dtype, bound->real);
    bool is_signed = hr_dtype_is_signed_integer(dtype);
    double range = ldexp(1, 8 * (int)hr_dtype_size(dtype) - is_signed);
    return hr_emit_scalar(
        e, dtype, fmin(fmax(round_inwards(bound->real), is_signed ? -range : 0), range - 1));
}

static hr_value *compose_clip(hr_emitter *e, const hr_recipe *recipe, hr_values in) {
    hr_dtype dtype = in.items[0]->tensor.dtype;
    hr_value *low = emit_bound(e, hr_attrs_find(recipe->attrs, "min"), dtype, ceil);
    hr_value *high = emit_bound(e, hr_attrs_find(recipe->attrs, "max"), dtype, floor);
    return hr_emit(e, "Clip", HR_IN(in.items[0], low, high), HR_NO_ATTRS);
}

/* The operand of lower rank starts at `axis` of the other. */
static hr_value *compose_binary(hr_emitter *e, const hr_recipe *recipe, hr_values in) {
    hr_value *operands[] = {in.items[0], in.items[1]};
    int lower = rank_of(operands[0]) < rank_of(operands[1]) ? 0 : 1;
    int rank = rank_of(operands[lower]), spare = rank_of(operands[!lower]) - rank;
    int64_t axis = int_attr(recipe, "axis", -1), new_axes[HR_MAX_RANK];
    if (axis < -1 || axis > spare)
        return hr_emit_failure(
            e, hr_fail(HR_INVALID, "axis is %" PRId64 "; expected -1 to %d for ranks %d and %d",
                       axis, spare, rank_of(operands[0]), rank_of(operands[1])));
    int trailing = axis < 0 ? 0 : spare - (int)axis;
    for (int i = 0; i < trailing; i++) new_axes[i] = rank + i;
    if (trailing)
        operands[lower] =
            hr_emit_binary(e, "Unsqueeze", operands[lower], hr_emit_ints(e, new_axes, trailing));
    return hr_emit_binary(e, recipe->op, operands[0], operands[1]);
}

/* Unlike the IR's Sum, it skips every empty input and broadcasts none. */
static hr_value *compose_sum(hr_emitter *e, const hr_recipe *recipe, hr_values in) {
    const hr_attr *given = hr_attrs_find(recipe->attrs, "scales");
    if (given && given->count != in.count)
        return hr_emit_failure(e, hr_fail(HR_INVALID, "%d scales; expected %d, one per input",
                                          given->count, in.count));
    hr_value **terms = hr_pool_alloc(&e->graph->pool, in.count, sizeof(hr_value *));
    double *scales = hr_pool_alloc(&e->graph->pool, in.count, sizeof *scales);
    if (!terms || !scales) return hr_emit_failure(e, HR_NO_MEMORY);
    int count = 0;
    for (int i = 0; i < in.count; i++) {
        const hr_shape *shape = &in.items[i]->tensor.shape;
        if (in.items[i]->tensor.kind == HR_DENSE && hr_shape_count(shape) == 0) continue;
        if (count && !hr_shape_may_equal(shape, &terms[0]->tensor.shape))
            return hr_emit_failure(e, hr_fail(HR_INVALID, "input %d is %s; expected %s", i,
                                              hr_shape_show(shape).text,
                                              hr_shape_show(&terms[0]->tensor.shape).text));
        scales[count] = given ? given->reals[i] : 1;
        terms[count++] = in.items[i];
    }
    if (count == 0) return hr_emit_unary(e, "Identity", in.items[0]);
    return hr_emit(e, "Sum", (hr_values){terms, count},
                   given ? HR_ATTRS(hr_floats("scales", scales, count)) : HR_NO_ATTRS);
}

/* ---- Matrix multiplications ---- */

static hr_value *emit_dims(hr_emitter *e, hr_value *x, int begin, int end) {
    return hr_emit(e, "Shape", HR_IN(x), HR_ATTRS(hr_int("start", begin), hr_int("end", end)));
}

static hr_value *emit_reshaped(hr_emitter *e, hr_value *x, hr_value *leading, hr_value *trailing) {
    hr_value *dims = hr_emit(e, "Concat", HR_IN(leading, trailing), HR_ATTRS(hr_int("axis", 0)));
    return hr_emit(e, "Reshape", HR_IN(x, dims), HR_ATTRS(hr_int("allowzero", 1)));
}

/* How many leading dimensions of `x` count the rows of its matrix. */
static int row_dims(hr_emitter *e, const hr_recipe *recipe, const char *name, const hr_value *x) {
    int64_t given = int_attr(recipe, name, 1), count = given == -1 ? rank_of(x) - 1 : given;
    if (count >= 1 && count < rank_of(x)) return (int)count;
    if (e->status == HR_OK)
        e->status =
            hr_fail(HR_INVALID, "%s is %" PRId64 "; expected at least 1, and below the rank of %s",
                    name, given, hr_shape_show(&x->tensor.shape).text);
    return 0;
}

/* x, with its dimensions from `rows` on merged, times a matrix. */
static hr_value *emit_matmul(hr_emitter *e, hr_value *x, int rows, hr_value *matrix) {
    if (e->status == HR_OK && rows != rank_of(x) - 1)
        x = emit_reshaped(
            e, x, emit_dims(e, x, 0, rows),
            hr_emit_ints(e, (int64_t[]){hr_shape_product(&x->tensor.shape, rows, rank_of(x))}, 1));
    return hr_emit_binary(e, "MatMul", x, matrix);
}

static hr_value *compose_flat_matmul(hr_emitter *e, const hr_recipe *recipe, hr_values in) {
    hr_value *x = in.items[0], *y = in.items[1];
    int x_rows = row_dims(e, recipe, "x_num_col_dims", x);
    int y_rows = row_dims(e, recipe, "y_num_col_dims", y);
    hr_value *matrix =
        rank_of(y) == 2 ? y : hr_emit(e, "Flatten", HR_IN(y), HR_ATTRS(hr_int("axis", y_rows)));
    hr_value *product = emit_matmul(e, x, x_rows, matrix);
    if (y_rows == rank_of(y) - 1) return product;
    return emit_reshaped(e, product, emit_dims(e, x, 0, x_rows),
                         emit_dims(e, y, y_rows, rank_of(y)));
}

static hr_value *emit_named(hr_emitter *e, const char *name, hr_values in) {
    hr_recipe recipe;
    hr_value *result;
    if (e->status == HR_OK) e->status = hr_recipe_init(&recipe, &e->graph->pool, name, NULL);
    if (e->status != HR_OK) return hr_emit_failure(e, e->status);
    hr_recipe_emit(e, &recipe, in, &result, 1);
    return result;
}

/* The inputs are x0, w0, x1, w1 and so on, and then perhaps a bias. */
static hr_value *compose_fc(hr_emitter *e, const hr_recipe *recipe, hr_values in) {
    int count = in.count / 2;
    hr_value **products = hr_pool_alloc(&e->graph->pool, count, sizeof(hr_value *));
    if (!products) return hr_emit_failure(e, HR_NO_MEMORY);
    for (int i = 0; i < count; i++) {
        hr_value *x = in.items[2 * i], *weights = in.items[2 * i + 1];
        if (rank_of(weights) != 2)
            return hr_emit_failure(
                e, hr_fail(HR_INVALID, "input %d is %s; expected a matrix of weights", 2 * i + 1,
                           hr_shape_show(&weights->tensor.shape).text));
        products[i] = emit_matmul(e, x, row_dims(e, recipe, "num_flatten_dims", x), weights);
    }
    hr_value *y = count == 1 ? products[0] : emit_named(e, "sum", (hr_values){products, count});
    if (in.count % 2 && e->status == HR_OK) {
        hr_value *bias = in.items[in.count - 1];
        hr_shape columns = {1, {in.items[1]->tensor.shape.dims[1]}};
        if (!hr_shape_may_equal(&bias->tensor.shape, &columns))
            return hr_emit_failure(e, hr_fail(HR_INVALID, "the bias is %s; expected %s",
                                              hr_shape_show(&bias->tensor.shape).text,
                                              hr_shape_show(&columns).text));
        y = hr_emit_binary(e, "Add", y, bias);
    }
    const hr_attr *activation = hr_attrs_find(recipe->attrs, "activation");
    return activation && *activation->text ? emit_named(e, activation->text, HR_IN(y)) : y;
}

/* ---- Pools and sequences ---- */

#define POOL_ATTRIBUTES                                                                            \
    "kernel_shape:I strides:I pads:I dilations:I auto_pad:s ceil_mode:i global:i output_size:I"

static hr_value *compose_pool(hr_emitter *e, const hr_recipe *recipe, hr_values in) {
    static const char *const shared[] = {"kernel_shape", "strides",  "pads",
                                         "dilations",    "auto_pad", "ceil_mode"};
    bool is_max = strcmp(recipe->op, "MaxPool") == 0;
    const hr_attr *output_size = hr_attrs_find(recipe->attrs, "output_size");
    if (int_attr(recipe, "global", 0))
        return hr_emit(e, is_max ? "GlobalMaxPool" : "GlobalAveragePool", in, HR_NO_ATTRS);
    if (output_size)
        return hr_emit(e, "AdaptivePool", in,
                       HR_ATTRS(hr_text("mode", is_max ? "max" : "avg"), *output_size));
    hr_attr attrs[HR_COUNT_OF(shared) + 2];
    int count = 0;
    for (int i = 0; i < HR_COUNT_OF(shared); i++) {
        const hr_attr *attr = hr_attrs_find(recipe->attrs, shared[i]);
        if (attr) attrs[count++] = *attr;
    }
    if (int_attr(recipe, "ceil_mode", 0)) attrs[count++] = hr_int("keep_last_window", 1);
    if (!int_attr(recipe, "exclusive", 1)) attrs[count++] = hr_int("count_include_pad", 1);
    return hr_emit(e, recipe->op, in, (hr_attrs){attrs, count});
}

static hr_value *compose_sequence_pool(hr_emitter *e, const hr_recipe *recipe, hr_values in) {
    return hr_emit(e, recipe->op, in, recipe->attrs);
}

/* As a matrix multiplication, which has fast kernels. */
static hr_value *compose_sequence_conv(hr_emitter *e, const hr_recipe *recipe, hr_values in) {
    if (rank_of(in.items[1]) != 2)
        return hr_emit_failure(e, hr_fail(HR_INVALID, "the filter is %s; expected a matrix",
                                          hr_shape_show(&in.items[1]->tensor.shape).text));
    hr_value *contexts = hr_emit(e, recipe->op, HR_IN(in.items[0], in.items[2]), recipe->attrs);
    return hr_emit_binary(e, "MatMul", contexts, in.items[1]);
}

static const hr_recipe table[] = {
    {"relu", "Relu"},
    {"abs", "Abs"},
    {"square", "Mul", .compose = compose_square, "", 1, 1},
    {"clip", "Clip", .compose = compose_clip, "min:f max:f", 1, 1},
    {"leaky_relu", "LeakyRelu", HR_PROMOTE_FLOAT},
    {"tanh", "Tanh", HR_PROMOTE_FLOAT},
    {"sqrt", "Sqrt", HR_PROMOTE_FLOAT},
    {"exp", "Exp", HR_PROMOTE_FLOAT},
    {"log", "Log", HR_PROMOTE_FLOAT},
    {"sigmoid", "Sigmoid", HR_PROMOTE_FLOAT},
    {"elu", "Elu", HR_PROMOTE_FLOAT},
    {"gelu", "Gelu", HR_PROMOTE_FLOAT},
    {"swish", "Swish", HR_PROMOTE_FLOAT},
    {"hard_swish", "HardSwish", HR_PROMOTE_FLOAT},
    {"softmax", "Softmax", HR_PROMOTE_FLOAT},
    {"log_softmax", "LogSoftmax", HR_PROMOTE_FLOAT},
    {"add", "Add", HR_PROMOTE_COMMON, HR_LOD_OF_BROADCAST, compose_binary, "axis:i", 2, 2},
    {"sub", "Sub", HR_PROMOTE_COMMON, HR_LOD_OF_BROADCAST, compose_binary, "axis:i", 2, 2},
    {"mul", "Mul", HR_PROMOTE_COMMON, HR_LOD_OF_BROADCAST, compose_binary, "axis:i", 2, 2},
    {"div", "Div", HR_PROMOTE_COMMON, HR_LOD_OF_BROADCAST, compose_binary, "axis:i", 2, 2},
    {"sum", "Sum", HR_PROMOTE_COMMON, HR_LOD_OF_BROADCAST, compose_sum, NULL, 1, HR_VARIADIC},
    {"matmul", "MatMul", HR_PROMOTE_COMMON},
    {"flat_matmul", "MatMul", HR_PROMOTE_COMMON, .compose = compose_flat_matmul,
     "x_num_col_dims:i y_num_col_dims:i", 2, 2},
    {"fc", "MatMul", HR_PROMOTE_COMMON, .compose = compose_fc, "num_flatten_dims:i activation:s", 2,
     HR_VARIADIC},
    {"conv", "Conv", HR_PROMOTE_FLOAT},
    {"conv_transpose", "ConvTranspose", HR_PROMOTE_FLOAT},
    {"max_pool", "MaxPool", HR_PROMOTE_FLOAT, .compose = compose_pool, POOL_ATTRIBUTES, 1, 1},
    {"avg_pool", "AveragePool", HR_PROMOTE_FLOAT, .compose = compose_pool,
     POOL_ATTRIBUTES " exclusive:i", 1, 1},
    {"batch_norm", "BatchNormalization", HR_PROMOTE_EACH_FLOAT},
    {"layer_norm", "LayerNormalization", HR_PROMOTE_FLOAT},
    {"embedding", "Embedding", .lod = HR_LOD_OF_SECOND},
    {"sequence_pool", "SequencePool", HR_PROMOTE_FLOAT, HR_LOD_OUTER_LEVELS, compose_sequence_pool,
     NULL, 1, 1, .takes_offsets = true},
    {"sequence_conv", "SequenceContext", HR_PROMOTE_FLOAT, HR_LOD_OF_FIRST, compose_sequence_conv,
     NULL, 2, 2, .takes_offsets = true},
};

const hr_recipe *hr_recipe_find(const char *name) {
    for (int i = 0; i < HR_COUNT_OF(table); i++)
        if (strcmp(table[i].name, name) == 0) return &table[i];
    return NULL;
}
