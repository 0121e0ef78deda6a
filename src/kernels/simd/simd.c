#include "kernels/simd/simd.h"

const hr_kernel *const hr_simd_kernels[] = {
    &hr_simd_winograd_kernel,   &hr_simd_separable_kernel,
    &hr_simd_gated_kernel,      &hr_simd_patches_kernel,
    &hr_simd_attention_kernel,  &hr_simd_recurrent_kernel,
    &hr_simd_chain_kernel,      &hr_simd_resize_kernel,
    &hr_simd_reshape_kernel,    &hr_simd_concat_kernel,
    &hr_simd_reduce_kernel,     &hr_simd_group_norm_kernel,
    &hr_simd_pool_kernel,       &hr_simd_softmax_kernel,
    &hr_simd_layer_norm_kernel, &hr_simd_sliding_kernel,
    &hr_simd_conv_kernel,       &hr_simd_deconv_kernel,
    &hr_simd_matmul_kernel,     NULL,
};

bool hr_simd_takes_type(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (node->inputs[0]->tensor.dtype == HR_F32 && node->outputs[0]->tensor.dtype == HR_F32)
        return true;
    return hr_step_decline(step, "it takes only f32");
}

bool hr_simd_takes_pictures(hr_step *step) {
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
