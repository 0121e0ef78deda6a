/* JAX and TensorFlow models often spell an embedding as a one-hot encoding and a dense layer. */
#include "passes/one_hot.h"

#include <math.h>

/* Whether a constant is 0, 1, ..., count - 1 along its last axis, and has no other elements. */
static bool counts_to(const hr_value *value, int64_t count) {
    const hr_tensor *tensor = &value->tensor;
    if (!value->is_constant || !tensor->data || tensor->shape.rank < 1 ||
        tensor->shape.dims[tensor->shape.rank - 1] != count ||
        hr_shape_count(&tensor->shape) != count)
        return false;
    for (int64_t i = 0; i < count; i++)
        if (hr_tensor_float(tensor, i) != (double)i) return false;
    return true;
}

/* Any other weight would spread NaN to the rows that do not pick it. */
static bool is_finite_matrix(const hr_value *value) {
    const hr_tensor *tensor = &value->tensor;
    if (!tensor->data) return false;
    for (int64_t i = 0, count = hr_shape_count(&tensor->shape); i < count; i++)
        if (!isfinite(hr_tensor_float(tensor, i))) return false;
    return true;
}

static bool is_index(const hr_value *value) {
    return value->tensor.dtype == HR_I32 || value->tensor.dtype == HR_I64;
}

/* Of Equal(indices[..., None], range(depth)). */
static hr_value *compared_indices(hr_emitter *e, const hr_node *equal, int64_t depth) {
    for (int side = 0; side < 2; side++) {
        hr_value *indices = equal->inputs[side];
        const hr_shape *shape = &indices->tensor.shape;
        if (is_index(indices) && shape->rank >= 1 && shape->dims[shape->rank - 1] == 1 &&
            shape->rank == equal->outputs[0]->tensor.shape.rank &&
            counts_to(equal->inputs[1 - side], depth))
            return hr_emit_cast(e, hr_emit_binary(e, "Squeeze", indices, HR_INTS(e, -1)), HR_I64);
    }
    return NULL;
}

/* Of OneHot, in which a negative index counts from the end. */
static hr_value *encoded_indices(hr_emitter *e, const hr_node *one_hot, int64_t depth) {
    const hr_shape *shape = &one_hot->outputs[0]->tensor.shape;
    const int64_t axis = hr_attr_int(one_hot, "axis", -1);
    if (!is_index(one_hot->inputs[0]) || !counts_to(one_hot->inputs[2], 2) ||
        (axis != -1 && axis != shape->rank - 1) || shape->dims[shape->rank - 1] != depth)
        return NULL;
    hr_value *indices = hr_emit_cast(e, one_hot->inputs[0], HR_I64);
    hr_value *is_negative = hr_emit_binary(e, "Less", indices, hr_emit_int(e, 0));
    hr_value *wrapped = hr_emit_binary(e, "Add", indices, hr_emit_int(e, depth));
    return hr_emit(e, "Where", HR_IN(is_negative, wrapped, indices), HR_NO_ATTRS);
}

hr_value *hr_gather_one_hot_product(hr_emitter *e, const hr_node *node) {
    if (!hr_node_is(node, "MatMul")) return NULL;
    hr_value *rows = node->inputs[0], *table = node->inputs[1];
    const hr_shape shape = table->tensor.shape;
    if (!table->is_constant || shape.rank != 2 || !hr_shape_is_known(&shape)) return NULL;
    while (hr_made_by(rows, "Cast")) rows = rows->producer->inputs[0];
    const int64_t depth = shape.dims[0];
    hr_value *indices = NULL;
    if (hr_made_by(rows, "Equal")) indices = compared_indices(e, rows->producer, depth);
    if (hr_made_by(rows, "OneHot")) indices = encoded_indices(e, rows->producer, depth);
    if (!indices || !is_finite_matrix(table)) return NULL;
    /* An index out of range picks a last row of zeros, as -1 or as `depth`. */
    indices =
        hr_emit(e, "Clip", HR_IN(indices, hr_emit_int(e, -1), hr_emit_int(e, depth)), HR_NO_ATTRS);
    return hr_emit_binary(e, "Gather", hr_emit_binary(e, "Pad", table, HR_INTS(e, 0, 0, 1, 0)),
                          indices);
}
