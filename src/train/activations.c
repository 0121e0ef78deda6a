/* No gradient passes through integers. So that adapters can be trained in a model whose activations
 * are quantized, those become floats again. Its weights stay integers. */
#include "ops/common/gradient.h"
#include "passes/rewrite.h"
#include "train/trainee.h"

/* Mul(Cast(MatMulInteger(q, w, zero, w_zero)), Mul(scale, w_scale)), where DynamicQuantizeLinear
 * has made q, scale and zero. */
static hr_value *restate_dynamic_product(hr_emitter *e, const hr_node *node, int side) {
    const hr_node *cast = hr_made_by(node->inputs[side], "Cast"),
                  *scales = hr_made_by(node->inputs[1 - side], "Mul"),
                  *product = cast ? hr_made_by(cast->inputs[0], "MatMulInteger") : NULL;
    const hr_node *quantizer =
        product && scales ? hr_made_by(product->inputs[0], "DynamicQuantizeLinear") : NULL;
    if (!quantizer || quantizer->output_count < 2) return NULL;
    int own = scales->inputs[1] == quantizer->outputs[1];
    hr_value *weights = product->inputs[1], *scale = scales->inputs[1 - own];
    if (scales->inputs[own] != quantizer->outputs[1] || !weights->is_constant ||
        !scale->is_constant || weights->tensor.shape.rank != 2 || scale->tensor.shape.rank > 1)
        return NULL;
    e->name = product->name;
    weights = hr_emit(e, "DequantizeLinear", HR_IN(weights, scale, hr_node_input(product, 3)),
                      HR_ATTRS(hr_int("axis", 1)));
    return hr_emit_binary(e, "MatMul", quantizer->inputs[0], weights);
}

/* DequantizeLinear(QuantizeLinear(x)) still clips, since it may stand for a ReLU too. */
static hr_value *restate_rounding(hr_emitter *e, const hr_node *node) {
    const hr_node *quantizer = hr_made_by(node->inputs[0], "QuantizeLinear");
    hr_dtype type = node->inputs[0]->tensor.dtype;
    double scale, zero = 0, lowest = type == HR_I8 ? INT8_MIN : 0;
    if (!quantizer || (type != HR_I8 && type != HR_U8) ||
        !hr_value_scalar(node->inputs[1], &scale) ||
        (hr_node_input(node, 2) && !hr_value_scalar(node->inputs[2], &zero)))
        return NULL;
    hr_value *x = hr_emit_cast(e, quantizer->inputs[0], node->outputs[0]->tensor.dtype);
    return hr_emit(e, "Clip",
                   HR_IN(x, hr_emit_scalar_like(e, x, (lowest - zero) * scale),
                         hr_emit_scalar_like(e, x, (lowest + UINT8_MAX - zero) * scale)),
                   HR_NO_ATTRS);
}

hr_status hr_dequantize_activations(hr_graph *graph, bool *out_has_changed) {
    hr_emitter e = {graph};
    *out_has_changed = false;
    for (hr_node *node = graph->first; node && e.status == HR_OK; node = node->next) {
        e.before = node;
        e.name = node->name;
        hr_value *floats = hr_node_is(node, "DequantizeLinear") ? restate_rounding(&e, node) : NULL;
        for (int side = 0; side < 2 && !floats && hr_node_is(node, "Mul"); side++)
            floats = restate_dynamic_product(&e, node, side);
        if (!floats || e.status != HR_OK) continue;
        floats->name = node->outputs[0]->name;
        hr_graph_replace_uses(graph, node->outputs[0], floats);
        *out_has_changed = true;
    }
    return e.status;
}
