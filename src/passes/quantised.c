/* Quantised arithmetic whose result ends in floats anyway, restated for the fast f32 kernels. */
#include "passes/rewrite.h"

typedef struct grid {
    double scale, zero;
} grid;

/* False unless one positive scale and one zero point serve the whole tensor. */
static bool grid_of(const hr_node *node, grid *out_grid) {
    *out_grid = (grid){0};
    if (hr_node_input(node, 2) && !hr_value_scalar(node->inputs[2], &out_grid->zero)) return false;
    return node->inputs[1]->tensor.dtype == HR_F32 &&
           hr_value_scalar(node->inputs[1], &out_grid->scale) && out_grid->scale > 0;
}

/* Whether each element of the result is an element of input 0, picked by position or as the
 * largest. */
static bool picks_elements(const hr_node *node) {
    if (!node || node->output_count != 1) return false;
    if (hr_node_is(node, "Resize"))
        return strcmp(hr_attr_text(node, "mode", "nearest"), "nearest") == 0 &&
               strcmp(hr_attr_text(node, "coordinate_transformation_mode", ""),
                      "tf_crop_and_resize") != 0;
    return hr_node_is(node, "MaxPool") || node->op->view;
}

static hr_value *emit_rounding(hr_emitter *e, const hr_node *quantiser, grid from, grid to) {
    hr_dtype dtype = quantiser->outputs[0]->tensor.dtype;
    double levels = hr_dtype_size(dtype) == 1 ? 256 : 65536,
           lowest = hr_dtype_is_signed_integer(dtype) ? -levels / 2 : 0;
    hr_value *steps = quantiser->inputs[0];
    if (from.scale != 1)
        steps = hr_emit_binary(e, "Div", steps, hr_emit_scalar(e, HR_F32, from.scale));
    steps = hr_emit_unary(e, "Round", steps);
    hr_value *low = hr_emit_scalar(e, HR_F32, lowest - from.zero),
             *high = hr_emit_scalar(e, HR_F32, lowest + levels - 1 - from.zero);
    steps = hr_emit(e, "Clip", HR_IN(steps, low, high), HR_NO_ATTRS);
    if (from.zero != to.zero)
        steps = hr_emit_binary(e, "Add", steps, hr_emit_scalar(e, HR_F32, from.zero - to.zero));
    return to.scale == 1 ? steps
                         : hr_emit_binary(e, "Mul", steps, hr_emit_scalar(e, HR_F32, to.scale));
}

hr_value *hr_round_in_floats(hr_emitter *e, const hr_node *node) {
    enum { MOST_BETWEEN = 4, MOST_INPUTS = 5 };
    const hr_node *between[MOST_BETWEEN];
    int count = 0;
    grid from, to;
    if (!hr_node_is(node, "DequantizeLinear") || node->outputs[0]->tensor.dtype != HR_F32 ||
        !grid_of(node, &to))
        return NULL;
    const hr_value *integers = node->inputs[0];
    while (count < MOST_BETWEEN && picks_elements(integers->producer) &&
           integers->producer->input_count <= MOST_INPUTS) {
        between[count++] = integers->producer;
        integers = integers->producer->inputs[0];
    }
    const hr_node *quantiser = hr_made_by(integers, "QuantizeLinear");
    if (!quantiser || quantiser->inputs[0]->tensor.dtype != HR_F32 ||
        hr_dtype_size(integers->tensor.dtype) > 2)
        return NULL;
    if (hr_attr_int(quantiser, "precision", 0) || !grid_of(quantiser, &from)) return NULL;
    hr_value *values[MOST_INPUTS] = {emit_rounding(e, quantiser, from, to)};
    while (count--) {
        const hr_node *moved = between[count];
        for (int i = 1; i < moved->input_count; i++) values[i] = moved->inputs[i];
        values[0] =
            hr_emit(e, moved->op->name, (hr_values){values, moved->input_count}, moved->attrs);
    }
    return values[0];
}

static hr_value *emit_centred(hr_emitter *e, hr_value *integers, hr_value *zero) {
    hr_value *floats = hr_emit_cast(e, integers, HR_F32);
    return zero ? hr_emit_binary(e, "Sub", floats, hr_emit_cast(e, zero, HR_F32)) : floats;
}

hr_value *hr_multiply_in_floats(hr_emitter *e, const hr_node *node) {
    if (!hr_node_is(node, "Cast") || node->outputs[0]->tensor.dtype != HR_F32 ||
        !hr_value_sole_user(node->inputs[0]))
        return NULL;
    const hr_node *conv = hr_made_by(node->inputs[0], "ConvInteger"),
                  *product = conv ? conv : hr_made_by(node->inputs[0], "MatMulInteger");
    if (!product) return NULL;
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
        operands[i] = emit_centred(e, product->inputs[i], hr_node_input(product, 2 + i));
    return hr_emit(e, conv ? "Conv" : "MatMul", (hr_values){operands, 2}, product->attrs);
}
