#include "ops/nn/layer_norm.h"

#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/gradient.h"
#include "ops/nn/statistics.h"
#include "ops/rules.h"
#include "tensor/walk.h"

enum { COLUMN_BLOCK = 128 };

typedef struct job {
    const hr_call *call;
    hr_layer_norm norm;
    bool scales_rows;
} job;

#define TEMPLATE "ops/nn/layer_norm.inc"
#include "ops/common/each_float.inc"

hr_status hr_layer_norm_of(const hr_node *node, const hr_shape *x, hr_layer_norm *out_norm) {
    int axis;
    HR_TRY(hr_resolve_axis(hr_attr_int(node, "axis", -1), x->rank, &axis));
    *out_norm =
        (hr_layer_norm){axis, hr_shape_product(x, 0, axis), hr_shape_product(x, axis, x->rank),
                        hr_attr_float(node, "epsilon", 1e-5)};
    return HR_OK;
}

bool hr_layer_norm_is_per_column(const hr_layer_norm *norm, const hr_shape *x,
                                 const hr_shape *operand) {
    for (int axis = 0; axis < x->rank; axis++) {
        int own = axis - (x->rank - operand->rank);
        int64_t dim = own < 0 ? 1 : operand->dims[own],
                expected = axis < norm->axis ? 1 : x->dims[axis];
        if (dim != expected && (dim <= 1 || expected >= 0)) return false;
    }
    return true;
}

static hr_status infer(hr_call *call) {
    const hr_tensor *x = call->in[0];
    hr_layer_norm norm;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    HR_TRY(hr_layer_norm_of(call->node, &x->shape, &norm));
    for (int i = 1; i <= 2; i++) HR_TRY(hr_expect_broadcast(call, i, &x->shape));
    int64_t stash = hr_attr_int(call->node, "stash_type", HR_F32);
    if (stash < 0 || stash > HR_BF16 || !hr_dtype_is_float((hr_dtype)stash))
        return hr_fail(HR_INVALID,
                       "attribute 'stash_type' is %" PRId64 "; expected a floating-point type",
                       stash);
    hr_shape per_row = x->shape;
    for (int axis = norm.axis; axis < per_row.rank; axis++) per_row.dims[axis] = 1;
    hr_set_output(call, 0, x->dtype, &x->shape);
    for (int i = 1; i <= 2; i++) hr_set_output(call, i, (hr_dtype)stash, &per_row);
    return HR_OK;
}

static hr_affine normaliser_of(const job *j, const hr_tensor *x, const hr_runs *row) {
    hr_moments moments = hr_runs_moments(x, row);
    return (hr_affine){moments.mean, 1 / sqrt(moments.variance + j->norm.epsilon)};
}

static void normalise_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_call *call = j->call;
    const hr_tensor *y = call->out[0];
    for (int64_t i = begin; i < end; i++) {
        hr_runs row = hr_runs_of_row(i, j->norm.columns);
        hr_affine normaliser = normaliser_of(j, call->in[0], &row);
        hr_runs_map(y, call->in[0], normaliser, &row);
        if (j->scales_rows)
            FOR_FLOAT(y->dtype, scale_row)(y, y, call->in[1], hr_call_input(call, 2), &row);
        if (call->out_count > 1) hr_tensor_set_float(call->out[1], i, normaliser.mean);
        if (call->out_count > 2) hr_tensor_set_float(call->out[2], i, normaliser.factor);
    }
}

static hr_status run(const hr_call *call) {
    const hr_shape *x = &call->in[0]->shape;
    job j = {call, .scales_rows = true};
    HR_TRY(hr_layer_norm_of(call->node, x, &j.norm));
    for (int i = 1; i < call->in_count; i++)
        j.scales_rows &= hr_layer_norm_is_per_column(&j.norm, x, &call->in[i]->shape);
    hr_parallel_for(j.norm.rows, 4 * j.norm.columns, normalise_rows, &j);
    if (j.scales_rows || j.norm.columns == 0) return HR_OK;
    hr_walk walk;
    hr_walk_init(&walk, call->out[0]);
    for (int i = 1; i < call->in_count; i++) hr_walk_add(&walk, call->in[i]);
    hr_walk_simplify(&walk);
    hr_walk_parallel(&walk, 2, FOR_FLOAT(call->out[0]->dtype, scale_broadcast), (void *)call);
    return HR_OK;
}

static hr_status infer_grad(hr_call *call) {
    const hr_tensor *x = call->in[1], *scale = hr_call_input(call, 2);
    hr_layer_norm norm;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    HR_TRY(hr_expect_shape(call, 0, &x->shape));
    HR_TRY(hr_layer_norm_of(call->node, &x->shape, &norm));
    HR_TRY(hr_expect_count(call, 2, norm.columns));
    if (!scale && call->out_count > 1)
        return hr_fail(HR_INVALID, "%d outputs; expected 1 without a scale", call->out_count);
    for (int i = 0; i < call->out_count; i++)
        hr_set_output(call, i, x->dtype, i ? &scale->shape : &x->shape);
    call->scratch_bytes = (size_t)hr_max(norm.rows, 0) * sizeof(hr_affine);
    return HR_OK;
}

static void backpropagate_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_tensor *x = j->call->in[1], *dx = j->call->out[0], *scale = hr_call_input(j->call, 2);
    const hr_tensor *scaled = scale ? dx : j->call->in[0];
    hr_affine *normalisers = j->call->scratch;
    for (int64_t i = begin; i < end; i++) {
        hr_runs row = hr_runs_of_row(i, j->norm.columns);
        normalisers[i] = normaliser_of(j, x, &row);
        if (scale) FOR_FLOAT(x->dtype, scale_row)(dx, j->call->in[0], scale, NULL, &row);
        hr_norm_slope slope = {1, normalisers[i].mean, normalisers[i].factor,
                               hr_runs_sum(scaled, &row),
                               hr_runs_covariation(scaled, x, normalisers[i].mean, &row)};
        hr_runs_backpropagate(dx, scaled, x, slope, &row);
    }
}

static hr_status run_grad(const hr_call *call) {
    job j = {call};
    HR_TRY(hr_layer_norm_of(call->node, &call->in[1]->shape, &j.norm));
    hr_parallel_for(j.norm.rows, 6 * j.norm.columns, backpropagate_rows, &j);
    if (call->out_count > 1)
        hr_parallel_for(j.norm.columns, 2 * j.norm.rows, FOR_FLOAT(call->in[0]->dtype, sum_columns),
                        &j);
    return HR_OK;
}

static bool has_plain_parameters(const hr_node *node) {
    const hr_shape *x = &node->inputs[0]->tensor.shape, *scale = &node->inputs[1]->tensor.shape;
    hr_layer_norm norm;
    return x->rank > 0 && scale->rank >= 0 && hr_layer_norm_of(node, x, &norm) == HR_OK &&
           hr_layer_norm_is_per_column(&norm, x, scale) &&
           (!hr_node_input(node, 2) || hr_shape_equal(scale, &node->inputs[2]->tensor.shape));
}

static void gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    const hr_node *node = b->node;
    hr_value *dy = b->out_grads[0], *x = node->inputs[0], *scale = node->inputs[1];
    for (int i = 1; i < node->output_count; i++)
        if (b->out_grads[i]) {
            hr_emit_failure(
                e,
                hr_fail(HR_UNSUPPORTED,
                        "a gradient flows into the statistics; expected one for output 0 alone"));
            return;
        }
    bool wants_bias = hr_node_input(node, 2) && b->is_wanted[2];
    if (has_plain_parameters(node)) {
        hr_value *grads[3];
        int count = wants_bias || b->is_wanted[1] ? 3 : 1;
        hr_emit_many(e, "LayerNormalizationGrad", HR_IN(dy, x, scale), node->attrs, grads, count);
        for (int i = 0; i < hr_min(count, node->input_count); i++)
            if (b->is_wanted[i]) b->in_grads[i] = grads[i];
        return;
    }
    if (b->is_wanted[0])
        b->in_grads[0] = hr_emit(e, "LayerNormalizationGrad",
                                 HR_IN(hr_emit_binary(e, "Mul", dy, scale), x), node->attrs);
    if (b->is_wanted[1]) {
        hr_value *normalised =
            hr_emit(e, "LayerNormalization", HR_IN(x, hr_emit_scalar_like(e, x, 1)), node->attrs);
        b->in_grads[1] = hr_emit_unbroadcast(e, hr_emit_binary(e, "Mul", dy, normalised), scale);
    }
    if (wants_bias) b->in_grads[2] = hr_emit_unbroadcast(e, dy, node->inputs[2]);
}

static double flops(const hr_call *call) {
    return 8.0 * (double)hr_shape_count(&call->in[0]->shape);
}

#define ATTRIBUTES "axis:i epsilon:f stash_type:i"

const hr_op hr_layer_norm_ops[] = {
    {"LayerNormalization", ATTRIBUTES, 2, 3, 3, HR_OP_KEEPS_ROWS, .infer = infer, .run = run,
     .gradient = gradient, .flops = flops, .roles = "-gb"},
    {"LayerNormalizationGrad", ATTRIBUTES, 2, 3, 3, HR_OP_NOT_ONNX, .infer = infer_grad,
     .run = run_grad, .flops = flops, .is_gradient = true},
    {0},
};
