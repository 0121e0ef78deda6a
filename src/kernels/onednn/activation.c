/* Activations and their gradients. Every tensor is seen as one vector, whatever its format. */
#include <math.h>

#include "kernels/activation_grad.h"
#include "kernels/onednn/elementwise.h"

enum { CHEAP = 1, SLOW = 8 };

/* oneDNN's alpha and beta are ours, unless the table fixes them. */
static const struct {
    dnnl_alg_kind_t algorithm, from_output;
    int cost;
    float fixed_alpha, fixed_beta;
} algorithms[HR_ACT_COUNT] = {
    [HR_ACT_RELU] = {dnnl_eltwise_relu, dnnl_eltwise_relu_use_dst_for_bwd, CHEAP},
    [HR_ACT_LEAKY_RELU] = {dnnl_eltwise_relu, dnnl_eltwise_relu_use_dst_for_bwd, CHEAP},
    [HR_ACT_CLIP] = {dnnl_eltwise_clip_v2, dnnl_eltwise_clip_v2_use_dst_for_bwd, CHEAP},
    [HR_ACT_SIGMOID] = {dnnl_eltwise_logistic, dnnl_eltwise_logistic_use_dst_for_bwd, SLOW},
    [HR_ACT_HARD_SIGMOID] = {dnnl_eltwise_hardsigmoid, .cost = CHEAP},
    [HR_ACT_HARD_SWISH] = {dnnl_eltwise_hardswish, .cost = CHEAP},
    [HR_ACT_SWISH] = {dnnl_eltwise_swish, .cost = SLOW},
    [HR_ACT_TANH] = {dnnl_eltwise_tanh, dnnl_eltwise_tanh_use_dst_for_bwd, SLOW},
    [HR_ACT_GELU_ERF] = {dnnl_eltwise_gelu_erf, .cost = SLOW},
    [HR_ACT_GELU_TANH] = {dnnl_eltwise_gelu_tanh, .cost = SLOW},
    [HR_ACT_ELU] = {dnnl_eltwise_elu, dnnl_eltwise_elu_use_dst_for_bwd, SLOW},
    [HR_ACT_SOFTPLUS] = {dnnl_alg_kind_undef}, /* oneDNN's falls below 0 for very negative x */
    [HR_ACT_MISH] = {dnnl_eltwise_mish, .cost = SLOW},
    [HR_ACT_EXP] = {dnnl_eltwise_exp, dnnl_eltwise_exp_use_dst_for_bwd, SLOW},
    [HR_ACT_LOG] = {dnnl_eltwise_log, .cost = SLOW},
    [HR_ACT_SQRT] = {dnnl_eltwise_sqrt, dnnl_eltwise_sqrt_use_dst_for_bwd, CHEAP},
    [HR_ACT_SQUARE] = {dnnl_eltwise_square, .cost = CHEAP},
    [HR_ACT_RECIPROCAL] = {dnnl_eltwise_pow, .cost = CHEAP, .fixed_alpha = 1, .fixed_beta = -1},
    [HR_ACT_ERF] = {dnnl_alg_kind_undef},
    [HR_ACT_ABS] = {dnnl_eltwise_abs, .cost = CHEAP},
    [HR_ACT_LINEAR] = {dnnl_eltwise_linear, .cost = CHEAP},
};

hr_dnnl_post_op hr_dnnl_activation_op(hr_activation activation) {
    hr_dnnl_post_op op = {algorithms[activation.kind].algorithm,
                          algorithms[activation.kind].fixed_alpha,
                          algorithms[activation.kind].fixed_beta};
    return op.alpha != 0 ? op : (hr_dnnl_post_op){op.algorithm, activation.alpha, activation.beta};
}

/* oneDNN's exp and log are wrong for denormals, and the first also for NaN. A leaky ReLU without a
 * slope it takes for ReLU. */
bool hr_dnnl_has_activation(hr_activation activation) {
    const hr_activation_kind kind = activation.kind;
    return algorithms[kind].algorithm && kind != HR_ACT_EXP && kind != HR_ACT_LOG &&
           (kind != HR_ACT_LEAKY_RELU || activation.alpha != 0);
}

/* Those that end in a clip would lose NaN, and the input of an exact GELU must be looked at. */
bool hr_dnnl_fuses_activation(hr_activation activation) {
    const hr_activation_kind kind = activation.kind;
    return kind != HR_ACT_RELU && kind != HR_ACT_CLIP && kind != HR_ACT_HARD_SIGMOID &&
           kind != HR_ACT_GELU_ERF;
}

static dnnl_status_t describe_forward(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return hr_dnnl.eltwise_forward_primitive_desc_create(
        out, r->engine, p->propagation, p->algorithm, r->descriptors[0], r->descriptors[0],
        p->alpha, p->beta, r->attributes);
}

static dnnl_status_t describe_backward(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return hr_dnnl.eltwise_backward_primitive_desc_create(
        out, r->engine, p->algorithm, r->descriptors[0], r->descriptors[0], r->descriptors[0],
        p->alpha, p->beta, r->hint, r->attributes);
}

static void start(hr_dnnl_job *job, hr_binding *binding, hr_dnnl_describer *describe,
                  hr_activation activation) {
    hr_dnnl_post_op op = hr_dnnl_activation_op(activation);
    hr_dnnl_start(job, binding, describe,
                  (double)hr_shape_count(&binding->out[0]->shape) *
                      algorithms[activation.kind].cost);
    job->problem.algorithm = op.algorithm;
    job->problem.alpha = op.alpha;
    job->problem.beta = op.beta;
}

hr_status hr_dnnl_apply_activation(hr_binding *binding, hr_activation activation,
                                   hr_dnnl_place source) {
    if (activation.kind == HR_ACT_RELU) return hr_dnnl_append_clip(binding, source, 0, INFINITY);
    if (activation.kind == HR_ACT_CLIP)
        return hr_dnnl_append_clip(binding, source, activation.alpha, activation.beta);
    if (activation.kind == HR_ACT_HARD_SIGMOID) {
        activation.kind = HR_ACT_LINEAR;
        HR_TRY(hr_dnnl_apply_activation(binding, activation, source));
        return hr_dnnl_append_clip(binding, hr_dnnl_output(0), 0, 1);
    }
    hr_dnnl_job job;
    hr_dnnl_tensor vector = hr_dnnl_flat(binding->out[0]);
    start(&job, binding, describe_forward, activation);
    hr_dnnl_add(&job, DNNL_ARG_SRC, 0, source, vector);
    hr_dnnl_add(&job, DNNL_ARG_DST, HR_DNNL_WRITTEN, hr_dnnl_output(0), vector);
    HR_TRY(hr_dnnl_submit(&job));
    if (activation.kind == HR_ACT_GELU_ERF) hr_dnnl_guard_gelu(binding, source);
    return HR_OK;
}

static bool accepts(hr_step *step) {
    hr_activation *activation = step->params;
    if (!hr_activation_of(step->nodes[0], activation)) return hr_step_decline(step, NULL);
    if (!hr_dnnl_has_activation(*activation))
        return hr_step_decline(step, "oneDNN lacks this function, or is wrong for some numbers");
    if (!hr_dnnl_accepts_type(step, 1)) return false;
    hr_step_add_input(step, step->nodes[0]->inputs[0]);
    step->in_place = 1;
    return true;
}

static void lay_out(hr_step *step) {
    hr_format format = step->inputs[step->input_count - 1].format;
    hr_dnnl_use_format(step, step->input_count,
                       hr_format_is_row_major(format) ? step->inputs[0].format : format);
}

static hr_status reshape(hr_binding *binding) {
    return hr_dnnl_apply_activation(binding, *(const hr_activation *)binding->step->params,
                                    hr_dnnl_input(0));
}

const hr_kernel hr_dnnl_activation = {
    HR_DNNL_KERNEL("activation"), .params_size = sizeof(hr_activation),
    .accepts = accepts,           .lay_out = lay_out,
    .reshape = reshape,           .run = hr_dnnl_run,
};

static bool accepts_grad(hr_step *step) {
    const hr_node *node = step->nodes[0];
    hr_activation *activation = step->params;
    *activation = hr_differentiated_activation(node);
    if (!(hr_slope_is_from_output(node) ? algorithms[activation->kind].from_output
                                        : algorithms[activation->kind].algorithm))
        return hr_step_decline(step, "oneDNN lacks this function");
    step->in_place = 1;
    return hr_dnnl_accepts_inputs(step, 2);
}

static hr_status reshape_grad(hr_binding *binding) {
    const hr_activation *activation = binding->step->params;
    bool from_output = hr_slope_is_from_output(binding->step->nodes[0]);
    hr_dnnl_job job;
    hr_dnnl_tensor vector = hr_dnnl_flat(binding->out[0]);
    start(&job, binding, describe_backward, *activation);
    job.problem.describe_hint = describe_forward;
    job.problem.propagation = dnnl_forward_training;
    if (from_output) job.problem.algorithm = algorithms[activation->kind].from_output;
    hr_dnnl_add(&job, DNNL_ARG_DIFF_DST, 0, hr_dnnl_input(0), vector);
    hr_dnnl_add(&job, from_output ? DNNL_ARG_DST : DNNL_ARG_SRC, 0, hr_dnnl_input(1), vector);
    hr_dnnl_add(&job, DNNL_ARG_DIFF_SRC, HR_DNNL_WRITTEN, hr_dnnl_output(0), vector);
    return hr_dnnl_submit(&job);
}

const hr_kernel hr_dnnl_activation_grad = {
    HR_DNNL_KERNEL("activation_grad"),
    .ops = (const char *const[]){"ActivationGrad", NULL},
    .params_size = sizeof(hr_activation),
    .accepts = accepts_grad,
    .lay_out = lay_out,
    .reshape = reshape_grad,
    .run = hr_dnnl_run,
};
