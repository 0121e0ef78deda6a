#include "kernels/simd/simd.h"

const hr_kernel *const hr_simd_kernels[] = {
    &hr_simd_winograd_kernel,
    &hr_simd_winograd_1d_kernel,
    &hr_simd_reduce_kernel,
    &hr_simd_bands_kernel,
    &hr_simd_attention_kernel,
    &hr_simd_attention_operator_kernel,
    &hr_simd_packed_attention_kernel,
    &hr_simd_recurrent_kernel,
    &hr_simd_elementwise_kernel,
    &hr_simd_resize_kernel,
    &hr_simd_reshape_kernel,
    &hr_simd_concat_kernel,

    &hr_simd_group_norm_kernel,
    &hr_simd_overlap_add_kernel,
    &hr_simd_planar_kernel,
    &hr_simd_depthwise_kernel,
    &hr_simd_pool_kernel,
    &hr_simd_softmax_kernel,
    &hr_simd_layer_norm_kernel,
    &hr_simd_sliding_kernel,
    &hr_simd_conv_kernel,
    &hr_simd_conv_transpose_kernel,
    &hr_simd_matmul_kernel,
    &hr_simd_matmul_blocks_kernel,
    NULL,
};

bool hr_simd_takes_type(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (node->inputs[0]->tensor.dtype == HR_F32 && node->outputs[0]->tensor.dtype == HR_F32)
        return true;
    return hr_step_decline(step, "it takes only f32");
}

bool hr_simd_takes_images(hr_step *step) {
    if (step->preferred_layout != HR_CHANNELS_LAST)
        return hr_step_decline(step, "a blocked layout is preferred");
    return hr_simd_takes_type(step);
}

void hr_want_format(hr_step_port *port, hr_format format) {
    if (!hr_format_equivalent(format, port->format, &port->value->tensor.shape))
        port->format = format;
}

void hr_want_operand_format(hr_step *step, int port, hr_format format) {
    hr_step_port *operand = &step->inputs[port];
    hr_want_format(operand, hr_format_for_operand(format, hr_step_result(step)->tensor.shape.rank,
                                                  operand->value->tensor.shape.rank));
}

void hr_want_contiguous_rows(hr_step_port *port) {
    int last = port->value->tensor.shape.rank - 1;
    port->takes_gaps = true;
    if (port->format.block || hr_format_axis(port->format, last) != last)
        port->format = HR_ROW_MAJOR_FORMAT;
}

void hr_want_unblocked(hr_step_port *port) {
    port->takes_gaps = true;
    if (port->format.block) port->format = HR_ROW_MAJOR_FORMAT;
}
