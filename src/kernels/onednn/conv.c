/* Convolutions, transposed or not, and their gradients. */
#include "kernels/onednn/conv.h"

#include "kernels/onednn/post_ops.h"

enum { FEW_CHANNELS = 3 };

typedef struct params {
    hr_dnnl_chain chain;
    int weights_port, bias_port; /* -1 for constant weights, and for no bias */
} params;

static bool is_transposed(const hr_dnnl_request *r) {
    return r->problem->algorithm == dnnl_deconvolution_direct;
}

static dnnl_status_t describe_forward(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return (is_transposed(r) ? hr_dnnl.deconvolution_forward_primitive_desc_create
                             : hr_dnnl.convolution_forward_primitive_desc_create)(
        out, r->engine, p->propagation, p->algorithm,
        hr_dnnl_either(r, DNNL_ARG_SRC, DNNL_ARG_DIFF_SRC),
        hr_dnnl_either(r, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_WEIGHTS),
        hr_dnnl_either(r, DNNL_ARG_BIAS, DNNL_ARG_DIFF_BIAS),
        hr_dnnl_either(r, DNNL_ARG_DST, DNNL_ARG_DIFF_DST), p->strides, p->gaps, p->pad_begin,
        p->pad_end, r->attributes);
}

static dnnl_status_t describe_grad_input(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return (is_transposed(r) ? hr_dnnl.deconvolution_backward_data_primitive_desc_create
                             : hr_dnnl.convolution_backward_data_primitive_desc_create)(
        out, r->engine, p->algorithm, hr_dnnl_argument(r, DNNL_ARG_DIFF_SRC),
        hr_dnnl_argument(r, DNNL_ARG_WEIGHTS), hr_dnnl_argument(r, DNNL_ARG_DIFF_DST), p->strides,
        p->gaps, p->pad_begin, p->pad_end, r->hint, r->attributes);
}

static dnnl_status_t describe_grad_weights(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return (is_transposed(r) ? hr_dnnl.deconvolution_backward_weights_primitive_desc_create
                             : hr_dnnl.convolution_backward_weights_primitive_desc_create)(
        out, r->engine, p->algorithm, hr_dnnl_argument(r, DNNL_ARG_SRC),
        hr_dnnl_argument(r, DNNL_ARG_DIFF_WEIGHTS), hr_dnnl_argument(r, DNNL_ARG_DIFF_BIAS),
        hr_dnnl_argument(r, DNNL_ARG_DIFF_DST), p->strides, p->gaps, p->pad_begin, p->pad_end,
        r->hint, r->attributes);
}

void hr_dnnl_state_conv(const hr_conv_problem *conv, hr_dnnl_problem *p) {
    p->algorithm =
        conv->variant.is_transposed ? dnnl_deconvolution_direct : dnnl_convolution_direct;
    p->kilobytes = HR_DNNL_CONV_KILOBYTES;
    for (int i = 0; i < conv->window.rank; i++) {
        const hr_window_axis *axis = &conv->window.axes[HR_MAX_SPATIAL - conv->window.rank + i];
        p->strides[i] = axis->stride;
        p->gaps[i] = axis->kernel > 1 ? axis->dilation - 1 : 0;
        p->pad_begin[i] = axis->pad_begin;
        p->pad_end[i] = axis->pad_end;
        if (conv->variant.is_transposed) /* less the output padding */
            p->pad_end[i] = (axis->in - 1) * axis->stride + (axis->kernel - 1) * axis->dilation +
                            1 - axis->pad_begin - axis->out;
    }
}

static hr_status start(hr_dnnl_job *job, hr_binding *binding, hr_conv_problem *conv) {
    static hr_dnnl_describer *const describers[] = {[HR_CONV_FORWARD] = describe_forward,
                                                    [HR_CONV_GRAD_INPUT] = describe_grad_input,
                                                    [HR_CONV_GRAD_WEIGHTS] = describe_grad_weights};
    const hr_call *call = &binding->calls[0];
    HR_TRY(hr_conv_problem_of(call, conv));
    hr_dnnl_start(job, binding, describers[conv->variant.pass],
                  call->node->op->flops(call) / HR_DNNL_FLOPS_PER_COST);
    hr_dnnl_state_conv(conv, &job->problem);
    return HR_OK;
}

hr_dnnl_tensor hr_dnnl_conv_weights(const hr_conv_problem *conv, hr_dtype dtype) {
    int first = conv->groups > 1;
    hr_shape shape = {conv->w.rank + first, {conv->groups}};
    for (int axis = 0; axis < conv->w.rank; axis++) shape.dims[first + axis] = conv->w.dims[axis];
    shape.dims[first] /= conv->groups;
    hr_dnnl_tensor weights = hr_dnnl_tensor_of(dtype, &shape, HR_ROW_MAJOR_FORMAT);
    if (conv->variant.is_transposed) hr_dnnl_swap_axes(&weights, first, first + 1);
    return weights;
}

static void add_weights(hr_dnnl_job *job, const hr_conv_problem *conv, int port,
                        const hr_value *value) {
    hr_dnnl_operand *weights =
        hr_dnnl_add(job, DNNL_ARG_WEIGHTS, HR_DNNL_WEIGHTS, hr_dnnl_input(port),
                    hr_dnnl_conv_weights(conv, value->tensor.dtype));
    if (value->is_constant) weights->constant = value;
}

static hr_format preferred_format(const hr_step *step) {
    return hr_format_of_layout(step->preferred_layout, step->outputs[0].value->tensor.shape.rank);
}

/* Blocked kernels read the few channels of an image as they are, rather than padded to a block. */
static hr_format input_format(const hr_step *step, const hr_step_port *x) {
    int64_t channels = x->value->tensor.shape.dims[1];
    hr_format format = preferred_format(step);
    bool is_image =
        channels > 0 && channels <= FEW_CHANNELS && hr_attr_int(step->nodes[0], "group", 1) == 1;
    return format.block && is_image && !x->format.block ? HR_ROW_MAJOR_FORMAT : format;
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    params *p = step->params;
    if (!hr_dnnl_accepts_type(step, node->input_count)) return false;
    hr_step_add_input(step, node->inputs[0]);
    p->weights_port = node->inputs[1]->is_constant ? -1 : hr_step_add_input(step, node->inputs[1]);
    p->bias_port = node->input_count > 2 ? hr_step_add_input(step, node->inputs[2]) : -1;
    hr_dnnl_chain_claim(step, 1, &p->chain);
    return true;
}

static void lay_out(hr_step *step) {
    hr_format format = input_format(step, &step->inputs[0]);
    hr_dnnl_use_format(step, 0, preferred_format(step));
    step->inputs[0].format = format;
    hr_dnnl_chain_lay_out(step, &((const params *)step->params)->chain);
}

static hr_status reshape(hr_binding *binding) {
    const params *p = binding->step->params;
    hr_dnnl_job job;
    hr_conv_problem conv;
    HR_TRY(hr_dnnl_chain_check(binding, &p->chain));
    HR_TRY(start(&job, binding, &conv));
    hr_dnnl_add_port(&job, DNNL_ARG_SRC, hr_dnnl_input(0));
    add_weights(&job, &conv, p->weights_port, binding->step->nodes[0]->inputs[1]);
    if (p->bias_port >= 0) hr_dnnl_add_port(&job, DNNL_ARG_BIAS, hr_dnnl_input(p->bias_port));
    hr_dnnl_add_port(&job, DNNL_ARG_DST, hr_dnnl_output(0));
    return hr_dnnl_submit_chain(&job, &p->chain);
}

const hr_kernel hr_dnnl_convolution = {
    HR_DNNL_KERNEL("convolution"),
    .ops = (const char *const[]){"Conv", "ConvTranspose", NULL},
    .params_size = sizeof(params),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = hr_dnnl_run,
};

/* ---- Gradients: the ports are dy, x and, unless constant, the weights ---- */

static bool makes_weights(const hr_step *step) {
    return ((const hr_conv_variant *)step->nodes[0]->op->variant)->pass == HR_CONV_GRAD_WEIGHTS;
}

static bool accepts_grad(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (!hr_dnnl_accepts_type(step, 3)) return false;
    for (int i = 0; i < (node->inputs[2]->is_constant ? 2 : 3); i++)
        hr_step_add_input(step, node->inputs[i]);
    return true;
}

/* What is read only for its shape stays as it is. */
static void lay_out_grad(hr_step *step) {
    step->inputs[0].format = preferred_format(step);
    if (makes_weights(step)) {
        step->inputs[1].format = input_format(step, &step->inputs[1]);
        return;
    }
    if (step->input_count > 2) step->inputs[2].format = HR_ROW_MAJOR_FORMAT;
    step->outputs[0].format = preferred_format(step);
}

static hr_status reshape_grad(hr_binding *binding) {
    const hr_step *step = binding->step;
    hr_dnnl_job job;
    hr_conv_problem conv;
    HR_TRY(start(&job, binding, &conv));
    job.problem.describe_hint = describe_forward;
    job.problem.propagation = dnnl_forward_training;
    hr_dnnl_add_port(&job, DNNL_ARG_DIFF_DST, hr_dnnl_input(0));
    if (makes_weights(step)) {
        hr_dnnl_add_port(&job, DNNL_ARG_SRC, hr_dnnl_input(1));
        hr_dnnl_add(&job, DNNL_ARG_DIFF_WEIGHTS, HR_DNNL_WEIGHTS | HR_DNNL_WRITTEN,
                    hr_dnnl_output(0), hr_dnnl_conv_weights(&conv, binding->out[0]->dtype));
        if (step->output_count > 1) hr_dnnl_add_port(&job, DNNL_ARG_DIFF_BIAS, hr_dnnl_output(1));
    } else {
        add_weights(&job, &conv, 2, step->nodes[0]->inputs[2]);
        hr_dnnl_add_port(&job, DNNL_ARG_DIFF_SRC, hr_dnnl_output(0));
    }
    return hr_dnnl_submit(&job);
}

const hr_kernel hr_dnnl_convolution_grad = {
    HR_DNNL_KERNEL("convolution_grad"),
    .ops = (const char *const[]){"ConvGradInput", "ConvGradWeights", "ConvTransposeGradInput",
                                 "ConvTransposeGradWeights", NULL},
    .accepts = accepts_grad,
    .lay_out = lay_out_grad,
    .reshape = reshape_grad,
    .run = hr_dnnl_run,
};
