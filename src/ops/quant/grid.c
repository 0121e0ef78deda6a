#include "ops/quant/grid.h"

bool hr_uniform_grid_of(const hr_node *node, hr_uniform_grid *out_grid) {
    *out_grid = (hr_uniform_grid){0};
    const hr_value *floats =
        hr_node_is(node, "QuantizeLinear") ? node->inputs[0] : node->outputs[0];
    if (floats->tensor.dtype != HR_F32 || node->inputs[1]->tensor.dtype != HR_F32 ||
        hr_attr_int(node, "precision", 0))
        return false;
    if (hr_node_input(node, 2) && !hr_value_scalar(node->inputs[2], &out_grid->zero)) return false;
    /* Within these bounds, products and quotients of three scales stay normal numbers. */
    return hr_value_scalar(node->inputs[1], &out_grid->scale) && out_grid->scale > 1e-12 &&
           out_grid->scale < 1e12;
}

bool hr_quantizes_to_bytes(const hr_node *node) {
    hr_uniform_grid grid;
    return hr_node_is(node, "QuantizeLinear") && hr_holds_bytes(node->outputs[0]) &&
           hr_uniform_grid_of(node, &grid);
}

bool hr_dequantizes_bytes(const hr_node *node) {
    hr_uniform_grid grid;
    return hr_node_is(node, "DequantizeLinear") && hr_holds_bytes(node->inputs[0]) &&
           hr_uniform_grid_of(node, &grid);
}

hr_uniform_grid hr_dynamic_grid(float low, float high) {
    float scale = low == high ? 1 : (high - low) / UINT8_MAX;
    return (hr_uniform_grid){scale, fminf(fmaxf(rintf(-low / scale), 0), UINT8_MAX)};
}

void hr_give_dynamic_grid(hr_uniform_grid grid, hr_tensor *const *outputs, int count) {
    if (count > 1) hr_tensor_set_float(outputs[1], 0, grid.scale);
    if (count > 2) hr_tensor_set_float(outputs[2], 0, grid.zero);
}
