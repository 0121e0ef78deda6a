#include "kernels/simd/training/training.h"

const hr_kernel *const hr_simd_training_kernels[] = {
    &hr_simd_batch_moments_kernel,
    &hr_simd_batch_norm_kernel,
    &hr_simd_batch_norm_grad_kernel,
    &hr_simd_pool_grad_kernel,
    &hr_simd_activation_grad_kernel,
    &hr_simd_layer_norm_grad_kernel,
    &hr_simd_softmax_grad_kernel,
    &hr_simd_unbroadcast_kernel,
    &hr_simd_depthwise_input_kernel,
    &hr_simd_depthwise_weights_kernel,
    &hr_simd_conv_weights_kernel,
    &hr_simd_matmul_blocks_grad_kernel,
    NULL,
};

void hr_add_ports(hr_step *step, const hr_node *node, int count) {
    for (int i = 0; i < count; i++) hr_step_add_input(step, node->inputs[i]);
}
