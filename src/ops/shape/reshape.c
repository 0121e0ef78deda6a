/* Views that keep the elements in their order: Reshape, Flatten, Squeeze, Unsqueeze, Identity. */
#include "ops/shape/common.h"
#include "tensor/copy.h"

static hr_status fail_reshape(const hr_shape *from, const hr_shape *to) {
    return hr_fail(HR_INVALID, "cannot reshape %s to %s", hr_shape_show(from).text,
                   hr_shape_show(to).text);
}

/* Replaces one dimension that equals `size` with 1. */
static bool cancel(hr_shape *shape, int64_t size) {
    for (int i = 0; size != HR_UNKNOWN && i < shape->rank; i++) {
        if (shape->dims[i] != size) continue;
        shape->dims[i] = 1;
        return true;
    }
    return false;
}

/* Works out the dimension given as -1. Symbols and zeros that both sides have cancel. */
static hr_status resolve_free_axis(const hr_shape *from, hr_shape *to, int free_axis) {
    if (!hr_shape_fits(to)) return fail_reshape(from, to);
    hr_shape rest = *from;
    int64_t divisor = 1, dividend = 1, symbol = 0;
    for (int i = 0; i < to->rank; i++) {
        if (to->dims[i] > 0)
            divisor *= to->dims[i];
        else if (i != free_axis && !cancel(&rest, to->dims[i]))
            return hr_shape_is_known(from) && to->dims[i] == 0 ? fail_reshape(from, to) : HR_OK;
    }
    for (int i = 0; i < rest.rank; i++) {
        if (rest.dims[i] >= 0)
            dividend *= rest.dims[i];
        else
            symbol = symbol ? HR_UNKNOWN : rest.dims[i];
    }
    if (symbol) {
        if (dividend == divisor) to->dims[free_axis] = symbol;
        return HR_OK;
    }
    if (dividend % divisor) return fail_reshape(from, to);
    to->dims[free_axis] = dividend / divisor;
    return HR_OK;
}

/* Fills in `to`, which has its rank. `out_free_axis` stays as it is where no size is -1. */
static hr_status read_target(const hr_call *call, hr_shape *to, int *out_free_axis) {
    const hr_shape *from = &call->in[0]->shape;
    bool allows_zero = hr_attr_int(call->node, "allowzero", 0);
    for (int i = 0; i < to->rank; i++) {
        int64_t *size = &to->dims[i];
        if (!hr_operand_size(call->in[1], i, size) || *size > 0) continue;
        if (*size == -1 && *out_free_axis < 0)
            *out_free_axis = i;
        else if (*size < 0)
            return hr_fail(HR_INVALID, "size %d is %" PRId64 "; expected 0 or more, or a single -1",
                           i, *size);
        else if (!allows_zero && i >= from->rank)
            return hr_fail(HR_INVALID, "size %d is 0, which copies a dimension that %s lacks", i,
                           hr_shape_show(from).text);
        else if (!allows_zero)
            *size = from->dims[i];
    }
    return HR_OK;
}

static hr_status infer_reshape(hr_call *call) {
    const hr_shape *from = &call->in[0]->shape;
    hr_shape to;
    int free_axis = -1;
    HR_TRY(hr_expect_index_vector(call, 1));
    HR_TRY(hr_shape_unknown(hr_shape_count(&call->in[1]->shape), &to));
    HR_TRY(read_target(call, &to, &free_axis));
    if (free_axis >= 0) HR_TRY(resolve_free_axis(from, &to, free_axis));
    if (!hr_dim_may_equal(hr_shape_count(from), hr_shape_count(&to)))
        return fail_reshape(from, &to);
    hr_set_output(call, 0, call->in[0]->dtype, &to);
    return HR_OK;
}

/* As hr_shape_product, but a symbol among ones stays that symbol. */
static int64_t merged_size(const hr_shape *shape, int begin, int end) {
    while (begin < end && shape->dims[begin] == 1) begin++;
    while (begin < end && shape->dims[end - 1] == 1) end--;
    return end - begin == 1 ? shape->dims[begin] : hr_shape_product(shape, begin, end);
}

static hr_status infer_flatten(hr_call *call) {
    const hr_shape *from = &call->in[0]->shape;
    int axis = from->rank;
    if (hr_attr_int(call->node, "axis", 1) != axis) HR_TRY(hr_axis_of(call, 1, from->rank, &axis));
    hr_shape to = {2, {merged_size(from, 0, axis), merged_size(from, axis, from->rank)}};
    hr_set_output(call, 0, call->in[0]->dtype, &to);
    return HR_OK;
}

static int64_t view_row_major(const hr_call *call, int index, hr_tensor *view) {
    return 0;
}

/* `operand` is known. Without one, the axes are those of size 1. */
static hr_status read_unit_axes(const hr_tensor *operand, const hr_shape *longer,
                                uint32_t *out_axes) {
    *out_axes = 0;
    if (operand) return operand->data ? hr_read_axes(operand, longer->rank, out_axes) : HR_OK;
    for (int i = 0; i < longer->rank; i++) *out_axes |= (uint32_t)(longer->dims[i] == 1) << i;
    return HR_OK;
}

static hr_status infer_squeeze(hr_call *call) {
    const hr_shape *from = &call->in[0]->shape;
    const hr_tensor *operand = hr_call_input(call, 1);
    hr_shape *to = &call->out[0]->shape;
    HR_TRY(hr_expect_index_vector(call, 1));
    /* An empty list counts as left out, as in ONNX Runtime. */
    if (operand && hr_shape_count(&operand->shape) == 0) operand = NULL;
    hr_set_output(call, 0, call->in[0]->dtype, from);
    if (!operand && !hr_shape_is_known(from)) return hr_shape_unknown(HR_UNKNOWN, to);
    if (!hr_operand_is_known(operand)) {
        int64_t count = hr_shape_count(&operand->shape);
        return hr_shape_unknown(count < 0 ? HR_UNKNOWN : from->rank - count, to);
    }
    uint32_t axes;
    HR_TRY(read_unit_axes(operand, from, &axes));
    for (int i = from->rank - 1; i >= 0; i--) {
        if (!(axes >> i & 1)) continue;
        if (!hr_dim_may_equal(from->dims[i], 1))
            return hr_fail(HR_INVALID, "axis %d of %s is to be removed; expected size 1", i,
                           hr_shape_show(from).text);
        hr_shape_remove(to, i);
    }
    return HR_OK;
}

static hr_status infer_unsqueeze(hr_call *call) {
    const hr_shape *from = &call->in[0]->shape;
    hr_shape *to = &call->out[0]->shape;
    HR_TRY(hr_expect_index_vector(call, 1));
    int64_t count = hr_shape_count(&call->in[1]->shape);
    call->out[0]->dtype = call->in[0]->dtype;
    HR_TRY(hr_shape_unknown(count < 0 ? HR_UNKNOWN : from->rank + count, to));
    if (!hr_operand_is_known(call->in[1])) return HR_OK;
    uint32_t axes;
    HR_TRY(read_unit_axes(call->in[1], to, &axes));
    for (int i = 0, next = 0; i < to->rank; i++)
        to->dims[i] = axes >> i & 1 ? 1 : from->dims[next++];
    return HR_OK;
}

/* The axes of a size other than 1 are the same on both sides, and in the same order. */
static int64_t view_same_axes(const hr_call *call, int index, hr_tensor *view) {
    const hr_tensor *x = call->in[0];
    for (int i = 0, next = 0; i < view->shape.rank; i++) {
        if (view->shape.dims[i] == 1) continue;
        while (x->shape.dims[next] == 1) next++;
        view->strides[i] = x->strides[next++];
    }
    return 0;
}

/* The axes that `longer` has and the other side lacks; false where they are not constant. */
static bool constant_unit_axes(const hr_node *node, const hr_value *longer, uint32_t *out_axes) {
    const hr_value *axes = hr_node_input(node, 1);
    const hr_tensor *operand = axes ? &axes->tensor : NULL;
    return hr_operand_is_known(operand) &&
           read_unit_axes(operand, &longer->tensor.shape, out_axes) == HR_OK;
}

static void squeeze_order(const hr_node *node, const int *in_order, int *out_order) {
    uint32_t removed;
    hr_plain_order(node, in_order, out_order);
    if (!constant_unit_axes(node, node->inputs[0], &removed) || !removed) return;
    for (int i = 0; i < node->inputs[0]->tensor.shape.rank; i++) {
        int axis = in_order[i];
        if (!(removed >> axis & 1))
            *out_order++ = axis - __builtin_popcount(removed & ((1u << axis) - 1));
    }
}

/* A new axis goes just outside the next old one, or else inside the last, so that row-major and
 * channels-last stay what they are. */
static void unsqueeze_order(const hr_node *node, const int *in_order, int *out_order) {
    int in_rank = node->inputs[0]->tensor.shape.rank, rank = node->outputs[0]->tensor.shape.rank;
    int starts[HR_MAX_RANK + 1] = {0}; /* of each old axis's group of output axes */
    uint32_t added;
    hr_plain_order(node, in_order, out_order);
    if (!constant_unit_axes(node, node->outputs[0], &added)) return;
    for (int axis = 0, old = 0; axis < rank; axis++)
        if (!(added >> axis & 1)) starts[++old] = axis + 1;
    starts[in_rank] = rank;
    for (int i = 0; i < in_rank; i++)
        for (int axis = starts[in_order[i]]; axis < starts[in_order[i] + 1]; axis++)
            *out_order++ = axis;
}

static hr_status infer_identity(hr_call *call) {
    hr_set_output(call, 0, call->in[0]->dtype, &call->in[0]->shape);
    call->out[0]->kind = call->in[0]->kind;
    call->is_dynamic = call->in[0]->kind != HR_DENSE;
    return HR_OK;
}

/* Only a dense tensor can be viewed. */
static hr_status run_identity(const hr_call *call) {
    if (call->is_dynamic) return hr_tensor_assign(call->out[0], call->in[0]);
    hr_tensor_copy(call->out[0], call->in[0]);
    return HR_OK;
}

static void reshape_gradient(hr_backward *b) {
    b->in_grads[0] = hr_emit_reshape_as(b->emitter, b->out_grads[0], b->node->inputs[0]);
}

static void identity_gradient(hr_backward *b) {
    b->in_grads[0] = b->out_grads[0];
}

const hr_op hr_reshape_ops[] = {
    {"Reshape", "allowzero:i", 2, 2, .flags = HR_OP_MOVES_DATA | HR_OP_ONLY_RESHAPES,
     .shape_operands = 1 << 1, .infer = infer_reshape, .view = view_row_major,
     .gradient = reshape_gradient, .rearranges = true, .roles = "+-"},
    {"Flatten", "axis:i", 1, 1, .flags = HR_OP_MOVES_DATA | HR_OP_ONLY_RESHAPES,
     .infer = infer_flatten, .view = view_row_major, .gradient = reshape_gradient,
     .rearranges = true},
    {"Squeeze", "", 1, 2, .flags = HR_OP_MOVES_DATA | HR_OP_ONLY_RESHAPES, .shape_operands = 1 << 1,
     .infer = infer_squeeze, .view = view_same_axes, .view_order = squeeze_order,
     .gradient = reshape_gradient, .rearranges = true},
    {"Unsqueeze", "", 2, 2, .flags = HR_OP_MOVES_DATA | HR_OP_ONLY_RESHAPES,
     .shape_operands = 1 << 1, .infer = infer_unsqueeze, .view = view_same_axes,
     .view_order = unsqueeze_order, .gradient = reshape_gradient, .rearranges = true},
    {"Identity", "", 1, 1,
     .flags = HR_OP_MOVES_DATA | HR_OP_KEEPS_RANK | HR_OP_TAKES_ANY_KIND | HR_OP_KEEPS_ROWS,
     .infer = infer_identity, .run = run_identity, .view = view_same_axes,
     .view_order = hr_keep_order, .gradient = identity_gradient, .rearranges = true},
    {0},
};
