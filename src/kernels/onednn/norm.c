/* Batch and layer normalisation, and their gradients. A gradient that needs the statistics of x
 * first runs the forward pass again, with the memory of dx for its result. */
#include "kernels/onednn/elementwise.h"
#include "ops/nn/layer_norm.h"

enum { COST_PER_ELEMENT = 3 };

/* What both kinds have in common. */
typedef struct norm {
    hr_binding *binding;
    hr_dnnl_describer *forward, *backward;
    hr_dnnl_tensor data; /* x, y and their gradients */
    int64_t parameter_count, statistic_count;
    hr_dnnl_place mean, variance;
    bool has_statistics; /* as inputs */
    bool is_frozen;      /* they do not follow from x */
} norm;

static void start(hr_dnnl_job *job, const norm *n, hr_dnnl_describer *describe) {
    hr_dnnl_start(job, n->binding, describe,
                  (double)hr_shape_count(&n->binding->out[0]->shape) * COST_PER_ELEMENT);
    job->problem.alpha = (float)hr_attr_float(n->binding->step->nodes[0], "epsilon", 1e-5);
    job->problem.flags = n->is_frozen ? dnnl_use_global_stats : 0;
}

static void add_vector(hr_dnnl_job *job, int argument, unsigned roles, hr_dnnl_place place,
                       int64_t length) {
    const hr_binding *binding = job->binding;
    hr_dtype dtype =
        place.area == HR_DNNL_SCRATCH
            ? HR_F32
            : (place.area == HR_DNNL_INPUT ? binding->in : binding->out)[place.index]->dtype;
    hr_dnnl_add(job, argument, roles | HR_DNNL_AS_F32, place, hr_dnnl_vector(dtype, length));
}

static void add_statistics(hr_dnnl_job *job, const norm *n, unsigned roles) {
    add_vector(job, DNNL_ARG_MEAN, roles, n->mean, n->statistic_count);
    add_vector(job, DNNL_ARG_VARIANCE, roles, n->variance, n->statistic_count);
}

static hr_dnnl_place scratch_vector(const norm *n, int64_t length) {
    return hr_dnnl_scratch(n->binding, (size_t)length * sizeof(float));
}

static void keep_statistics_in_scratch(norm *n) {
    n->mean = scratch_vector(n, n->statistic_count);
    n->variance = scratch_vector(n, n->statistic_count);
}

/* Port `x` is followed by `parameters` of the scale and the bias. */
static hr_status submit_forward(const norm *n, int x, int parameters, bool writes_statistics) {
    hr_dnnl_job job;
    start(&job, n, n->forward);
    hr_dnnl_add(&job, DNNL_ARG_SRC, HR_DNNL_ACTIVATION, hr_dnnl_input(x), n->data);
    hr_dnnl_add(&job, DNNL_ARG_DST, HR_DNNL_ACTIVATION | HR_DNNL_WRITTEN, hr_dnnl_output(0),
                n->data);
    for (int i = 0; i < parameters; i++) {
        job.problem.flags |= i ? dnnl_use_shift : dnnl_use_scale;
        add_vector(&job, i ? DNNL_ARG_SHIFT : DNNL_ARG_SCALE, 0, hr_dnnl_input(x + 1 + i),
                   n->parameter_count);
    }
    if (writes_statistics) job.problem.propagation = dnnl_forward_training;
    if (writes_statistics || n->has_statistics)
        add_statistics(&job, n, writes_statistics ? HR_DNNL_WRITTEN : 0);
    return hr_dnnl_submit(&job);
}

/* The ports are dy, x and perhaps the scale. oneDNN makes both parameters' gradients or neither. */
static hr_status submit_backward(norm *n) {
    const hr_step *step = n->binding->step;
    if (!n->has_statistics) {
        keep_statistics_in_scratch(n);
        HR_TRY(submit_forward(n, 1, 0, true));
    }
    hr_dnnl_job job;
    start(&job, n, n->backward);
    job.problem.describe_hint = n->forward;
    job.problem.propagation = dnnl_forward_training;
    hr_dnnl_add(&job, DNNL_ARG_DIFF_DST, HR_DNNL_ACTIVATION, hr_dnnl_input(0), n->data);
    hr_dnnl_add(&job, DNNL_ARG_SRC, HR_DNNL_ACTIVATION, hr_dnnl_input(1), n->data);
    hr_dnnl_add(&job, DNNL_ARG_DIFF_SRC, HR_DNNL_ACTIVATION | HR_DNNL_WRITTEN, hr_dnnl_output(0),
                n->data);
    add_statistics(&job, n, 0);
    if (step->input_count > 2) {
        job.problem.flags |= dnnl_use_scale | dnnl_use_shift;
        add_vector(&job, DNNL_ARG_SCALE, 0, hr_dnnl_input(2), n->parameter_count);
        /* Early versions insist on a bias here, which they do not read. */
        if (hr_node_is(step->nodes[0], "LayerNormalizationGrad"))
            add_vector(&job, DNNL_ARG_SHIFT, 0, scratch_vector(n, n->parameter_count),
                       n->parameter_count);
        for (int i = 1; i <= 2; i++) {
            hr_dnnl_place place =
                i < step->output_count ? hr_dnnl_output(i) : scratch_vector(n, n->parameter_count);
            add_vector(&job, i == 1 ? DNNL_ARG_DIFF_SCALE : DNNL_ARG_DIFF_SHIFT, HR_DNNL_WRITTEN,
                       place, n->parameter_count);
        }
    }
    return hr_dnnl_submit(&job);
}

/* ---- Batch ---- */

static dnnl_status_t describe_batch(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return hr_dnnl.batch_normalization_forward_primitive_desc_create(
        out, r->engine, p->propagation, r->descriptors[0], r->descriptors[0], p->alpha, p->flags,
        r->attributes);
}

static dnnl_status_t describe_batch_grad(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const_dnnl_memory_desc_t data = r->descriptors[0];
    return hr_dnnl.batch_normalization_backward_primitive_desc_create(
        out, r->engine, dnnl_backward, data, data, data, r->problem->alpha, r->problem->flags,
        r->hint, r->attributes);
}

static bool is_training(const hr_node *node) {
    return hr_attr_int(node, "training_mode", 0);
}

static bool accepts_batch(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (node->inputs[0]->tensor.shape.rank < 2) return hr_step_decline(step, "it has no channels");
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i]->tensor.dtype == HR_F64)
            return hr_step_decline(step, "a parameter is f64");
    for (int i = 1; !node->op->is_gradient && i < node->output_count; i++)
        if (node->outputs[i]->tensor.dtype != HR_F32)
            return hr_step_decline(step, "the running statistics are not f32");
    step->in_place = !node->op->is_gradient;
    return hr_dnnl_accepts_inputs(step, 1 + node->op->is_gradient);
}

static void lay_out_batch(hr_step *step) {
    int count = 1 + step->nodes[0]->op->is_gradient;
    hr_dnnl_use_format(step, count,
                       hr_dnnl_image_format(hr_dnnl_arriving_format(step, count),
                                            step->outputs[0].value->tensor.shape.rank));
}

/* As [N, C, space, 1], the rank for which every version of oneDNN generates code. */
static hr_dnnl_tensor planes_of(const hr_binding *binding) {
    const hr_tensor *y = binding->out[0];
    hr_shape shape = {
        4, {y->shape.dims[0], y->shape.dims[1], hr_shape_product(&y->shape, 2, y->shape.rank), 1}};
    hr_format format = binding->step->outputs[0].format;
    if (format.is_permuted || (!format.block && shape.dims[2] == 1))
        format = hr_format_of_layout(HR_CHANNELS_LAST, shape.rank);
    return hr_dnnl_tensor_of(y->dtype, &shape, format);
}

static hr_status reshape_batch(hr_binding *binding) {
    const hr_node *node = binding->step->nodes[0];
    int64_t channels = binding->out[0]->shape.dims[1];
    norm n = {.binding = binding,
              .forward = describe_batch,
              .backward = describe_batch_grad,
              .data = planes_of(binding),
              .parameter_count = channels,
              .statistic_count = channels,
              .mean = hr_dnnl_input(3),
              .variance = hr_dnnl_input(4),
              .has_statistics = !is_training(node)};
    n.is_frozen =
        n.has_statistics && !(node->op->is_gradient && hr_attr_int(node, "batch_moments", 0));
    if (node->op->is_gradient) return submit_backward(&n);
    if (n.has_statistics) return submit_forward(&n, 0, 2, false);
    keep_statistics_in_scratch(&n);
    HR_TRY(submit_forward(&n, 0, 2, true));
    double kept = hr_attr_float(node, "momentum", 0.9);
    for (int i = 1; i < node->output_count; i++)
        HR_TRY(hr_dnnl_apply_sum(
            binding, (hr_dnnl_place[]){hr_dnnl_input(2 + i), i == 1 ? n.mean : n.variance},
            (double[]){kept, 1 - kept}, 2, i));
    return HR_OK;
}

const hr_kernel hr_dnnl_batch_norm = {
    HR_DNNL_KERNEL("batch_norm"),
    .ops = (const char *const[]){"BatchNormalization", "BatchNormalizationGrad", NULL},
    .accepts = accepts_batch,
    .lay_out = lay_out_batch,
    .reshape = reshape_batch,
    .run = hr_dnnl_run,
};

/* ---- Layer ---- */

static dnnl_status_t describe_layer(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return hr_dnnl.layer_normalization_forward_primitive_desc_create(
        out, r->engine, p->propagation, r->descriptors[0], r->descriptors[0],
        hr_dnnl_argument(r, DNNL_ARG_MEAN), p->alpha, p->flags, r->attributes);
}

static dnnl_status_t describe_layer_grad(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    const_dnnl_memory_desc_t data = r->descriptors[0];
    return hr_dnnl.layer_normalization_backward_primitive_desc_create(
        out, r->engine, p->flags ? dnnl_backward : dnnl_backward_data, data, data, data,
        hr_dnnl_argument(r, DNNL_ARG_MEAN), p->alpha, p->flags, r->hint, r->attributes);
}

static bool accepts_layer(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (!node->op->is_gradient && node->output_count > 1)
        return hr_step_decline(step, "the statistics are outputs");
    step->in_place = !node->op->is_gradient;
    return hr_dnnl_accepts_inputs(step, node->input_count);
}

static hr_status reshape_layer(hr_binding *binding) {
    const hr_node *node = binding->step->nodes[0];
    const hr_tensor *y = binding->out[0];
    hr_layer_norm layer;
    HR_TRY(hr_layer_norm_of(node, &y->shape, &layer));
    norm n = {.binding = binding,
              .forward = describe_layer,
              .backward = describe_layer_grad,
              .data = hr_dnnl_tensor_of(y->dtype, &(hr_shape){2, {layer.rows, layer.columns}},
                                        HR_ROW_MAJOR_FORMAT),
              .parameter_count = layer.columns,
              .statistic_count = layer.rows};
    if (node->op->is_gradient) return submit_backward(&n);
    for (int i = 1; i < node->input_count; i++)
        if (!hr_layer_norm_is_per_column(&layer, &y->shape, &binding->in[i]->shape))
            return hr_fail(HR_UNSUPPORTED, "the scale or the bias is not one per column");
    return submit_forward(&n, 0, node->input_count - 1, false);
}

const hr_kernel hr_dnnl_layer_norm = {
    HR_DNNL_KERNEL("layer_norm"),
    .ops = (const char *const[]){"LayerNormalization", "LayerNormalizationGrad", NULL},
    .accepts = accepts_layer,
    .reshape = reshape_layer,
    .run = hr_dnnl_run,
};
