/* Rewrites after which the gradient is zero where it would be NaN, as PyTorch has it: at the norm
 * of zeros, and in a row of attention that is masked out whole. */
#include <math.h>

#include "ops/common/gradient.h"
#include "passes/rewrite.h"
#include "train/emitting.h"
#include "train/graphs.h"

/* ---- Norms ---- */

/* A sum or mean over some axes, perhaps scaled. */
static bool is_reduction(const hr_value *value) {
    enum { DEEPEST = 4 };
    const hr_node *node = value->producer;
    for (int depth = 0; node && depth < DEEPEST; depth++, node = node->inputs[0]->producer) {
        if (node->op->flags & HR_OP_REDUCES) return true;
        if (!node->op->rearranges && !hr_node_is(node, "Mul") && !hr_node_is(node, "Div") &&
            !hr_node_is(node, "Cast"))
            return false;
    }
    return false;
}

static bool is_root(const hr_node *node) {
    double exponent;
    return hr_node_is(node, "Sqrt") ||
           (hr_node_is(node, "Pow") && hr_value_scalar(node->inputs[1], &exponent) &&
            exponent > 0 && exponent < 1);
}

static void guard_root(hr_emitter *e, const hr_node *root) {
    hr_value *sum = root->inputs[0], *is_zero = hr_emit_with_scalar(e, "Equal", sum, 0), *result;
    hr_value *inputs[] = {hr_emit_where(e, is_zero, hr_emit_scalar_like(e, sum, 1), sum),
                          hr_node_input(root, 1)};
    hr_emit_like(e, root, inputs, &result);
    hr_replace_result(e, root, hr_emit_where(e, is_zero, hr_emit_scalar_like(e, sum, 0), result));
}

/* ---- Attention ---- */

static bool is_product(const hr_value *scores) {
    const hr_node *node = scores->is_constant ? NULL : scores->producer;
    if (hr_node_is(node, "Mul") || hr_node_is(node, "Div")) node = node->inputs[0]->producer;
    return hr_node_is(node, "MatMul");
}

/* Makes the rows of `*scores` that are all -inf zeros, and returns which they were. */
static hr_value *emit_lifted_rows(hr_emitter *e, hr_value **scores, int64_t axis) {
    hr_value *highest = hr_emit_binary(e, "ReduceMax", *scores, HR_INTS(e, axis));
    hr_value *is_blind = hr_emit_with_scalar(e, "Equal", highest, -INFINITY);
    *scores = hr_emit_where(e, is_blind, hr_emit_scalar_like(e, *scores, 0), *scores);
    return is_blind;
}

/* The softmax again, without NaN. Where a mask is added to a product, only the mask is touched. */
static hr_value *emit_finite_softmax(hr_emitter *e, const hr_node *softmax,
                                     hr_value **out_is_blind) {
    hr_value *scores = softmax->inputs[0], *result;
    int64_t axis = hr_attr_int(softmax, "axis", -1);
    if (axis >= 0) axis -= scores->tensor.shape.rank;
    const hr_node *sum = hr_made_by(scores, "Add");
    if (sum && axis == -1 && is_product(sum->inputs[0]) && sum->inputs[1]->tensor.shape.rank > 0) {
        hr_value *mask = sum->inputs[1];
        *out_is_blind = emit_lifted_rows(e, &mask, axis);
        scores = hr_emit_binary(e, "Add", sum->inputs[0], mask);
    } else {
        *out_is_blind = emit_lifted_rows(e, &scores, axis);
    }
    hr_emit_like(e, softmax, &scores, &result);
    return result;
}

/* The product with the values, whose rows are fewer numbers to zero than those of the weights. */
static hr_node *product_after(const hr_node *guard, const hr_node *softmax) {
    int64_t axis = hr_attr_int(softmax, "axis", -1);
    const hr_value *weights = guard->outputs[0];
    hr_node *next = hr_value_sole_user(weights);
    if (hr_node_is(next, "KeyedDropout")) next = hr_value_sole_user(weights = next->outputs[0]);
    bool is_by_rows = axis == -1 || axis == weights->tensor.shape.rank - 1;
    return is_by_rows && hr_is_filled_with(guard->inputs[1], 0) && hr_node_is(next, "MatMul") &&
                   next->inputs[0] == weights && next->inputs[1]->tensor.shape.rank > 1
               ? next
               : NULL;
}

/* Where(IsNaN(p), fill, p), for a softmax p. */
static void restate_guard(hr_emitter *e, const hr_node *guard) {
    const hr_node *test = hr_made_by(guard->inputs[0], "IsNaN"),
                  *softmax = hr_made_by(guard->inputs[2], "Softmax");
    if (!test || !softmax || test->inputs[0] != guard->inputs[2]) return;
    const hr_node *product =
        hr_shape_equal(&guard->outputs[0]->tensor.shape, &guard->inputs[2]->tensor.shape)
            ? product_after(guard, softmax)
            : NULL;
    hr_value *is_blind, *weights = emit_finite_softmax(e, softmax, &is_blind);
    if (!product) {
        hr_replace_result(e, guard, hr_emit_where(e, is_blind, guard->inputs[1], weights));
        return;
    }
    hr_replace_result(e, guard, weights);
    hr_value *keeps = hr_emit_cast(e, hr_emit_unary(e, "Not", is_blind), weights->tensor.dtype);
    e->before = product->next;
    hr_value *mixed = hr_emit_binary(e, "Mul", product->outputs[0], keeps);
    hr_replace_result(e, product, mixed);
    if (e->status == HR_OK) hr_node_set_input(mixed->producer, 0, product->outputs[0]);
}

/* Where(is_blind, 0, p) or Where(is_blind, 0, MatMul(p, values)) hides the NaN of a softmax p from
 * the result, but not from the gradients. */
static void restate_hidden_softmax(hr_emitter *e, const hr_node *guard) {
    const hr_node *product = hr_made_by(guard->inputs[2], "MatMul");
    const hr_value *weights = product ? product->inputs[0] : guard->inputs[2];
    hr_node *softmax = hr_made_by(weights, "Softmax");
    if (!softmax || !hr_value_sole_user(weights) || !hr_is_filled_with(guard->inputs[1], 0)) return;
    hr_value *is_blind;
    e->before = softmax;
    hr_replace_result(e, softmax, emit_finite_softmax(e, softmax, &is_blind));
}

void hr_keep_gradient_finite(hr_emitter *e, const hr_node *node) {
    if (node->outputs[0]->is_constant || !node->outputs[0]->uses) return;
    if (is_root(node) && is_reduction(node->inputs[0])) guard_root(e, node);
    if (!hr_node_is(node, "Where")) return;
    if (hr_made_by(node->inputs[0], "IsNaN"))
        restate_guard(e, node);
    else
        restate_hidden_softmax(e, node);
}
