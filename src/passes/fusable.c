/* Exchanges of neighbouring operators that let elementwise work join the GEMM before it, and so
 * save a pass over a large tensor. */
#include "ops/nn/window.h"
#include "passes/exactness.h"
#include "passes/rewrite.h"

static bool is_plain_pointwise(const hr_node *conv) {
    const hr_value *weights = conv->inputs[1];
    const hr_shape *shape = &weights->tensor.shape;
    return weights->is_constant && hr_shape_product(shape, 2, shape->rank) == 1 &&
           hr_window_has_only(conv, "strides", 1) && hr_window_has_only(conv, "pads", 0);
}

/* A mean commutes with a pointwise convolution. Squeeze-and-excite then has its gate before that
 * convolution runs, whose result is left with one reader. */
static hr_value *pool_before_conv(hr_emitter *e, const hr_node *node) {
    enum { MOST_WEIGHTS = 64 << 10 }; /* for they are read once more */
    const hr_node *conv = hr_made_by(node->inputs[0], "Conv");
    if (!conv || !is_plain_pointwise(conv)) return NULL;
    const hr_shape *weights = &conv->inputs[1]->tensor.shape;
    if (weights->dims[1] * hr_attr_int(conv, "group", 1) > weights->dims[0] ||
        hr_shape_count(weights) > MOST_WEIGHTS || hr_may_count(conv->inputs[1]))
        return NULL;
    hr_value *pooled = hr_emit_unary(e, "GlobalAveragePool", conv->inputs[0]);
    return hr_emit(e, "Conv", HR_IN(pooled, conv->inputs[1], hr_node_input(conv, 2)), conv->attrs);
}

static bool is_per_channel(const hr_value *value) {
    const hr_shape *shape = &value->tensor.shape;
    return shape->rank >= 3 && hr_shape_product(shape, 2, shape->rank) == 1;
}

static bool is_gate(const hr_value *value) {
    return is_per_channel(value) &&
           (hr_made_by(value, "Sigmoid") || hr_made_by(value, "HardSigmoid"));
}

/* x + x g = x (1 + g). A gate is not negative, so nothing cancels, nor do two infinities meet. */
static hr_value *join_gated_residual(hr_emitter *e, const hr_node *node) {
    for (int i = 0; i < 4; i++) {
        hr_value *x = node->inputs[i / 2], *gated = node->inputs[1 - i / 2];
        const hr_node *product = hr_value_sole_user(gated) ? hr_made_by(gated, "Mul") : NULL;
        if (!product || product->inputs[i % 2] != x || is_per_channel(x) ||
            !is_gate(product->inputs[1 - i % 2]))
            continue;
        return hr_emit_binary(
            e, "Mul", x,
            hr_emit_binary(e, "Add", product->inputs[1 - i % 2], hr_emit_scalar(e, HR_F32, 1)));
    }
    return NULL;
}

/* A transpose that an earlier rewrite has passed is still there, unread. */
static bool has_one_reader(const hr_value *value) {
    int readers = 0;
    for (const hr_use *use = value->uses; use && readers < 2; use = use->next)
        readers += !hr_node_is(use->node, "Transpose") || use->node->outputs[0]->uses;
    return readers == 1;
}

static bool ends_gemm_chain(const hr_value *value) {
    enum { LONGEST_CHAIN = 4 };
    for (int i = 0; i < LONGEST_CHAIN && !value->is_constant && has_one_reader(value); i++) {
        const hr_node *node = value->producer;
        if (hr_node_is(node, "MatMul")) return node->inputs[1]->is_constant;
        if (!hr_node_is(node, "Add") && !hr_node_is(node, "Mul")) break;
        value = node->inputs[node->inputs[0]->is_constant];
    }
    return false;
}

/* A transpose is only another name for the same memory, so the other operand may take it. */
static hr_value *move_before_transpose(hr_emitter *e, const hr_node *node) {
    static const int64_t leading_axes[HR_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    const int rank = node->outputs[0]->tensor.shape.rank;
    for (int side = 0; side < 2; side++) {
        const hr_node *transpose = hr_value_sole_user(node->inputs[side])
                                       ? hr_made_by(node->inputs[side], "Transpose")
                                       : NULL;
        const int64_t *order;
        if (!transpose || hr_attr_ints(transpose, "perm", &order) != rank ||
            !ends_gemm_chain(transpose->inputs[0]))
            continue;
        hr_value *other = node->inputs[1 - side];
        const int missing = rank - other->tensor.shape.rank;
        /* Others may lie in any order, and would then be copied. */
        if (!other->is_constant && !(rank == 4 && order[1] == 3 && order[2] == 1)) continue;
        int64_t inverse[HR_MAX_RANK];
        for (int i = 0; i < rank; i++) inverse[(order[i] + rank) % rank] = i;
        if (missing)
            other = hr_emit_binary(e, "Unsqueeze", other, hr_emit_ints(e, leading_axes, missing));
        other = hr_emit(e, "Transpose", HR_IN(other), HR_ATTRS(hr_ints("perm", inverse, rank)));
        return hr_emit(e, "Transpose",
                       HR_IN(hr_emit_binary(e, node->op->name, transpose->inputs[0], other)),
                       transpose->attrs);
    }
    return NULL;
}

hr_value *hr_make_fusable(hr_emitter *e, const hr_node *node) {
    if (node->outputs[0]->tensor.dtype != HR_F32) return NULL;
    if (hr_node_is(node, "GlobalAveragePool")) return pool_before_conv(e, node);
    hr_value *joined = hr_node_is(node, "Add") ? join_gated_residual(e, node) : NULL;
    if (joined || (!hr_node_is(node, "Add") && !hr_node_is(node, "Mul"))) return joined;
    return move_before_transpose(e, node);
}
