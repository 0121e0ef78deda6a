#include "passes/row_wise.h"

#include "ops/nn/attention.h"
#include "ops/rules.h"

static int rank_of(const hr_value *value) {
    return value->tensor.shape.rank;
}

static int axis_attribute(const hr_node *node, int64_t fallback) {
    int64_t axis = hr_attr_int(node, "axis", fallback);
    return (int)(axis < 0 ? axis + rank_of(node->inputs[0]) : axis);
}

/* The axis of an input that broadcasts to this one of the result. */
static int broadcast_axis(const hr_node *node, int input, int axis) {
    const hr_value *value = hr_node_input(node, input);
    if (!value) return HR_READS_WHOLE;
    axis -= rank_of(node->outputs[0]) - rank_of(value);
    return axis < 0 || value->tensor.shape.dims[axis] == 1 ? HR_READS_WHOLE : axis;
}

static bool is_single(const hr_value *value) {
    return !value || hr_shape_count(&value->tensor.shape) == 1;
}

/* How many leading axes a Reshape leaves alone, if the other sizes are known; otherwise 0. */
static int kept_axes(const hr_node *node) {
    const hr_shape *from = &node->inputs[0]->tensor.shape, *to = &node->outputs[0]->tensor.shape;
    const hr_tensor *sizes = &node->inputs[1]->tensor;
    bool copies_zeros = sizes->data && !hr_attr_int(node, "allowzero", 0);
    int kept = 0;
    while (kept < from->rank && kept < to->rank &&
           (from->dims[kept] == to->dims[kept] || (copies_zeros && !hr_tensor_int(sizes, kept))))
        kept++;
    int64_t rest = hr_shape_product(to, kept, to->rank);
    return rest > 0 && rest == hr_shape_product(from, kept, from->rank) ? kept : 0;
}

static bool is_row_wise_product(const hr_node *node, int axis, int *axes) {
    int rank = rank_of(node->outputs[0]);
    if (rank_of(node->inputs[0]) < 2 || rank_of(node->inputs[1]) < 2 || axis == rank - 1 ||
        !is_single(hr_node_input(node, 2)) ||
        (node->input_count > 3 && rank_of(node->inputs[3]) > 1))
        return false;
    axes[0] = broadcast_axis(node, 0, axis);
    if (axis < rank - 2) axes[1] = broadcast_axis(node, 1, axis);
    return true;
}

static bool slices_other_axes(const hr_node *node, int axis) {
    const hr_value *listed = hr_node_input(node, 3);
    uint32_t sliced;
    return listed && listed->tensor.data &&
           hr_read_axes(&listed->tensor, rank_of(node->inputs[0]), &sliced) == HR_OK &&
           !(sliced >> axis & 1);
}

/* For operators that keep the axis where it is in input 0. */
static bool keeps_apart(const hr_node *node, int axis) {
    if (hr_node_is(node, "Reshape")) return axis < kept_axes(node);
    if (hr_node_is(node, "Slice")) return slices_other_axes(node, axis);
    if (hr_node_is(node, "Split")) return axis != axis_attribute(node, 0);
    if (hr_node_is(node, "Softmax") || hr_node_is(node, "LogSoftmax"))
        return axis != axis_attribute(node, -1);
    if (hr_node_is(node, "LayerNormalization"))
        return axis < axis_attribute(node, -1) && broadcast_axis(node, 1, axis) == HR_READS_WHOLE &&
               broadcast_axis(node, 2, axis) == HR_READS_WHOLE;
    if (hr_node_is(node, "MatMulNBits")) return axis < rank_of(node->outputs[0]) - 1;
    if (hr_node_is(node, "QuantizeLinear") || hr_node_is(node, "DequantizeLinear"))
        return is_single(node->inputs[1]) && !hr_attr_int(node, "block_size", 0);
    uint32_t reduced = node->op->flags & HR_OP_REDUCES ? hr_reduced_axes(node) : 0;
    return reduced && !(reduced >> axis & 1) && hr_attr_int(node, "keepdims", 1);
}

bool hr_is_row_wise(const hr_node *node, int axis, int out_axes[HR_MOST_ROW_INPUTS]) {
    if (node->is_dynamic || (node->op->flags & HR_OP_RANDOM) || !node->input_count ||
        node->input_count > HR_MOST_ROW_INPUTS || node->output_count > HR_MOST_ROW_OUTPUTS ||
        axis >= rank_of(node->outputs[0]))
        return false;
    for (int i = 0; i < HR_MOST_ROW_INPUTS; i++) {
        const hr_value *input = hr_node_input(node, i);
        if (input && (input->tensor.kind != HR_DENSE || !hr_tensor_is_typed(&input->tensor)))
            return false;
        out_axes[i] =
            node->op->flags & HR_OP_ELEMENTWISE ? broadcast_axis(node, i, axis) : HR_READS_WHOLE;
    }
    if (node->op->flags & HR_OP_ELEMENTWISE) return true;
    if (hr_node_is(node, "MatMul") || hr_node_is(node, "MatMulInteger"))
        return is_row_wise_product(node, axis, out_axes);
    out_axes[0] = axis;
    if (hr_node_is(node, "Transpose")) {
        const int64_t *order;
        int rank = rank_of(node->inputs[0]);
        out_axes[0] =
            hr_attr_ints(node, "perm", &order) ? (int)(order[axis] + rank) % rank : rank - 1 - axis;
        return true;
    }
    if (hr_node_is(node, HR_ATTENTION)) {
        hr_attention_settings settings = hr_attention_settings_of(node);
        out_axes[HR_ATTENTION_MASK] = broadcast_axis(node, HR_ATTENTION_MASK, axis);
        return axis == 2 && settings.left_window < 0 && settings.right_window < 0;
    }
    return keeps_apart(node, axis);
}

void hr_emit_on_rows(hr_emitter *e, const hr_node *node, hr_value *const *inputs,
                     hr_value **outputs) {
    if (!hr_node_is(node, "Reshape")) {
        hr_emit_like(e, node, inputs, outputs);
        return;
    }
    hr_shape sizes = node->outputs[0]->tensor.shape;
    memset(sizes.dims, 0, kept_axes(node) * sizeof(int64_t));
    outputs[0] = hr_emit_binary(e, "Reshape", inputs[0], hr_emit_ints(e, sizes.dims, sizes.rank));
}

static bool read_integer(const hr_value *value, int64_t *out_integer) {
    if (!value || !value->tensor.data || hr_shape_count(&value->tensor.shape) != 1) return false;
    *out_integer = hr_tensor_int(&value->tensor, 0);
    return true;
}

bool hr_pick_of(const hr_node *node, hr_pick *out_pick) {
    int64_t start, end, axis = 0, step = 1;
    if (hr_node_is(node, "Gather")) {
        if (!read_integer(node->inputs[1], &start)) return false;
        *out_pick = (hr_pick){axis_attribute(node, 0), 1, start == -1};
        return rank_of(node->inputs[0]) > 0 && (start == 0 || start == -1);
    }
    if (!hr_node_is(node, "Slice") || rank_of(node->inputs[0]) < 1 ||
        !read_integer(node->inputs[1], &start) || !read_integer(node->inputs[2], &end) ||
        (hr_node_input(node, 3) && !read_integer(node->inputs[3], &axis)) ||
        (hr_node_input(node, 4) && !read_integer(node->inputs[4], &step)) || step != 1 ||
        start <= INT32_MIN)
        return false;
    *out_pick = (hr_pick){(int)(axis < 0 ? axis + rank_of(node->inputs[0]) : axis),
                          start < 0 ? -start : end, start < 0};
    return start < 0 ? end >= INT32_MAX : start == 0 && end > 0 && end < INT32_MAX;
}

static bool reaches(const hr_value *value, int axis, int64_t size, int *budget) {
    const int64_t own = value->tensor.shape.dims[axis];
    const hr_node *node = value->producer;
    if (own == size) return true;
    if (own >= 0 || !node || --*budget < 0) return false;
    /* A Reshape that copies a size may know it by another symbol. */
    if (hr_node_is(node, "Reshape") && axis < kept_axes(node))
        return reaches(node->inputs[0], axis, size, budget);
    bool broadcasts = (node->op->flags & HR_OP_ELEMENTWISE) ||
                      (hr_node_is(node, "MatMul") && axis < rank_of(value) - 2 &&
                       rank_of(node->inputs[0]) >= 2 && rank_of(node->inputs[1]) >= 2);
    for (int i = 0; i < node->input_count; i++) {
        const hr_value *input = node->inputs[i];
        int aligned = broadcasts ? broadcast_axis(node, i, axis) : HR_READS_WHOLE;
        if (aligned != HR_READS_WHOLE && reaches(input, aligned, size, budget)) return true;
        for (int k = 0; !broadcasts && input && k < rank_of(input); k++)
            if (input->tensor.shape.dims[k] == own) return reaches(input, k, size, budget);
    }
    return false;
}

bool hr_is_broadcast_from(const hr_value *value, int axis, int64_t size) {
    enum { MOST_VISITS = 128 };
    int budget = MOST_VISITS;
    return reaches(value, axis, size, &budget);
}
