#include "kernels/simd/conv.h"

bool hr_conv_claim(hr_step *step, bool takes_residual) {
    hr_node *node = step->nodes[0];
    hr_value *weights = hr_conv_weights(node);
    if (!hr_simd_takes_pictures(step)) return false;
    if (!weights->is_constant && hr_node_is(node, "ConvTranspose"))
        return hr_step_decline(step, "the weights are not constant");
    if (!hr_shape_is_known(&weights->tensor.shape))
        return hr_step_decline(step, "the weights have no fixed shape");
    hr_step_add_input(step, node->inputs[0]);
    if (!weights->is_constant) hr_step_add_input(step, weights);
    hr_value *bias = hr_node_is(node, "ConvGradInput") ? NULL : hr_node_input(node, 2);
    hr_finish_claim(step, bias, 1, takes_residual, step->params);
    return true;
}

void hr_conv_lay_out(hr_step *step) {
    hr_lay_out_channels_last(step);
    if (!hr_conv_weights(step->nodes[0])->is_constant) step->inputs[1].format = HR_ROW_MAJOR_FORMAT;
}

hr_format hr_format_before_padding(const hr_step_port *picture) {
    int64_t channels = picture->value->tensor.shape.dims[1];
    bool stays = channels > 0 && channels <= HR_FIRST_LAYER_CHANNELS && !picture->format.block;
    return stays ? picture->format : hr_channels_last(picture->value);
}

bool hr_is_constant_conv(const hr_node *node, const hr_value *input) {
    return hr_node_is(node, "Conv") && node->inputs[0] == input && node->inputs[1]->is_constant &&
           node->inputs[1]->tensor.shape.rank == 4;
}

bool hr_is_pointwise(const hr_node *node, const hr_value *input) {
    return hr_is_constant_conv(node, input) &&
           hr_shape_product(&node->inputs[1]->tensor.shape, 2, 4) == 1 &&
           hr_attr_int(node, "group", 1) == 1 && hr_window_has_only(node, "strides", 1) &&
           hr_window_has_only(node, "pads", 0);
}
