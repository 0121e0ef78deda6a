/* Operators that move each sample of a batch along a time axis: ReverseSequence, TensorScatter. */
#include "ops/common/gradient.h"
#include "ops/shape/rows.h"
#include "tensor/copy.h"

static hr_status infer_reverse_sequence(hr_call *call) {
    const hr_tensor *x = call->in[0];
    int64_t batch_axis = hr_attr_int(call->node, "batch_axis", 1);
    int64_t time_axis = hr_attr_int(call->node, "time_axis", 0);
    if (batch_axis < 0 || batch_axis > 1 || time_axis != 1 - batch_axis)
        return hr_fail(HR_INVALID,
                       "batch_axis is %" PRId64 " and time_axis %" PRId64 "; expected 0 and 1 in "
                       "either order",
                       batch_axis, time_axis);
    HR_TRY(hr_expect_rank(call, 0, 2, HR_MAX_RANK));
    HR_TRY(hr_expect_type(call, 1, HR_INDICES));
    HR_TRY(hr_expect_shape(call, 1, &(hr_shape){1, {x->shape.dims[batch_axis]}}));
    hr_reserve_rows(call, hr_shape_product(&x->shape, 0, 2));
    hr_set_output(call, 0, x->dtype, &x->shape);
    return HR_OK;
}

static hr_status run_reverse_sequence(const hr_call *call) {
    const hr_shape *shape = &call->in[0]->shape;
    bool is_batch_first = hr_attr_int(call->node, "batch_axis", 1) == 0;
    int64_t batch = shape->dims[!is_batch_first], steps = shape->dims[is_batch_first];
    int64_t sample_stride = is_batch_first ? steps : 1, step_stride = is_batch_first ? 1 : batch;
    hr_row_map map = {call->scratch, 1, batch * steps, batch * steps,
                      hr_shape_product(shape, 2, shape->rank)};
    for (int64_t sample = 0; sample < batch; sample++) {
        int64_t length = hr_index_at(call->in[1], sample), first = sample * sample_stride;
        if (length < 0 || length > steps)
            return hr_fail(HR_INVALID, "a sequence length is %" PRId64 "; expected 0 to %" PRId64,
                           length, steps);
        for (int64_t t = 0; t < steps; t++)
            map.rows[first + t * step_stride] =
                first + (t < length ? length - 1 - t : t) * step_stride;
    }
    hr_take_rows(&map, call->out[0], call->in[0]);
    return HR_OK;
}

static void reverse_sequence_gradient(hr_backward *b) {
    b->in_grads[0] = hr_emit(b->emitter, "ReverseSequence",
                             HR_IN(b->out_grads[0], b->node->inputs[1]), b->node->attrs);
}

static const char *const write_modes[] = {"linear", "circular", NULL};

static hr_status infer_tensor_scatter(hr_call *call) {
    const hr_shape *cache = &call->in[0]->shape;
    hr_shape update = *cache;
    int axis, is_circular;
    HR_TRY(hr_attr_choice(call->node, "mode", write_modes, &is_circular));
    HR_TRY(hr_axis_of(call, -2, cache->rank, &axis));
    if (axis == 0) return hr_fail(HR_INVALID, "the axis is 0, which is that of the batch");
    update.dims[axis] = HR_UNKNOWN;
    HR_TRY(hr_expect_same_type(call, 0, 2));
    HR_TRY(hr_expect_shape(call, 1, &update));
    HR_TRY(hr_expect_type(call, 2, HR_INDICES));
    HR_TRY(hr_expect_shape(call, 2, &(hr_shape){1, {cache->dims[0]}}));
    if (cache->dims[axis] >= 0 && call->in[1]->shape.dims[axis] > cache->dims[axis])
        return hr_fail(HR_INVALID, "the update is %s, which is longer than the cache of %s",
                       hr_shape_show(&call->in[1]->shape).text, hr_shape_show(cache).text);
    hr_set_output(call, 0, call->in[0]->dtype, cache);
    return HR_OK;
}

static void copy_steps(const hr_tensor *to, int64_t to_first, const hr_tensor *from,
                       int64_t from_first, int axis, int64_t count) {
    hr_tensor to_band = hr_tensor_band(to, axis, to_first, count);
    hr_tensor from_band = hr_tensor_band(from, axis, from_first, count);
    hr_tensor_copy(&to_band, &from_band);
}

static hr_status run_tensor_scatter(const hr_call *call) {
    const hr_tensor *update = call->in[1], *starts = hr_call_input(call, 2), *y = call->out[0];
    int axis = hr_checked_axis(call, -2, y->shape.rank), is_circular;
    int64_t batch = y->shape.dims[0], room = y->shape.dims[axis], steps = update->shape.dims[axis];
    HR_TRY(hr_attr_choice(call->node, "mode", write_modes, &is_circular));
    for (int64_t sample = 0; starts && sample < batch; sample++) {
        int64_t start = hr_index_at(starts, sample);
        if (start < 0 || (!is_circular && start > room - steps))
            return hr_fail(HR_INVALID,
                           "%" PRId64 " steps from index %" PRId64
                           " do not fit a cache of %" PRId64,
                           steps, start, room);
    }
    hr_tensor_copy(y, call->in[0]);
    for (int64_t sample = 0; sample < batch; sample++) {
        hr_tensor to = hr_tensor_band(y, 0, sample, 1), from = hr_tensor_band(update, 0, sample, 1);
        int64_t start = starts ? hr_index_at(starts, sample) % room : 0;
        int64_t before_end = hr_min(steps, room - start);
        copy_steps(&to, start, &from, 0, axis, before_end);
        copy_steps(&to, 0, &from, before_end, axis, steps - before_end);
    }
    return HR_OK;
}

/* For each element of the update, its place along the axis of the cache. */
static hr_value *emit_written_places(hr_emitter *e, const hr_node *node, int axis) {
    hr_value *update = node->inputs[1], *starts = hr_node_input(node, 2), *sizes[2];
    for (int i = 0; i < 2; i++)
        sizes[i] = hr_emit_binary(e, "Gather", hr_emit_unary(e, "Shape", node->inputs[i]),
                                  hr_emit_int(e, axis));
    int64_t along[HR_MAX_RANK], across[HR_MAX_RANK];
    int rank = update->tensor.shape.rank;
    for (int i = 0; i < rank; i++) {
        along[i] = i == axis ? -1 : 1;
        across[i] = i == 0 ? -1 : 1;
    }
    hr_value *places =
        hr_emit(e, "Range", HR_IN(hr_emit_int(e, 0), sizes[1], hr_emit_int(e, 1)), HR_NO_ATTRS);
    places = hr_emit_binary(e, "Reshape", places, hr_emit_ints(e, along, rank));
    if (starts) {
        starts = hr_emit_binary(e, "Reshape", hr_emit_cast(e, starts, HR_I64),
                                hr_emit_ints(e, across, rank));
        places = hr_emit_binary(e, "Mod", hr_emit_binary(e, "Add", places, starts), sizes[0]);
    }
    return hr_emit_binary(e, "Expand", places, hr_emit_unary(e, "Shape", update));
}

static void tensor_scatter_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    hr_value *dy = b->out_grads[0], *update = b->node->inputs[1];
    int axis = 0;
    if (e->status == HR_OK)
        e->status =
            hr_resolve_axis(hr_attr_int(b->node, "axis", -2), update->tensor.shape.rank, &axis);
    if (e->status != HR_OK) return;
    if (b->is_wanted[0])
        b->in_grads[0] =
            hr_emit(e, "TensorScatter",
                    HR_IN(dy, hr_emit_zeros_shaped(e, dy, update), hr_node_input(b->node, 2)),
                    b->node->attrs);
    if (b->is_wanted[1])
        b->in_grads[1] =
            hr_emit(e, "GatherElements", HR_IN(dy, emit_written_places(e, b->node, axis)),
                    HR_ATTRS(hr_int("axis", axis)));
}

const hr_op hr_timeline_ops[] = {
    {"ReverseSequence", "batch_axis:i time_axis:i", 2, 2, .flags = HR_OP_MOVES_DATA,
     .infer = infer_reverse_sequence, .run = run_reverse_sequence,
     .gradient = reverse_sequence_gradient},
    {"TensorScatter", "axis:i mode:s", 2, 3, .flags = HR_OP_TAKES_HALF,
     .infer = infer_tensor_scatter, .run = run_tensor_scatter, .gradient = tensor_scatter_gradient},
    {0},
};
