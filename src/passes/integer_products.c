/* Convolutions and matrix multiplications of quantized operands. Those with constant weights all
 * take one form:
 *
 *     ConvInteger or MatMulInteger, [Add of an i32 bias], Cast, Mul by the scales, [Add of a bias]
 */
#include <float.h>

#include "ops/quant/grid.h"
#include "passes/rewrite.h"

enum { LARGEST_PRODUCT = UINT8_MAX * UINT8_MAX }; /* of two bytes less their zero points */

typedef struct weights {
    hr_value *integers, *scales, *zeros;
    bool is_transposed; /* the integers are [columns, depth] for a matrix */
    int64_t columns, depth;
} weights;

/* A small constant is computed at once, but keeps its producer until dead code is removed. */
static const hr_node *producer_if(const hr_value *value, const char *op) {
    return value && hr_node_is(value->producer, op) ? value->producer : NULL;
}

static bool swaps_axes(const hr_node *transpose) {
    const int64_t *order;
    return transpose->inputs[0]->tensor.shape.rank == 2 &&
           (!hr_attr_ints(transpose, "perm", &order) || order[0] == 1);
}

static bool find_weights(const hr_node *node, weights *out) {
    bool is_conv = hr_node_is(node, "Conv"), is_transposed = hr_attr_int(node, "transB", 0);
    const hr_value *floats = node->inputs[1];
    const hr_node *transpose = producer_if(floats, "Transpose");
    if (transpose && swaps_axes(transpose)) {
        floats = transpose->inputs[0];
        is_transposed = !is_transposed;
    }
    const hr_node *dequantizer = producer_if(floats, "DequantizeLinear");
    const hr_shape *shape = &floats->tensor.shape;
    if (!dequantizer || !floats->is_constant || !hr_holds_bytes(dequantizer->inputs[0]) ||
        dequantizer->inputs[1]->tensor.dtype != HR_F32 || (!is_conv && shape->rank != 2) ||
        hr_shape_count(shape) <= 0)
        return false;
    int axis = is_conv || is_transposed ? 0 : 1;
    *out = (weights){
        dequantizer->inputs[0], dequantizer->inputs[1], hr_node_input(dequantizer, 2),
        is_transposed,          shape->dims[axis],      hr_shape_count(shape) / shape->dims[axis]};
    if (hr_shape_count(&out->scales->tensor.shape) == 1) return true;
    return !hr_attr_int(dequantizer, "block_size", 0) &&
           (hr_attr_int(dequantizer, "axis", 1) + shape->rank) % shape->rank == axis;
}

/* Element `index`, or the only one. */
static double element_of(const hr_value *vector, int64_t index) {
    return hr_tensor_float(&vector->tensor, hr_shape_count(&vector->tensor.shape) == 1 ? 0 : index);
}

/* The i32 values of a bias whose step is that of the sums, and which cannot make them overflow. */
static hr_value *find_integer_bias(const hr_value *bias, const weights *w, double x_scale) {
    const hr_node *dequantizer = producer_if(bias, "DequantizeLinear"),
                  *maker = dequantizer ? dequantizer : producer_if(bias, "Cast");
    if (!maker || maker->inputs[0]->tensor.dtype != HR_I32 || bias->tensor.shape.rank != 1 ||
        bias->tensor.shape.dims[0] != w->columns || !w->scales->tensor.data ||
        hr_attr_int(maker, "block_size", 0))
        return NULL;
    for (int i = 0; i < maker->input_count; i++)
        if (!maker->inputs[i]->tensor.data) return NULL;
    for (int64_t i = 0; i < w->columns; i++) {
        double step = dequantizer ? element_of(maker->inputs[1], i) : 1;
        if (!(fabs(x_scale * element_of(w->scales, i) - step) <= 2 * FLT_EPSILON * step) ||
            (maker->input_count > 2 && element_of(maker->inputs[2], i) != 0) ||
            fabs(element_of(maker->inputs[0], i)) >
                (double)(INT32_MAX - w->depth * LARGEST_PRODUCT))
            return NULL;
    }
    return maker->inputs[0];
}

/* A vector with `trailing` axes of size 1 after it. */
static hr_value *emit_column(hr_emitter *e, hr_value *vector, int trailing) {
    int64_t dims[HR_MAX_RANK];
    for (int i = 0; i <= trailing; i++) dims[i] = i ? 1 : -1;
    return hr_emit_binary(e, "Reshape", vector, hr_emit_ints(e, dims, trailing + 1));
}

static hr_value *emit_times(hr_emitter *e, hr_value *x, double factor) {
    return factor == 1 ? x : hr_emit_binary(e, "Mul", x, hr_emit_scalar(e, HR_F32, factor));
}

static hr_value *emit_sums(hr_emitter *e, const hr_node *node, const hr_node *dequantizer,
                           const weights *w) {
    bool is_conv = hr_node_is(node, "Conv");
    hr_value *x = dequantizer->inputs[0], *x_zero = hr_node_input(dequantizer, 2);
    if (hr_attr_int(node, "transA", 0)) x = hr_emit_unary(e, "Transpose", x);
    return hr_emit(
        e, is_conv ? "ConvInteger" : "MatMulInteger",
        HR_IN(x, w->is_transposed ? hr_emit_unary(e, "Transpose", w->integers) : w->integers,
              x_zero ? emit_column(e, x_zero, 0) : NULL,
              w->zeros ? emit_column(e, w->zeros, 0) : NULL),
        is_conv ? node->attrs : HR_NO_ATTRS);
}

hr_value *hr_multiply_in_integers(hr_emitter *e, const hr_node *node) {
    bool is_conv = hr_node_is(node, "Conv");
    if (!is_conv && !(node->op->flags & HR_OP_MATMUL)) return NULL;
    const hr_node *dequantizer = hr_made_by(node->inputs[0], "DequantizeLinear");
    hr_uniform_grid grid;
    weights w;
    if (!hr_dequantizes_bytes(dequantizer) || !find_weights(node, &w) ||
        w.depth > INT32_MAX / LARGEST_PRODUCT)
        return NULL;
    hr_uniform_grid_of(dequantizer, &grid);
    int trailing = is_conv ? w.integers->tensor.shape.rank - 2 : 0;
    double alpha = hr_attr_float(node, "alpha", 1), beta = hr_attr_float(node, "beta", 1);
    hr_value *bias = hr_node_input(node, 2),
             *integer_bias = alpha == beta ? find_integer_bias(bias, &w, grid.scale) : NULL;

    hr_value *y = emit_sums(e, node, dequantizer, &w);
    if (integer_bias) y = hr_emit_binary(e, "Add", y, emit_column(e, integer_bias, trailing));
    hr_value *scales = emit_times(e, emit_column(e, w.scales, trailing), grid.scale * alpha);
    y = hr_emit_binary(e, "Mul", hr_emit_cast(e, y, HR_F32), scales);
    if (!bias || integer_bias) return y;
    return hr_emit_binary(e, "Add", y,
                          is_conv ? emit_column(e, bias, trailing) : emit_times(e, bias, beta));
}

static hr_value *emit_centred(hr_emitter *e, hr_value *integers, hr_value *zero, hr_dtype type) {
    hr_value *floats = hr_emit_cast(e, integers, type);
    return zero ? hr_emit_binary(e, "Sub", floats, hr_emit_cast(e, zero, type)) : floats;
}

static bool casts_to_f32(const hr_node *node) {
    return node && hr_node_is(node, "Cast") && node->outputs[0]->tensor.dtype == HR_F32;
}

/* `node` is the product, or the Cast that alone reads it. */
hr_value *hr_multiply_in_floats(hr_emitter *e, const hr_node *node) {
    const bool is_cast = casts_to_f32(node) && hr_value_sole_user(node->inputs[0]);
    const hr_node *product = is_cast ? node->inputs[0]->producer : node;
    if (!product) return NULL;
    const bool conv = hr_node_is(product, "ConvInteger");
    if (!(conv || hr_node_is(product, "MatMulInteger")) || product->inputs[1]->is_constant ||
        (!is_cast && casts_to_f32(hr_value_sole_user(node->outputs[0]))))
        return NULL;
    const hr_shape *left = &product->inputs[0]->tensor.shape,
                   *right = &product->inputs[1]->tensor.shape;
    if (left->rank < 1 || right->rank < 1) return NULL;
    int64_t depth = conv ? hr_shape_product(right, 1, right->rank) : left->dims[left->rank - 1];
    const hr_dtype type =
        depth < 0 || depth * LARGEST_PRODUCT > (int64_t)1 << FLT_MANT_DIG ? HR_F64 : HR_F32;
    if (conv && type != HR_F32) return NULL;
    hr_value *operands[2];
    for (int i = 0; i < 2; i++) {
        const hr_value *zero = hr_node_input(product, 2 + i);
        if (!zero) continue;
        bool is_one = zero->tensor.shape.rank <= 1 && hr_shape_count(&zero->tensor.shape) == 1;
        bool is_per_column = !conv && i == 1 && zero->tensor.shape.rank == 1 &&
                             product->inputs[1]->tensor.shape.rank >= 2;
        if (!is_one && !is_per_column) return NULL;
    }
    e->name = product->name;
    for (int i = 0; i < 2; i++)
        operands[i] = emit_centred(e, product->inputs[i], hr_node_input(product, 2 + i), type);
    hr_value *sums = hr_emit(e, conv ? "Conv" : "MatMul", (hr_values){operands, 2}, product->attrs);
    if (is_cast && type == HR_F32) return sums;
    sums = hr_emit_cast(e, sums, HR_I32); /* which wraps around */
    return is_cast ? hr_emit_cast(e, sums, HR_F32) : sums;
}
