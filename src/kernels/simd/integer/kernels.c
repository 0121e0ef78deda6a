#include "kernels/simd/integer/kernels.h"

const hr_kernel *const hr_simd_integer_kernels[] = {
    &hr_integer_depthwise_kernel, &hr_integer_gemm_kernel,
    &hr_integer_average_kernel,   &hr_integer_dynamic_kernel,
    &hr_integer_lookup_kernel,    &hr_integer_pool_kernel,
    &hr_integer_resize_kernel,    NULL};

hr_quantization hr_quantization_for(hr_dtype dtype, hr_uniform_grid grid) {
    uint8_t flip = hr_flip_of(dtype);
    return (hr_quantization){(float)grid.scale, (int)grid.zero + flip, flip, 0, UINT8_MAX};
}

hr_quantization hr_quantization_of(const hr_node *node) {
    hr_uniform_grid grid;
    hr_uniform_grid_of(node, &grid);
    const hr_value *bytes = hr_holds_bytes(node->inputs[0]) ? node->inputs[0] : node->outputs[0];
    return hr_quantization_for(bytes->tensor.dtype, grid);
}

static int level_of(const hr_quantization *grid, float x) {
    return (int)fminf(fmaxf(rintf(x / grid->scale) + (float)grid->zero, 0), UINT8_MAX);
}

void hr_quantization_clamp(hr_quantization *grid, float low, float high) {
    grid->high = level_of(grid, high);
    grid->low = (int)hr_min(level_of(grid, low), grid->high);
}

bool hr_claim_quantizer(hr_step *step, hr_quantization *out_grid) {
    hr_node *node = hr_step_follower(step);
    if (!hr_quantizes_to_bytes(node)) return false;
    hr_step_add_node(step, node);
    *out_grid = hr_quantization_of(node);
    return true;
}

void hr_lay_out_flat(hr_step *step) {
    hr_step_port *x = &step->inputs[0];
    if (x->format.block) x->format = hr_channels_last(x->value);
    step->outputs[0].format = x->format;
}

void hr_lay_out_images(hr_step *step) {
    step->outputs[0].format = step->inputs[0].format = hr_channels_last(step->inputs[0].value);
}
