/* Normalisations with a scale and a bias per channel: batch, instance and group.
 *
 * BatchNormalizationGrad(dy, x, scale, mean, variance) -> dx, dscale, dbias takes the attributes of
 * the forward node. In training mode it works out the batch's statistics again.
 *
 * BatchMoments(x) -> mean, variance gives those statistics by themselves, and passes no gradient.
 * The attribute batch_moments says that a normalisation's mean and variance are these: its
 * gradient is then that of training mode. */
#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/gradient.h"
#include "ops/nn/statistics.h"
#include "ops/rules.h"

static double epsilon_of(const hr_node *node) {
    return hr_attr_float(node, "epsilon", 1e-5);
}

static bool is_training(const hr_node *node) {
    return hr_attr_int(node, "training_mode", 0);
}

static bool has_batch_moments(const hr_node *node) {
    return hr_attr_int(node, "batch_moments", 0);
}

/* Input `x` is followed by vectors with an element per channel. Output 0 is like x. */
static hr_status infer_channels(hr_call *call, int x, int lowest_rank) {
    HR_TRY(hr_expect_rank(call, x, lowest_rank, HR_MAX_RANK));
    const hr_shape *shape = &call->in[x]->shape;
    hr_shape channels = {1, {shape->rank > 1 ? shape->dims[1] : 1}};
    for (int i = x; i < call->in_count; i++) HR_TRY(hr_expect_type(call, i, HR_FLOATS));
    for (int i = x + 1; i < call->in_count; i++) HR_TRY(hr_expect_shape(call, i, &channels));
    hr_set_output(call, 0, call->in[x]->dtype, shape);
    return HR_OK;
}

static void for_each_channel(const hr_call *call, hr_range_function *function) {
    int64_t channels = call->in[2]->shape.dims[0];
    hr_parallel_for(channels, hr_shape_count(&call->in[0]->shape) / hr_max(channels, 1), function,
                    (void *)call);
}

static double flops(const hr_call *call) {
    return 2.0 * (double)hr_shape_count(&call->in[0]->shape);
}

/* ---- Batch ---- */

static hr_status infer_batch(hr_call *call) {
    if (call->out_count > 1 && !is_training(call->node))
        return hr_fail(HR_INVALID, "%d outputs; expected 1 unless training_mode is set",
                       call->out_count);
    for (int i = 1; i <= 2; i++)
        hr_set_output(call, i, call->in[2 + i]->dtype, &call->in[2 + i]->shape);
    return infer_channels(call, 0, 1);
}

static hr_moments stored_moments(const hr_call *call, int64_t channel) {
    return (hr_moments){hr_tensor_float(call->in[3], channel),
                        hr_tensor_float(call->in[4], channel)};
}

static void set_channel(const hr_call *call, int output, int64_t channel, double value) {
    if (output < call->out_count) hr_tensor_set_float(call->out[output], channel, value);
}

static void normalise_channels(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    double epsilon = epsilon_of(call->node), kept = hr_attr_float(call->node, "momentum", 0.9);
    bool trains = is_training(call->node);
    for (int64_t c = begin; c < end; c++) {
        hr_runs runs = hr_runs_of_channel(&call->in[0]->shape, c);
        hr_moments stored = stored_moments(call, c),
                   used = trains ? hr_runs_moments(call->in[0], &runs) : stored;
        hr_affine affine = {used.mean,
                            hr_tensor_float(call->in[1], c) / sqrt(used.variance + epsilon),
                            hr_tensor_float(call->in[2], c)};
        hr_runs_map(call->out[0], call->in[0], affine, &runs);
        set_channel(call, 1, c, stored.mean * kept + used.mean * (1 - kept));
        set_channel(call, 2, c, stored.variance * kept + used.variance * (1 - kept));
    }
}

static hr_status run_batch(const hr_call *call) {
    for_each_channel(call, normalise_channels);
    return HR_OK;
}

static hr_status infer_batch_grad(hr_call *call) {
    HR_TRY(hr_expect_same_type(call, 0, 2));
    HR_TRY(hr_expect_shape(call, 0, &call->in[1]->shape));
    for (int i = 1; i <= 2; i++) hr_set_output(call, i, call->in[2]->dtype, &call->in[2]->shape);
    return infer_channels(call, 1, 1);
}

static void backpropagate_channels(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    const hr_tensor *dy = call->in[0], *x = call->in[1];
    double epsilon = epsilon_of(call->node);
    bool measures = is_training(call->node) && hr_shape_count(&x->shape) > 0,
         trains = measures || has_batch_moments(call->node);
    for (int64_t c = begin; c < end; c++) {
        hr_runs runs = hr_runs_of_channel(&x->shape, c);
        hr_moments used = measures ? hr_runs_moments(x, &runs) : stored_moments(call, c);
        hr_norm_slope slope = {hr_tensor_float(call->in[2], c), used.mean,
                               1 / sqrt(used.variance + epsilon), hr_runs_sum(dy, &runs),
                               hr_runs_covariation(dy, x, used.mean, &runs)};
        if (trains)
            hr_runs_backpropagate(call->out[0], dy, x, slope, &runs);
        else
            hr_runs_map(call->out[0], dy,
                        (hr_affine){.factor = slope.gain * slope.inverse_deviation}, &runs);
        set_channel(call, 1, c, slope.covariation * slope.inverse_deviation);
        set_channel(call, 2, c, slope.sum);
    }
}

static hr_status run_batch_grad(const hr_call *call) {
    for_each_channel(call, backpropagate_channels);
    return HR_OK;
}

/* Frozen statistics shift and scale x as the bias and the scale do, so theirs follow from those. */
static void emit_statistics_gradients(hr_backward *b, hr_value *dscale, hr_value *dbias) {
    hr_emitter *e = b->emitter;
    hr_value *variance = b->node->inputs[4],
             *scale = hr_emit_binary(e, "CastLike", b->node->inputs[1], variance);
    hr_value *widened = hr_emit_with_scalar(e, "Add", variance, epsilon_of(b->node));
    hr_value *divisors[] = {hr_emit_unary(e, "Sqrt", widened),
                            hr_emit_binary(e, "Add", widened, widened)};
    hr_value *sums[] = {dbias, dscale};
    for (int i = 0; i < 2; i++) {
        if (!b->is_wanted[3 + i]) continue;
        hr_value *scaled =
            hr_emit_binary(e, "Mul", hr_emit_binary(e, "CastLike", sums[i], variance), scale);
        b->in_grads[3 + i] = hr_emit_unary(e, "Neg", hr_emit_binary(e, "Div", scaled, divisors[i]));
    }
}

/* No gradient flows through the running statistics of training mode. */
static void batch_gradient(hr_backward *b) {
    hr_value *const *in = b->node->inputs, *grads[3];
    if (!b->out_grads[0]) return;
    hr_emit_many(b->emitter, "BatchNormalizationGrad",
                 HR_IN(b->out_grads[0], in[0], in[1], in[3], in[4]), b->node->attrs, grads, 3);
    for (int i = 0; i < 3; i++)
        if (b->is_wanted[i]) b->in_grads[i] = grads[i];
    if (!is_training(b->node) && !has_batch_moments(b->node) &&
        (b->is_wanted[3] || b->is_wanted[4]))
        emit_statistics_gradients(b, grads[1], grads[2]);
}

static hr_status infer_moments(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_rank(call, 0, 1, HR_MAX_RANK));
    const hr_tensor *x = call->in[0];
    for (int i = 0; i < 2; i++)
        hr_set_output(call, i, x->dtype,
                      &(hr_shape){1, {x->shape.rank > 1 ? x->shape.dims[1] : 1}});
    return HR_OK;
}

static void measure_channels(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    for (int64_t c = begin; c < end; c++) {
        hr_runs runs = hr_runs_of_channel(&call->in[0]->shape, c);
        hr_moments moments = hr_runs_moments(call->in[0], &runs);
        set_channel(call, 0, c, moments.mean);
        set_channel(call, 1, c, moments.variance);
    }
}

static hr_status run_moments(const hr_call *call) {
    int64_t channels = call->out[0]->shape.dims[0];
    hr_parallel_for(channels, hr_shape_count(&call->in[0]->shape) / channels, measure_channels,
                    (void *)call);
    return HR_OK;
}

/* ---- Instance and group ---- */

static hr_status infer_group(hr_call *call) {
    HR_TRY(infer_channels(call, 0, 2));
    int64_t channels = call->in[0]->shape.dims[1],
            groups = hr_attr_int(call->node, "num_groups", 1);
    if (groups > 0 && (channels < 0 || channels % groups == 0)) return HR_OK;
    return hr_fail(HR_INVALID,
                   "attribute 'num_groups' is %" PRId64
                   "; expected a divisor of the channels of %s",
                   groups, hr_shape_show(&call->in[0]->shape).text);
}

static int64_t group_count(const hr_call *call) {
    return hr_attr_int(call->node, "num_groups", call->in[0]->shape.dims[1]);
}

static void normalise_groups(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    const hr_tensor *x = call->in[0];
    int64_t channels = x->shape.dims[1], members = channels / group_count(call);
    int64_t plane = hr_shape_product(&x->shape, 2, x->shape.rank);
    double epsilon = epsilon_of(call->node);
    for (int64_t group = begin; group < end; group++) {
        hr_runs runs = hr_runs_of_row(group, members * plane);
        hr_moments moments = hr_runs_moments(x, &runs);
        double deviation = sqrt(moments.variance + epsilon);
        for (int64_t row = group * members; row < (group + 1) * members; row++) {
            int64_t c = row % channels;
            runs = hr_runs_of_row(row, plane);
            hr_affine affine = {moments.mean, hr_tensor_float(call->in[1], c) / deviation,
                                hr_tensor_float(call->in[2], c)};
            hr_runs_map(call->out[0], x, affine, &runs);
        }
    }
}

static hr_status run_group(const hr_call *call) {
    int64_t count = call->in[0]->shape.dims[0] * group_count(call);
    hr_parallel_for(count, 3 * hr_shape_count(&call->in[0]->shape) / count, normalise_groups,
                    (void *)call);
    return HR_OK;
}

static hr_value *emit_channel_sums(hr_emitter *e, hr_value *planes) {
    return hr_emit(e, "ReduceSum", HR_IN(planes, HR_INTS(e, 0, 2)),
                   HR_ATTRS(hr_int("keepdims", 0)));
}

/* Each group is a row of a layer normalisation, with x seen as [N, groups, rest]. */
static void group_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    hr_value *x = b->node->inputs[0], *scale = b->node->inputs[1];
    hr_value *by_plane = HR_INTS(e, 0, 0, -1),
             *by_group = HR_INTS(e, 0, hr_attr_int(b->node, "num_groups", 0), -1);
    hr_value *dy = hr_emit_binary(e, "Reshape", b->out_grads[0], by_plane),
             *rows = hr_emit_binary(e, "Reshape", x, by_group);
    hr_attrs attrs = HR_ATTRS(hr_float("epsilon", epsilon_of(b->node)));
    if (b->is_wanted[0]) {
        hr_value *scaled =
            hr_emit_binary(e, "Mul", dy, hr_emit_binary(e, "Unsqueeze", scale, HR_INTS(e, 1)));
        hr_value *dx = hr_emit(e, "LayerNormalizationGrad",
                               HR_IN(hr_emit_binary(e, "Reshape", scaled, by_group), rows), attrs);
        b->in_grads[0] = hr_emit_reshape_as(e, dx, x);
    }
    if (b->is_wanted[1]) {
        hr_value *normalised =
            hr_emit(e, "LayerNormalization", HR_IN(rows, hr_emit_scalar_like(e, x, 1)), attrs);
        normalised = hr_emit_reshape_as(e, normalised, dy);
        b->in_grads[1] = emit_channel_sums(e, hr_emit_binary(e, "Mul", dy, normalised));
    }
    if (b->is_wanted[2]) b->in_grads[2] = emit_channel_sums(e, dy);
}

#define BATCH_ATTRIBUTES "epsilon:f momentum:f training_mode:i batch_moments:i"

const hr_op hr_channel_norm_ops[] = {
    {"BatchNormalization", BATCH_ATTRIBUTES, 5, 5, 3, HR_OP_KEEPS_ROWS | HR_OP_KEEPS_RANK,
     .infer = infer_batch, .run = run_batch, .gradient = batch_gradient, .flops = flops,
     .keeps_channels = true, .roles = "-gbmv"},
    {"BatchNormalizationGrad", BATCH_ATTRIBUTES, 5, 5, 3, HR_OP_NOT_ONNX, .infer = infer_batch_grad,
     .run = run_batch_grad, .flops = flops, .is_gradient = true},
    {"BatchMoments", "", 1, 1, 2, HR_OP_NOT_ONNX, .infer = infer_moments, .run = run_moments,
     .gradient = hr_zero_gradient, .flops = flops},
    {"InstanceNormalization", "epsilon:f", 3, 3, 1, HR_OP_KEEPS_ROWS | HR_OP_KEEPS_RANK,
     .infer = infer_group, .run = run_group, .gradient = group_gradient, .flops = flops,
     .roles = "-gb"},
    {"GroupNormalization", "epsilon:f num_groups:i! stash_type:i", 3, 3, 1,
     HR_OP_KEEPS_ROWS | HR_OP_KEEPS_RANK, .infer = infer_group, .run = run_group,
     .gradient = group_gradient, .flops = flops, .roles = "-gb"},
    {0},
};
