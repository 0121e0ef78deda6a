/* Views of a part: Slice and Split. */
#include "ops/shape/common.h"
#include "tensor/copy.h"

enum { STARTS = 1, ENDS, AXES, STEPS };

/* Per axis of the input. */
typedef struct selection {
    hr_shape shape;
    int64_t first[HR_MAX_RANK], step[HR_MAX_RANK];
} selection;

static void select_range(selection *part, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = part->shape.dims[axis], highest = step > 0 ? size : size - 1;
    start = hr_clamp(start < 0 ? start + size : start, 0, highest);
    /* Exporters write "to the end" as the largest 32-bit or 64-bit number, in both directions. */
    if (step < 0 && (end == INT32_MAX || end == INT64_MAX)) end = -size - 1;
    end = hr_clamp(end < 0 ? end + size : end, step > 0 ? 0 : -1, highest);
    /* A longer step takes one element as well, and might overflow a stride. */
    step = hr_clamp(step, -size - 1, size + 1);
    int64_t span = hr_max(step > 0 ? end - start : start - end, 0);
    part->shape.dims[axis] = hr_ceil_div(span, step > 0 ? step : -step);
    part->first[axis] = start;
    part->step[axis] = step;
}

/* Applies entry `index` of the bounds to `axis`. */
static hr_status select_axis(const hr_call *call, int index, int axis, selection *part) {
    const hr_tensor *steps = hr_call_input(call, STEPS);
    int64_t start, end, step = 1, size = part->shape.dims[axis];
    bool has_start = hr_operand_size(call->in[STARTS], index, &start);
    bool has_end = hr_operand_size(call->in[ENDS], index, &end);
    bool has_step = !steps || hr_operand_size(steps, index, &step);
    if (has_step && step == 0) return hr_fail(HR_INVALID, "the step along axis %d is 0", axis);
    if (has_start && has_end && has_step && size >= 0) {
        select_range(part, axis, start, end, step);
        return HR_OK;
    }
    bool reaches_end = has_end ? end >= INT32_MAX : end == size;
    if (start != 0 || step != 1 || !reaches_end) part->shape.dims[axis] = HR_UNKNOWN;
    return HR_OK;
}

static hr_status select_part(const hr_call *call, const hr_shape *whole, selection *out_part) {
    const hr_tensor *axes = hr_call_input(call, AXES);
    int64_t count = hr_shape_count(&(axes ? axes : call->in[STARTS])->shape);
    *out_part = (selection){.shape = *whole};
    for (int i = 0; i < whole->rank; i++) out_part->step[i] = 1;
    if (count < 0 || !hr_operand_is_known(axes))
        return hr_shape_unknown(whole->rank, &out_part->shape);
    uint32_t seen = 0;
    for (int i = 0; i < count; i++) {
        int axis;
        HR_TRY(hr_resolve_new_axis(axes ? hr_tensor_int(axes, i) : i, whole->rank, &seen, &axis));
        HR_TRY(select_axis(call, i, axis, out_part));
    }
    return HR_OK;
}

static hr_status check_bounds(const hr_call *call) {
    const hr_tensor *axes = hr_call_input(call, AXES);
    int64_t count = hr_shape_count(&(axes ? axes : call->in[STARTS])->shape);
    for (int i = STARTS; i <= STEPS; i++) {
        HR_TRY(hr_expect_index_vector(call, i));
        HR_TRY(hr_expect_count(call, i, count));
    }
    return HR_OK;
}

static hr_status infer_slice(hr_call *call) {
    selection part;
    HR_TRY(check_bounds(call));
    HR_TRY(select_part(call, &call->in[0]->shape, &part));
    hr_set_output(call, 0, call->in[0]->dtype, &part.shape);
    return HR_OK;
}

/* Sets the strides of the selected part of `whole`, and returns its offset. */
static int64_t view_part(const hr_call *call, const hr_tensor *whole, hr_tensor *view) {
    selection part;
    (void)select_part(call, &whole->shape, &part);
    int64_t offset = 0;
    for (int i = 0; i < whole->shape.rank; i++) {
        view->strides[i] = whole->strides[i] * (part.shape.dims[i] > 1 ? part.step[i] : 1);
        offset += part.first[i] * whole->strides[i];
    }
    return hr_shape_count(&part.shape) ? offset : 0;
}

static int64_t view_slice(const hr_call *call, int index, hr_tensor *view) {
    return view_part(call, call->in[0], view);
}

/* SliceGrad(gradient, starts, ends, axes, steps, shape): zeros, but for the selected part. */
enum { WHOLE_SHAPE = STEPS + 1 };

static hr_status infer_slice_grad(hr_call *call) {
    hr_shape whole;
    selection part;
    if (!hr_call_input(call, WHOLE_SHAPE))
        return hr_fail(HR_INVALID, "input %d is missing", WHOLE_SHAPE);
    HR_TRY(check_bounds(call));
    HR_TRY(hr_shape_of_operand(call, WHOLE_SHAPE, &whole));
    hr_set_output(call, 0, call->in[0]->dtype, &whole);
    if (whole.rank < 0 || !hr_shape_fits(&whole)) return HR_OK;
    HR_TRY(select_part(call, &whole, &part));
    return hr_expect_shape(call, 0, &part.shape);
}

static hr_status run_slice_grad(const hr_call *call) {
    const hr_tensor *whole = call->out[0];
    hr_tensor part = hr_tensor_borrow(call->in[0]);
    part.data = hr_element_at(whole, view_part(call, whole, &part));
    hr_tensor_fill(whole, NULL);
    hr_tensor_copy(&part, call->in[0]);
    return HR_OK;
}

static void slice_gradient(hr_backward *b) {
    const hr_node *node = b->node;
    hr_value *shape = hr_emit_unary(b->emitter, "Shape", node->inputs[0]);
    b->in_grads[0] = hr_emit(b->emitter, "SliceGrad",
                             HR_IN(b->out_grads[0], node->inputs[STARTS], node->inputs[ENDS],
                                   hr_node_input(node, AXES), hr_node_input(node, STEPS), shape),
                             HR_NO_ATTRS);
}

static hr_status split_as_given(hr_call *call, int axis) {
    int64_t total = 0, size = call->in[0]->shape.dims[axis];
    HR_TRY(hr_expect_index_vector(call, 1));
    HR_TRY(hr_expect_count(call, 1, call->out_count));
    bool is_known = true;
    for (int i = 0; i < call->out_count; i++) {
        int64_t *part = &call->out[i]->shape.dims[axis];
        if (!hr_operand_size(call->in[1], i, part))
            is_known = false;
        else if (*part < 0 || __builtin_add_overflow(total, *part, &total))
            return hr_fail(HR_INVALID, "part %d has the impossible size %" PRId64, i, *part);
    }
    if (is_known && !hr_dim_may_equal(total, size))
        return hr_fail(HR_INVALID, "the parts add up to %" PRId64 "; expected %" PRId64, total,
                       size);
    return HR_OK;
}

static hr_status infer_split(hr_call *call) {
    const hr_tensor *x = call->in[0];
    int axis, count = call->out_count;
    call->cursor = (struct hr_view_cursor){0};
    HR_TRY(hr_axis_of(call, 0, x->shape.rank, &axis));
    int64_t declared = hr_attr_int(call->node, "num_outputs", count), size = x->shape.dims[axis];
    if (declared != count)
        return hr_fail(HR_INVALID, "num_outputs is %" PRId64 "; expected %d", declared, count);
    for (int i = 0; i < count; i++) hr_set_output(call, i, x->dtype, &x->shape);
    if (hr_call_input(call, 1)) return split_as_given(call, axis);
    int64_t most = hr_ceil_div(hr_max(size, 0), count);
    for (int i = 0; count > 1 && i < count; i++)
        call->out[i]->shape.dims[axis] = size < 0 ? HR_UNKNOWN : hr_clamp(size - i * most, 0, most);
    return HR_OK;
}

static int64_t view_split(const hr_call *call, int index, hr_tensor *view) {
    const hr_tensor *x = call->in[0];
    int axis = hr_checked_axis(call, 0, x->shape.rank);
    struct hr_view_cursor *at = &((hr_call *)call)->cursor;
    if (at->index > index) *at = (struct hr_view_cursor){0};
    while (at->index < index) at->first += call->out[at->index++]->shape.dims[axis];
    memcpy(view->strides, x->strides, sizeof view->strides);
    return hr_shape_count(&view->shape) ? at->first * x->strides[axis] : 0;
}

static void split_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    const hr_node *node = b->node;
    hr_value **parts = hr_alloc(node->output_count, sizeof(hr_value *));
    if (!parts) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    for (int i = 0; i < node->output_count; i++)
        parts[i] = b->out_grads[i] ? b->out_grads[i]
                                   : hr_emit_zeros_shaped(e, node->inputs[0], node->outputs[i]);
    b->in_grads[0] = hr_emit(e, "Concat", (hr_values){parts, node->output_count},
                             HR_ATTRS(hr_int("axis", hr_attr_int(node, "axis", 0))));
    hr_free(parts);
}

enum { BOUNDS = 1 << STARTS | 1 << ENDS | 1 << AXES | 1 << STEPS };

const hr_op hr_slice_ops[] = {
    {"Slice", "", 3, 5, .flags = HR_OP_MOVES_DATA | HR_OP_KEEPS_RANK, .shape_operands = BOUNDS,
     .infer = infer_slice, .view = view_slice, .view_order = hr_keep_order,
     .gradient = slice_gradient, .roles = "+-"},
    {"SliceGrad", "", 3, 6, .flags = HR_OP_TAKES_HALF | HR_OP_NOT_ONNX,
     .shape_operands = BOUNDS | 1 << WHOLE_SHAPE, .infer = infer_slice_grad, .run = run_slice_grad,
     .is_gradient = true},
    {"Split", "axis:i num_outputs:i", 1, 2, HR_VARIADIC,
     .flags = HR_OP_MOVES_DATA | HR_OP_KEEPS_RANK, .shape_operands = 1 << 1, .infer = infer_split,
     .view = view_split, .view_order = hr_keep_order, .gradient = split_gradient},
    {0},
};
