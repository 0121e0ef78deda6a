/* Softmax and log-softmax, and their gradients. */
#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/onednn/kernels.h"
#include "kernels/onednn/nan.h"
#include "tensor/copy.h"

enum { COST_PER_ELEMENT = 8 };

static dnnl_status_t describe_forward(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return hr_dnnl.softmax_forward_primitive_desc_create(out, r->engine, p->propagation,
                                                         p->algorithm, r->descriptors[0],
                                                         r->descriptors[0], 1, r->attributes);
}

static dnnl_status_t describe_backward(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    return hr_dnnl.softmax_backward_primitive_desc_create(
        out, r->engine, r->problem->algorithm, r->descriptors[0], r->descriptors[0],
        r->descriptors[0], 1, r->hint, r->attributes);
}

static bool accepts(hr_step *step) {
    step->in_place = 1;
    return hr_dnnl_accepts_inputs(step, step->nodes[0]->input_count);
}

/* The result with the softmax along axis 1. Unless that axis is split into blocks, any format is
 * [outer, axis, inner] in memory. */
static hr_dnnl_tensor lines_of(const hr_binding *binding, int axis) {
    const hr_tensor *y = binding->out[0];
    hr_dnnl_tensor whole = hr_dnnl_tensor_of(y->dtype, &y->shape, binding->step->outputs[0].format);
    if (whole.block && axis == 1) return whole;
    int64_t length = whole.dims[axis], inner = whole.strides[axis];
    hr_shape lines = {inner > 1 ? 3 : 2, {hr_dnnl_flat(y).dims[0] / length / inner, length, inner}};
    return hr_dnnl_tensor_of(y->dtype, &lines, HR_ROW_MAJOR_FORMAT);
}

typedef struct state {
    hr_dnnl_sequence sequence;
    hr_dnnl_tensor lines;
    bool is_forward, needs_refining;
} state;

static hr_status reshape(hr_binding *binding) {
    const hr_node *node = binding->step->nodes[0];
    const hr_shape *shape = &binding->out[0]->shape;
    bool is_backward = node->input_count == 2,
         is_log = hr_node_is(node, is_backward ? "LogSoftmaxGrad" : "LogSoftmax");
    int axis;
    HR_TRY(hr_resolve_axis(hr_attr_int(node, "axis", -1), shape->rank, &axis));
    hr_dnnl_tensor lines = lines_of(binding, axis);
    state *kept = binding->state;
    kept->lines = lines;
    kept->is_forward = !is_backward;
    kept->needs_refining = is_log && !is_backward && lines.type == dnnl_f32;
    unsigned roles = lines.block ? HR_DNNL_ACTIVATION : 0;
    hr_dnnl_job job;
    /* Threads share lines, so one line gains nothing from them. */
    int64_t count = hr_shape_count(shape);
    hr_dnnl_start(&job, binding, is_backward ? describe_backward : describe_forward,
                  count > shape->dims[axis] ? (double)count * COST_PER_ELEMENT : 0);
    job.problem.algorithm = is_log ? dnnl_softmax_log : dnnl_softmax_accurate;
    if (is_backward) {
        job.problem.describe_hint = describe_forward;
        job.problem.propagation = dnnl_forward_training;
        hr_dnnl_add(&job, DNNL_ARG_DST, roles, hr_dnnl_input(1), lines);
    }
    hr_dnnl_add(&job, is_backward ? DNNL_ARG_DIFF_DST : DNNL_ARG_SRC, roles, hr_dnnl_input(0),
                lines);
    hr_dnnl_add(&job, is_backward ? DNNL_ARG_DIFF_SRC : DNNL_ARG_DST, roles | HR_DNNL_WRITTEN,
                hr_dnnl_output(0), lines);
    return hr_dnnl_submit(&job);
}

/* Where the elements of one line lie. */
typedef struct line {
    int64_t first, length, stride;
    int shift;
} line;

static line line_at(const hr_binding *binding, int64_t index) {
    const hr_dnnl_tensor *lines = &((const state *)binding->state)->lines;
    const int shift = lines->block ? __builtin_ctz(lines->block) : 0;
    const int64_t inner = lines->strides[1] >> shift;
    return (line){index / inner * lines->strides[0] + (index % inner << shift), lines->dims[1],
                  lines->strides[1], shift};
}

static int64_t offset_in(line l, int64_t k) {
    return l.first + (k >> l.shift) * l.stride + (k & ((1 << l.shift) - 1));
}

/* oneDNN's logarithm of a sum near 1 rounds a log-probability near 0 away. Those of the other
 * classes are accurate, and give it back. */
static void refine_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const float nearly_certain = -1.0f / 512;
    const hr_binding *binding = argument;
    float *y = binding->out[0]->data;
    for (int64_t index = begin; index < end; index++) {
        const line l = line_at(binding, index);
        float *top = NULL;
        for (int64_t k = 0; k < l.length && !top; k++)
            if (y[offset_in(l, k)] > nearly_certain) top = &y[offset_in(l, k)];
        if (!top) continue;
        *top = -INFINITY;
        double others = 0;
        for (int64_t k = 0; k < l.length; k++) others += expf(y[offset_in(l, k)]);
        *top = (float)log1p(-others);
    }
}

/* In oneDNN, NaN or +inf spoils only its own element, and leaves the others 0. */
static void spread_nan(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_binding *binding = argument;
    hr_tensor *y = binding->out[0];
    for (int64_t index = begin; index < end; index++) {
        const line l = line_at(binding, index);
        bool has_nan = false;
        for (int64_t k = 0; k < l.length && !has_nan; k++)
            has_nan = isnan(hr_tensor_float(y, offset_in(l, k)));
        for (int64_t k = 0; has_nan && k < l.length; k++)
            hr_tensor_set_float(y, offset_in(l, k), NAN);
    }
}

static void mend_lines(const hr_binding *binding, hr_range_function *mend) {
    const hr_dnnl_tensor *lines = &((const state *)binding->state)->lines;
    hr_parallel_for(lines->dims[0] * lines->strides[1] / hr_max(lines->block, 1), lines->dims[1],
                    mend, (void *)binding);
    hr_tensor_zero_padding(binding->out[0]);
}

static hr_status run(const hr_binding *binding) {
    const state *kept = binding->state;
    HR_TRY(hr_dnnl_run(binding));
    if (kept->is_forward && hr_dnnl_holds_nan(binding->out[0])) mend_lines(binding, spread_nan);
    if (kept->needs_refining) mend_lines(binding, refine_lines);
    return HR_OK;
}

const hr_kernel hr_dnnl_softmax = {
    HR_DNNL_KERNEL_WITH_STATE("softmax", state),
    .ops = (const char *const[]){"Softmax", "LogSoftmax", "SoftmaxGrad", "LogSoftmaxGrad", NULL},
    .accepts = accepts,
    .lay_out = hr_dnnl_keep_format,
    .reshape = reshape,
    .run = run,
};
