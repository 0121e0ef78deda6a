#include "kernels/onednn/kernels.h"

#include "kernels/onednn/onednn.h"
#include "kernels/post_op.h"

const hr_kernel *const hr_onednn_kernels[] = {&hr_dnnl_convolution,  &hr_dnnl_convolution_grad,
                                              &hr_dnnl_matmul,       &hr_dnnl_pooling,
                                              &hr_dnnl_pooling_grad, &hr_dnnl_softmax,
                                              &hr_dnnl_batch_norm,   &hr_dnnl_layer_norm,
                                              &hr_dnnl_activation,   &hr_dnnl_activation_grad,
                                              &hr_dnnl_binary,       &hr_dnnl_sum,
                                              &hr_dnnl_concat,       NULL};

bool hr_dnnl_accepts_dtype(hr_step *step, hr_dtype dtype) {
    if (dtype == HR_F32 || hr_onednn_has_native(dtype)) return true;
    return hr_step_decline(step, hr_dtype_is_half(dtype) ? "this CPU only emulates the type"
                                                         : "the type is not f32, f16 or bf16");
}

bool hr_dnnl_accepts_type(hr_step *step, int count) {
    const hr_node *node = step->nodes[0];
    hr_dtype dtype = node->outputs[0]->tensor.dtype;
    if (!hr_dnnl_accepts_dtype(step, dtype)) return false;
    for (int i = 0; i < count; i++)
        if (node->inputs[i]->tensor.dtype != dtype)
            return hr_step_decline(step, "the operands differ in type");
    return true;
}

bool hr_dnnl_accepts_inputs(hr_step *step, int count) {
    const hr_node *node = step->nodes[0];
    if (!hr_dnnl_accepts_type(step, count)) return false;
    for (int i = 0; i < node->input_count; i++) hr_step_add_input(step, node->inputs[i]);
    return true;
}

bool hr_dnnl_accepts_many(hr_step *step) {
    int count = step->nodes[0]->input_count;
    if (count >= HR_DNNL_OPERANDS) return hr_step_decline(step, "it has too many operands");
    return hr_dnnl_accepts_inputs(step, count);
}

bool hr_dnnl_may_be_full(const hr_value *operand, const hr_value *result) {
    const hr_shape *shape = &result->tensor.shape;
    return operand->tensor.shape.rank == shape->rank &&
           hr_span_of(&operand->tensor.shape, shape, -1) != HR_SPAN_BROADCAST;
}

static bool is_describable(const hr_step_port *port) {
    return hr_dnnl_knows_format(port->format, port->value->tensor.shape.rank);
}

hr_format hr_dnnl_arriving_format(const hr_step *step, int count) {
    for (int i = 0; i < count; i++)
        if (!hr_format_is_row_major(step->inputs[i].format) && is_describable(&step->inputs[i]))
            return step->inputs[i].format;
    return HR_ROW_MAJOR_FORMAT;
}

void hr_dnnl_use_format(hr_step *step, int count, hr_format format) {
    for (int i = 0; i < step->input_count; i++)
        step->inputs[i].format = i < count ? format : HR_ROW_MAJOR_FORMAT;
    step->outputs[0].format = format;
}

void hr_dnnl_keep_format(hr_step *step) {
    hr_dnnl_use_format(step, step->input_count, hr_dnnl_arriving_format(step, step->input_count));
}

hr_format hr_dnnl_image_format(hr_format format, int rank) {
    return format.is_permuted ? hr_format_of_layout(HR_CHANNELS_LAST, rank) : format;
}
