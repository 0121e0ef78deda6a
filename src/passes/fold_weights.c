/* The new weights are emitted as nodes on constants, so they exist only while they are packed. */
#include <math.h>

#include "passes/exactness.h"
#include "passes/rewrite.h"

/* y = x * scale + shift, with a vector per channel or NULL for each. */
typedef struct affine {
    hr_value *scale, *shift;
} affine;

static bool is_frozen_batch_norm(const hr_node *node) {
    if (!hr_node_is(node, "BatchNormalization") || hr_attr_int(node, "training_mode", 0))
        return false;
    for (int i = 1; i < node->input_count; i++)
        if (!node->inputs[i]->is_constant) return false;
    return node->inputs[0]->tensor.shape.rank >= 2;
}

static affine emit_batch_norm_terms(hr_emitter *e, const hr_node *node) {
    hr_dtype dtype = node->inputs[0]->tensor.dtype;
    hr_value *terms[5];
    for (int i = 1; i < 5; i++) terms[i] = hr_emit_cast(e, node->inputs[i], dtype);
    hr_value *epsilon = hr_emit_scalar(e, dtype, hr_attr_float(node, "epsilon", 1e-5));
    hr_value *scale = hr_emit_binary(
        e, "Div", terms[1], hr_emit_unary(e, "Sqrt", hr_emit_binary(e, "Add", terms[4], epsilon)));
    return (affine){scale,
                    hr_emit_binary(e, "Sub", terms[2], hr_emit_binary(e, "Mul", terms[3], scale))};
}

/* A vector as a tensor of `rank` that has its elements along `axis`. */
static hr_value *emit_along(hr_emitter *e, hr_value *vector, int axis, int rank) {
    int64_t dims[HR_MAX_RANK];
    for (int i = 0; i < rank; i++) dims[i] = i == axis ? -1 : 1;
    return hr_emit_binary(e, "Reshape", vector, hr_emit_ints(e, dims, rank));
}

static bool is_wide_float(const hr_value *value) {
    return value->tensor.dtype == HR_F32 || value->tensor.dtype == HR_F64;
}

hr_value *hr_expand_batch_norm(hr_emitter *e, const hr_node *node) {
    if (!is_frozen_batch_norm(node) || !is_wide_float(node->inputs[0])) return NULL;
    affine terms = emit_batch_norm_terms(e, node);
    int rank = node->inputs[0]->tensor.shape.rank;
    hr_value *scaled =
        hr_emit_binary(e, "Mul", node->inputs[0], emit_along(e, terms.scale, 1, rank));
    return hr_emit_binary(e, "Add", scaled, emit_along(e, terms.shift, 1, rank));
}

/* The node that makes `value`, if it has constant weights with an axis for its output channels and
 * nothing else reads it. Exact counts would not stay exact. */
static const hr_node *foldable_producer(const hr_value *value) {
    const hr_node *node = value->is_constant ? NULL : value->producer;
    bool is_plain_gemm = hr_node_is(node, "Gemm") && hr_attr_float(node, "beta", 1) == 1;
    if (!hr_node_is(node, "Conv") && !hr_node_is(node, "ConvTranspose") && !is_plain_gemm)
        return NULL;
    if (!hr_value_sole_user(value) || !is_wide_float(value) || !node->inputs[1]->is_constant)
        return NULL;
    const hr_value *bias = hr_node_input(node, 2);
    return (!bias || bias->is_constant) && !hr_may_count(node->inputs[1]) ? node : NULL;
}

/* Whether weights stay finite and normal when they are scaled so. A scale without data has
 * thousands of channels, and is taken to be ordinary. */
static bool is_moderate(const hr_value *scale) {
    double largest = scale->tensor.data ? 0 : 1;
    for (int64_t i = 0; scale->tensor.data && i < hr_shape_count(&scale->tensor.shape); i++) {
        double size = fabs(hr_tensor_float(&scale->tensor, i));
        if (!(size <= largest)) largest = isnan(size) ? INFINITY : size;
    }
    return largest >= 1e-15 && largest <= 1e15;
}

static hr_value *emit_scaled_weights(hr_emitter *e, const hr_node *node, hr_value *scale) {
    hr_value *weights = node->inputs[1];
    const hr_shape *shape = &weights->tensor.shape;
    if (!hr_node_is(node, "ConvTranspose")) {
        int axis = hr_node_is(node, "Gemm") && !hr_attr_int(node, "transB", 0) ? 1 : 0;
        return hr_emit_binary(e, "Mul", weights, emit_along(e, scale, axis, shape->rank));
    }
    int64_t groups = hr_attr_int(node, "group", 1); /* [groups * in, out, taps...] */
    hr_value *grouped = hr_emit_binary(
        e, "Reshape", weights, HR_INTS(e, groups, shape->dims[0] / groups, shape->dims[1], -1));
    hr_value *scaled = hr_emit_binary(
        e, "Mul", grouped, hr_emit_binary(e, "Reshape", scale, HR_INTS(e, groups, 1, -1, 1)));
    return hr_emit_binary(e, "Reshape", scaled, hr_emit_ints(e, shape->dims, shape->rank));
}

static hr_value *emit_folded(hr_emitter *e, const hr_node *node, affine terms) {
    hr_value *weights = node->inputs[1], *bias = hr_node_input(node, 2);
    if (terms.scale) weights = emit_scaled_weights(e, node, terms.scale);
    if (terms.scale && bias) bias = hr_emit_binary(e, "Mul", bias, terms.scale);
    if (terms.shift) bias = bias ? hr_emit_binary(e, "Add", bias, terms.shift) : terms.shift;
    e->name = node->name;
    return hr_emit(e, node->op->name, HR_IN(node->inputs[0], weights, bias), node->attrs);
}

static bool is_finite_per_channel(const hr_value *operand, const hr_shape *result) {
    const hr_shape *shape = &operand->tensor.shape;
    if (!operand->tensor.data || shape->rank > result->rank) return false;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1 &&
            (i + result->rank - shape->rank != 1 || shape->dims[i] != result->dims[1]))
            return false;
    for (int64_t i = 0; i < hr_shape_count(shape); i++)
        if (!isfinite(hr_tensor_float(&operand->tensor, i))) return false;
    return true;
}

static hr_value *fold_arithmetic(hr_emitter *e, const hr_node *node) {
    bool is_product = hr_node_is(node, "Mul");
    for (int side = 0; (is_product || hr_node_is(node, "Add")) && side < 2; side++) {
        const hr_node *producer = foldable_producer(node->inputs[side]);
        const hr_shape *result = &node->inputs[side]->tensor.shape;
        if (!producer || result->dims[1] <= 0 ||
            !is_finite_per_channel(node->inputs[1 - side], result) ||
            (is_product && !is_moderate(node->inputs[1 - side])))
            continue;
        hr_value *vector = hr_emit_binary(e, "Expand", emit_along(e, node->inputs[1 - side], 0, 1),
                                          HR_INTS(e, result->dims[1]));
        return emit_folded(e, producer,
                           is_product ? (affine){.scale = vector} : (affine){.shift = vector});
    }
    return NULL;
}

hr_value *hr_fold_into_weights(hr_emitter *e, const hr_node *node) {
    if (!is_frozen_batch_norm(node)) return fold_arithmetic(e, node);
    const hr_node *producer = foldable_producer(node->inputs[0]);
    if (!producer || hr_shape_count(&producer->inputs[1]->tensor.shape) == 0) return NULL;
    affine terms = emit_batch_norm_terms(e, node);
    return is_moderate(terms.scale) ? emit_folded(e, producer, terms) : NULL;
}
