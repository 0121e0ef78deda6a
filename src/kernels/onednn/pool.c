/* Max and average pooling, and their gradients. */
#include "ops/nn/pool.h"

#include <float.h>
#include <math.h>

#include "base/integer.h"
#include "kernels/onednn/kernels.h"
#include "kernels/onednn/nan.h"

/* oneDNN generates code for each column of the window. */
enum { WIDEST_WINDOW = 1024 };

enum { PLACE_RANK = 2 + HR_MAX_SPATIAL };

static dnnl_status_t describe_forward(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return hr_dnnl.pooling_forward_primitive_desc_create(
        out, r->engine, p->propagation, p->algorithm,
        hr_dnnl_either(r, DNNL_ARG_SRC, DNNL_ARG_DIFF_SRC),
        hr_dnnl_either(r, DNNL_ARG_DST, DNNL_ARG_DIFF_DST), p->strides, p->kernel, p->gaps,
        p->pad_begin, p->pad_end, r->attributes);
}

static dnnl_status_t describe_backward(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    return hr_dnnl.pooling_backward_primitive_desc_create(
        out, r->engine, p->algorithm, hr_dnnl_argument(r, DNNL_ARG_DIFF_SRC),
        hr_dnnl_argument(r, DNNL_ARG_DIFF_DST), p->strides, p->kernel, p->gaps, p->pad_begin,
        p->pad_end, r->hint, r->attributes);
}

static hr_status state_window(const hr_pooling *pooling, hr_dnnl_problem *p) {
    if (pooling->is_irregular) return hr_fail(HR_UNSUPPORTED, "the windows differ in size");
    bool has_padding = false, overhangs = false;
    for (int i = 0; i < pooling->window.rank; i++) {
        const hr_window_axis *axis =
            &pooling->window.axes[HR_MAX_SPATIAL - pooling->window.rank + i];
        p->kernel[i] = axis->kernel;
        p->strides[i] = axis->stride;
        p->pad_begin[i] = axis->pad_begin;
        p->pad_end[i] =
            hr_max((axis->out - 1) * axis->stride + axis->kernel - axis->in - axis->pad_begin, 0);
        if (axis->dilation > 1 && axis->kernel > 1)
            return hr_fail(HR_UNSUPPORTED, "oneDNN is slow on dilated windows");
        if (hr_max(p->pad_begin[i], p->pad_end[i]) >= axis->kernel)
            return hr_fail(HR_UNSUPPORTED, "a window lies wholly in the padding");
        has_padding |= axis->pad_begin || axis->pad_end;
        overhangs |= p->pad_end[i] > axis->pad_end;
    }
    if (pooling->window.axes[HR_MAX_SPATIAL - 1].kernel > WIDEST_WINDOW)
        return hr_fail(HR_UNSUPPORTED, "the window is too wide");
    bool counts_padding = pooling->counts_padding && has_padding;
    if (counts_padding && overhangs)
        return hr_fail(HR_UNSUPPORTED, "oneDNN would count the overhang of ceil_mode as padding");
    p->algorithm = pooling->mode == HR_POOLING_MAX ? dnnl_pooling_max
                   : counts_padding                ? dnnl_pooling_avg_include_padding
                                                   : dnnl_pooling_avg_exclude_padding;
    return HR_OK;
}

/* In a pool and in its gradient, x is the last input. */
static hr_status start(hr_dnnl_job *job, hr_binding *binding, hr_dnnl_describer *describe,
                       hr_pooling *out_pooling) {
    const hr_call *call = &binding->calls[0];
    HR_TRY(hr_pooling_of(call->node, &call->in[call->in_count - 1]->shape, out_pooling));
    hr_dnnl_start(job, binding, describe, call->node->op->flops(call) / 2);
    return state_window(out_pooling, &job->problem);
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    int rank = node->inputs[0]->tensor.shape.rank;
    if (node->output_count > 1) return hr_step_decline(step, "oneDNN gives no indices");
    if (rank < 3 || rank > 2 + HR_MAX_SPATIAL)
        return hr_step_decline(step, "it has other than 1 to 3 spatial dimensions");
    return hr_dnnl_accepts_inputs(step, node->input_count);
}

static void lay_out(hr_step *step) {
    hr_format format = hr_dnnl_arriving_format(step, step->input_count);
    hr_dnnl_use_format(step, step->input_count,
                       hr_dnnl_image_format(format, step->outputs[0].value->tensor.shape.rank));
}

typedef struct state {
    hr_dnnl_sequence sequence;
    hr_pooling pooling;
    hr_dnnl_place maxima; /* in a gradient's scratch, laid out like dy */
} state;

static hr_status reshape(hr_binding *binding) {
    hr_dnnl_job job;
    HR_TRY(start(&job, binding, describe_forward, &((state *)binding->state)->pooling));
    hr_dnnl_add_port(&job, DNNL_ARG_SRC, hr_dnnl_input(0));
    hr_dnnl_add_port(&job, DNNL_ARG_DST, hr_dnnl_output(0));
    return hr_dnnl_submit(&job);
}

/* Whether any element is the type's lowest finite number. */
static bool holds_lowest(const hr_tensor *y) {
    size_t bytes = hr_tensor_bytes(y);
    if (y->dtype == HR_F32) {
        int found = 0;
        for (size_t i = 0; i < bytes / sizeof(float); i++)
            found |= ((const float *)y->data)[i] == -FLT_MAX;
        return found;
    }
    uint16_t lowest = y->dtype == HR_F16 ? 0xFBFF : 0xFF7F, found = 0;
    for (size_t i = 0; i < bytes / sizeof lowest; i++)
        found |= ((const uint16_t *)y->data)[i] == lowest;
    return found;
}

/* `at` is the batch, the channel, and a place along each of the window's three axes. */
static int64_t offset_of(const hr_tensor *tensor, const int64_t *at) {
    int64_t block = hr_max(tensor->block, 1),
            offset =
                at[0] * tensor->strides[0] + at[1] / block * tensor->strides[1] + at[1] % block;
    for (int axis = 2; axis < tensor->shape.rank; axis++)
        offset += at[axis + 2 + HR_MAX_SPATIAL - tensor->shape.rank] * tensor->strides[axis];
    return offset;
}

/* Stores the place in `x` of a window's first maximum, or of its last NaN. */
static void find_maximum(const hr_pooling *pooling, const hr_tensor *x, const int64_t *output,
                         int64_t *best) {
    hr_pooling_span spans[HR_MAX_SPATIAL];
    int64_t at[PLACE_RANK] = {output[0], output[1]}, taps = 1;
    for (int a = 0; a < HR_MAX_SPATIAL; a++) {
        spans[a] = hr_pooling_span_of(pooling, a, output[2 + a]);
        taps *= spans[a].count;
    }
    double largest = -INFINITY;
    memcpy(best, at, sizeof at);
    for (int64_t tap = 0; tap < taps; tap++) {
        for (int64_t a = HR_MAX_SPATIAL - 1, rest = tap; a >= 0; rest /= spans[a--].count)
            at[2 + a] = spans[a].first + rest % spans[a].count;
        double value = hr_tensor_float(x, offset_of(x, at));
        if (tap > 0 && !(value > largest) && !isnan(value)) continue;
        largest = value;
        memcpy(best, at, sizeof at);
    }
}

/* The place of element `index` of the pooled tensor `y`, counted in row-major order. */
static void find_output(const hr_pooling *pooling, const hr_tensor *y, int64_t index, int64_t *at) {
    const hr_window_axis *axes = pooling->window.axes;
    int64_t sizes[] = {y->shape.dims[0], y->shape.dims[1], axes[0].out, axes[1].out, axes[2].out};
    for (int axis = PLACE_RANK - 1; axis >= 0; index /= sizes[axis--])
        at[axis] = index % sizes[axis];
}

/* oneDNN skips NaN, and starts each maximum from the lowest finite number, which is what a window
 * of only -inf then gives. Results that may be such are worked out again. */
static void mend_maxima(const hr_pooling *pooling, const hr_tensor *x, hr_tensor *y, bool has_nan) {
    const double highest_suspect = -65504; /* the lowest f16 */
    for (int64_t i = 0, count = hr_shape_count(&y->shape); i < count; i++) {
        int64_t at[PLACE_RANK], best[PLACE_RANK];
        find_output(pooling, y, i, at);
        int64_t offset = offset_of(y, at);
        if (!has_nan && hr_tensor_float(y, offset) > highest_suspect) continue;
        find_maximum(pooling, x, at, best);
        hr_tensor_set_float(y, offset, hr_tensor_float(x, offset_of(x, best)));
    }
}

static hr_status run(const hr_binding *binding) {
    const hr_pooling *pooling = &((const state *)binding->state)->pooling;
    HR_TRY(hr_dnnl_run(binding));
    if (pooling->mode != HR_POOLING_MAX) return HR_OK;
    const bool has_nan = hr_dnnl_holds_nan(binding->in[0]);
    if (has_nan || holds_lowest(binding->out[0]))
        mend_maxima(pooling, binding->in[0], binding->out[0], has_nan);
    return HR_OK;
}

const hr_kernel hr_dnnl_pooling = {
    HR_DNNL_KERNEL_WITH_STATE("pooling", state),
    .ops = (const char *const[]){"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool",
                                 "AdaptivePool", NULL},
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};

/* Runs a max pool forward again, for the workspace that says where each maximum is. */
static hr_status find_maxima(hr_binding *binding, hr_dnnl_slot *out_workspace) {
    hr_dnnl_job job;
    hr_pooling pooling;
    HR_TRY(start(&job, binding, describe_forward, &pooling));
    job.problem.propagation = dnnl_forward_training;
    hr_dnnl_add_port(&job, DNNL_ARG_SRC, hr_dnnl_input(1));
    hr_dnnl_operand *maxima = hr_dnnl_add_port(&job, DNNL_ARG_DST, hr_dnnl_input(0));
    maxima->roles |= HR_DNNL_WRITTEN;
    maxima->place = ((state *)binding->state)->maxima =
        hr_dnnl_scratch(binding, hr_tensor_bytes(binding->in[0]));
    HR_TRY(hr_dnnl_submit(&job));
    *out_workspace = job.workspace;
    return HR_OK;
}

static hr_status reshape_grad(hr_binding *binding) {
    hr_dnnl_job job;
    hr_pooling *pooling = &((state *)binding->state)->pooling;
    HR_TRY(start(&job, binding, describe_backward, pooling));
    if (pooling->mode == HR_POOLING_MAX) HR_TRY(find_maxima(binding, &job.workspace));
    job.problem.describe_hint = describe_forward;
    job.problem.propagation = dnnl_forward_training;
    hr_dnnl_add_port(&job, DNNL_ARG_DIFF_DST, hr_dnnl_input(0));
    hr_dnnl_add_port(&job, DNNL_ARG_DIFF_SRC, hr_dnnl_output(0));
    return hr_dnnl_submit(&job);
}

static void redo_gradient(const hr_pooling *pooling, const hr_tensor *dy, const hr_tensor *x,
                          hr_tensor *dx) {
    memset(dx->data, 0, hr_tensor_bytes(dx));
    for (int64_t i = 0, count = hr_shape_count(&dy->shape); i < count; i++) {
        int64_t at[PLACE_RANK], best[PLACE_RANK];
        find_output(pooling, dy, i, at);
        find_maximum(pooling, x, at, best);
        const int64_t offset = offset_of(dx, best);
        hr_tensor_set_float(dx, offset,
                            hr_tensor_float(dx, offset) + hr_tensor_float(dy, offset_of(dy, at)));
    }
}

/* Where oneDNN misses a window's maximum, its gradient goes astray too. */
static hr_status run_grad(const hr_binding *binding) {
    const state *s = binding->state;
    HR_TRY(hr_dnnl_run(binding));
    if (s->pooling.mode != HR_POOLING_MAX) return HR_OK;
    hr_tensor maxima = hr_tensor_borrow(binding->in[0]);
    maxima.data = (char *)binding->scratch + s->maxima.index;
    if (holds_lowest(&maxima) || hr_dnnl_holds_nan(binding->in[1]))
        redo_gradient(&s->pooling, binding->in[0], binding->in[1], binding->out[0]);
    return HR_OK;
}

const hr_kernel hr_dnnl_pooling_grad = {
    HR_DNNL_KERNEL_WITH_STATE("pooling_grad", state),
    .ops = (const char *const[]){"MaxPoolGrad", "AveragePoolGrad", "GlobalMaxPoolGrad",
                                 "GlobalAveragePoolGrad", "AdaptivePoolGrad", NULL},
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape_grad,
    .run = run_grad,
};
