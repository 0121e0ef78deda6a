#include "kernels/onednn/kernels.h"

#include "kernels/onednn/onednn.h"

const hr_kernel *const hr_onednn_kernels[] = {&hr_dnnl_convolution,  &hr_dnnl_convolution_grad,
                                              &hr_dnnl_matmul,       &hr_dnnl_pooling,
                                              &hr_dnnl_pooling_grad, &hr_dnnl_softmax,
                                              &hr_dnnl_batch_norm,   &hr_dnnl_layer_norm,
                                              &hr_dnnl_activation,   &hr_dnnl_activation_grad,
                                              &hr_dnnl_binary,       &hr_dnnl_sum,
                                              &hr_dnnl_concat,       NULL};

static bool accepts_dtype(hr_step *step, hr_dtype dtype) {
    if (dtype == HR_F32 || hr_onednn_has_native(dtype)) return true;
    return hr_step_decline(step, hr_dtype_is_half(dtype) ? "this CPU only emulates the type"
                                                         : "the type is not f32, f16 or bf16");
}

bool hr_dnnl_accepts_type(hr_step *step, int count) {
    const hr_node *node = step->nodes[0];
    hr_dtype dtype = node->outputs[0]->tensor.dtype;
    if (!accepts_dtype(step, dtype)) return false;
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

hr_format hr_dnnl_image_format(hr_format format, int rank) {
    return format.is_permuted ? hr_format_of_layout(HR_CHANNELS_LAST, rank) : format;
}

/* ---- Reorder ---- */

static bool accepts_reorder(hr_step *step) {
    if (!accepts_dtype(step, step->inputs[0].value->tensor.dtype)) return false;
    int rank = step->inputs[0].value->tensor.shape.rank;
    if (hr_dnnl_knows_format(step->inputs[0].format, rank) &&
        hr_dnnl_knows_format(step->outputs[0].format, rank))
        return true;
    return hr_step_decline(step, "oneDNN has no blocked layout of this rank");
}

static dnnl_status_t describe_reorder(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    return dnnl_reorder_primitive_desc_create(out, hr_dnnl_argument(r, DNNL_ARG_FROM), r->engine,
                                              hr_dnnl_argument(r, DNNL_ARG_TO), r->engine,
                                              r->attributes);
}

static hr_status reshape_reorder(hr_binding *binding) {
    hr_dnnl_job job;
    hr_dnnl_start(&job, binding, describe_reorder, (double)hr_shape_count(&binding->out[0]->shape));
    hr_dnnl_add_port(&job, DNNL_ARG_FROM, hr_dnnl_input(0))->roles = 0;
    hr_dnnl_add_port(&job, DNNL_ARG_TO, hr_dnnl_output(0))->roles = HR_DNNL_WRITTEN;
    return hr_dnnl_submit(&job);
}

const hr_kernel hr_onednn_reorder_kernel = {HR_DNNL_KERNEL("reorder"), .accepts = accepts_reorder,
                                            .reshape = reshape_reorder, .run = hr_dnnl_run};
