#include "kernels/post_op.h"

#include <math.h>

#include "base/integer.h"

static const struct {
    const char *op;
    hr_post_kind kind;
} binary_kinds[] = {{"Add", HR_POST_ADD}, {"Sum", HR_POST_ADD},    {"Sub", HR_POST_SUB},
                    {"Mul", HR_POST_MUL}, {"Div", HR_POST_DIV},    {"Min", HR_POST_MIN},
                    {"Max", HR_POST_MAX}, {"PRelu", HR_POST_PRELU}};

hr_post_kind hr_binary_kind_of(const hr_node *node) {
    for (int i = 0; i < HR_COUNT_OF(binary_kinds); i++)
        if (hr_node_is(node, binary_kinds[i].op)) return binary_kinds[i].kind;
    return HR_POST_ACTIVATION;
}

/* Restates arithmetic with a constant as an activation. Adding -0 keeps the sign of a zero. */
static bool scalar_activation(const hr_post_op *op, float scalar, hr_activation *out) {
    switch (op->kind) {
    case HR_POST_ADD:
        *out = (hr_activation){HR_ACT_LINEAR, 1, scalar};
        break;
    case HR_POST_SUB:
        *out = (hr_activation){HR_ACT_LINEAR, op->is_reversed ? -1 : 1,
                               op->is_reversed ? scalar : -scalar};
        break;
    case HR_POST_MUL:
        *out = (hr_activation){HR_ACT_LINEAR, scalar, -0.0f};
        break;
    case HR_POST_MIN:
        *out = (hr_activation){HR_ACT_CLIP, -INFINITY, scalar};
        break;
    case HR_POST_MAX:
        *out = (hr_activation){HR_ACT_CLIP, scalar, INFINITY};
        break;
    case HR_POST_PRELU:
        *out = (hr_activation){HR_ACT_LEAKY_RELU, scalar};
        break;
    default:
        return false; /* a product with the reciprocal can round across an integer */
    }
    return isfinite(scalar);
}

bool hr_post_op_of(const hr_node *node, const hr_value *result, hr_post_op *out_op) {
    *out_op = (hr_post_op){HR_POST_ACTIVATION};
    if (node->is_dynamic || node->outputs[0]->tensor.dtype != result->tensor.dtype) return false;
    if (hr_activation_of(node, &out_op->activation)) return node->inputs[0] == result;
    if (node->input_count != 2 || node->attrs.count) return false;
    out_op->kind = hr_binary_kind_of(node);
    if (out_op->kind == HR_POST_ACTIVATION) return false;

    bool is_second = node->inputs[0] != result;
    if (is_second && out_op->kind == HR_POST_PRELU) return false;
    out_op->operand = node->inputs[is_second ? 0 : 1];
    out_op->is_reversed = is_second && (out_op->kind == HR_POST_SUB || out_op->kind == HR_POST_DIV);
    double scalar;
    hr_activation activation;
    if (out_op->operand->tensor.shape.rank <= result->tensor.shape.rank &&
        hr_value_scalar(out_op->operand, &scalar) &&
        scalar_activation(out_op, (float)scalar, &activation))
        *out_op = (hr_post_op){HR_POST_ACTIVATION, activation};
    return true;
}

static int64_t aligned_dim(const hr_shape *operand, int rank, int axis) {
    int own = axis - (rank - operand->rank);
    return own < 0 ? 1 : operand->dims[own];
}

hr_span hr_span_of(const hr_shape *operand, const hr_shape *result, int channel_axis) {
    bool is_channel = true, is_full = operand->rank == result->rank;
    for (int axis = 0; axis < result->rank; axis++) {
        int64_t dim = aligned_dim(operand, result->rank, axis);
        is_channel &= dim == (axis == channel_axis ? result->dims[axis] : 1);
        is_full &= dim == 1 ? result->dims[axis] == 1 : hr_dim_may_equal(dim, result->dims[axis]);
    }
    return is_channel ? HR_SPAN_CHANNEL : is_full ? HR_SPAN_FULL : HR_SPAN_BROADCAST;
}

hr_status hr_epilogue_check_shapes(const hr_shape *before, const hr_shape *after) {
    if (hr_shape_equal(before, after)) return HR_OK;
    return hr_fail(HR_UNSUPPORTED, "a fused operand broadcasts the result from %s to %s",
                   hr_shape_show(before).text, hr_shape_show(after).text);
}
