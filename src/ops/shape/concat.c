/* Concat. As in PyTorch, an empty vector may stand among inputs of any rank, and is ignored. */
#include "ops/shape/common.h"
#include "tensor/copy.h"

/* Up to here, setting up a strided and threaded copy costs more than it saves. */
enum { FEW_ROWS = 16, FEW_BYTES = 16384 };

static bool is_ignored(const hr_shape *part, int rank) {
    return rank > 1 && part->rank == 1 && part->dims[0] <= 0;
}

static int64_t joined_size(int64_t a, int64_t b) {
    if (a == 0 || b == 0) return a + b;
    return a < 0 || b < 0 ? HR_UNKNOWN : hr_min(a + b, HR_MAX_ELEMENTS + 1);
}

static hr_status infer_concat(hr_call *call) {
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    hr_shape whole = call->in[0]->shape;
    for (int i = 1; i < call->in_count; i++)
        if (call->in[i]->shape.rank > whole.rank) whole = call->in[i]->shape;
    int axis;
    HR_TRY(hr_axis_of(call, 0, whole.rank, &axis));
    int64_t size = 0;
    whole.dims[axis] = HR_UNKNOWN;
    for (int i = 0; i < call->in_count; i++) {
        const hr_shape *part = &call->in[i]->shape;
        if (is_ignored(part, whole.rank)) continue;
        HR_TRY(hr_expect_shape(call, i, &whole));
        for (int k = 0; k < whole.rank; k++)
            if (k != axis && part->dims[k] >= 0) whole.dims[k] = part->dims[k];
        size = joined_size(size, part->dims[axis]);
    }
    whole.dims[axis] = size;
    hr_set_output(call, 0, call->in[0]->dtype, &whole);
    return HR_OK;
}

static hr_status run_concat(const hr_call *call) {
    const hr_tensor *y = call->out[0];
    int axis = hr_checked_axis(call, 0, y->shape.rank);
    hr_lines sizes = hr_lines_along(&y->shape, axis);
    int64_t plane_bytes = sizes.inner * (int64_t)hr_dtype_size(y->dtype), first = 0;
    for (int i = 0; i < call->in_count; i++) {
        const hr_tensor *x = call->in[i];
        int64_t size = x->shape.rank == y->shape.rank ? x->shape.dims[axis] : 0;
        int64_t bytes = size * plane_bytes;
        if (size == 0) continue;
        if (sizes.outer <= FEW_ROWS && sizes.outer * bytes <= FEW_BYTES) {
            for (int64_t row = 0; row < sizes.outer; row++)
                memcpy((char *)y->data + (row * sizes.length + first) * plane_bytes,
                       (const char *)x->data + row * bytes, bytes);
        } else {
            hr_tensor band = hr_tensor_band(y, axis, first, size);
            hr_tensor_copy(&band, x);
        }
        first += size;
    }
    return HR_OK;
}

static void concat_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    const hr_node *node = b->node;
    int count = node->input_count, rank = node->outputs[0]->tensor.shape.rank;
    int64_t axis = hr_attr_int(node, "axis", 0);
    hr_value **values = hr_alloc(count, sizeof(hr_value *));
    if (!values) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    for (int i = 0; i < count; i++) {
        hr_value *shape = hr_emit_unary(e, "Shape", node->inputs[i]);
        values[i] = is_ignored(&node->inputs[i]->tensor.shape, rank)
                        ? shape
                        : hr_emit_binary(e, "Gather", shape, HR_INTS(e, axis));
    }
    hr_value *sizes = hr_emit(e, "Concat", (hr_values){values, count}, HR_ATTRS(hr_int("axis", 0)));
    hr_emit_many(e, "Split", HR_IN(b->out_grads[0], sizes), HR_ATTRS(hr_int("axis", axis)), values,
                 count);
    for (int i = 0; i < count; i++)
        if (b->is_wanted[i] && !is_ignored(&node->inputs[i]->tensor.shape, rank))
            b->in_grads[i] = values[i];
    hr_free(values);
}

const hr_op hr_concat_ops[] = {
    {"Concat", "axis:i!", 1, HR_VARIADIC,
     .flags = HR_OP_MOVES_DATA | HR_OP_SUITS_BF16 | HR_OP_KEEPS_RANK, .infer = infer_concat,
     .run = run_concat, .gradient = concat_gradient, .roles = "+"},
    {0},
};
