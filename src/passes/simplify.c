#include <math.h>

#include "base/integer.h"
#include "ops/rules.h"
#include "ops/signal/einsum.h"
#include "passes/exactness.h"
#include "passes/rewrite.h"

static const hr_shape *shape_of(const hr_value *value) {
    return &value->tensor.shape;
}

static bool keeps_tensor(const hr_node *node, const hr_value *input) {
    return input->tensor.dtype == node->outputs[0]->tensor.dtype &&
           hr_shape_equal(shape_of(input), shape_of(node->outputs[0]));
}

static hr_value *drop(hr_emitter *e, const hr_node *node) {
    return node->inputs[0];
}

static hr_value *drop_if_unchanged(hr_emitter *e, const hr_node *node) {
    return keeps_tensor(node, node->inputs[0]) ? node->inputs[0] : NULL;
}

static hr_value *drop_if_alone(hr_emitter *e, const hr_node *node) {
    return node->input_count == 1 && !hr_attrs_find(node->attrs, "scales") ? node->inputs[0] : NULL;
}

static hr_value *drop_idle_dropout(hr_emitter *e, const hr_node *node) {
    double is_training = 0;
    if (hr_node_input(node, 2) && !hr_value_scalar(node->inputs[2], &is_training)) return NULL;
    return is_training == 0 ? node->inputs[0] : NULL;
}

static hr_value *simplify_cast(hr_emitter *e, const hr_node *node) {
    hr_dtype to = node->outputs[0]->tensor.dtype;
    if (node->inputs[0]->tensor.dtype == to) return node->inputs[0];
    return hr_node_is(node, "CastLike") ? hr_emit_cast(e, node->inputs[0], to) : NULL;
}

/* x * 1, x + 0 and their like. But -0 + 0 is +0. */
static hr_value *drop_neutral_operand(hr_emitter *e, const hr_node *node) {
    bool is_sum = hr_node_is(node, "Add") || hr_node_is(node, "Sub");
    bool commutes = hr_node_is(node, "Add") || hr_node_is(node, "Mul");
    for (int side = 0; side < (commutes ? 2 : 1); side++) {
        double scalar;
        if (!hr_value_scalar(node->inputs[1 - side], &scalar) || scalar != (is_sum ? 0 : 1) ||
            !keeps_tensor(node, node->inputs[side]))
            continue;
        bool clears_sign = is_sum && commutes == !signbit(scalar);
        return clears_sign && hr_shows_sign_of_zero(node->outputs[0]) ? NULL : node->inputs[side];
    }
    return NULL;
}

static bool only_reshapes(const hr_node *node) {
    return node && (node->op->flags & HR_OP_ONLY_RESHAPES);
}

static bool read_permutation(const hr_node *node, int64_t *permutation) {
    const int64_t *given;
    int rank = shape_of(node->inputs[0])->rank, count = hr_attr_ints(node, "perm", &given);
    for (int i = 0; i < rank; i++) permutation[i] = count ? (given[i] + rank) % rank : rank - 1 - i;
    return rank >= 0;
}

static hr_value *simplify_transpose(hr_emitter *e, const hr_node *node) {
    const hr_node *before = hr_made_by(node->inputs[0], "Transpose");
    int64_t first[HR_MAX_RANK] = {0}, both[HR_MAX_RANK] = {0};
    if (!read_permutation(node, both) || (before && !read_permutation(before, first))) return NULL;
    int rank = shape_of(node->inputs[0])->rank;
    bool moves = false;
    for (int i = 0; i < rank; i++) {
        if (before) both[i] = first[both[i]];
        moves |= both[i] != i;
    }
    hr_value *source = (before ? before : node)->inputs[0];
    if (!moves) return source;
    return before ? hr_emit(e, "Transpose", HR_IN(source), HR_ATTRS(hr_ints("perm", both, rank)))
                  : NULL;
}

/* Exporters swap the last two axes by merging the others, transposing and splitting them again. */
static hr_value *find_swap_of_last_axes(hr_emitter *e, const hr_node *node) {
    const hr_node *swap = hr_made_by(node->inputs[0], "Transpose"),
                  *merge = swap ? hr_made_by(swap->inputs[0], "Reshape") : NULL;
    int64_t permutation[HR_MAX_RANK] = {0};
    if (!merge || shape_of(swap->inputs[0])->rank != 3 || !read_permutation(swap, permutation) ||
        permutation[1] != 2 || permutation[2] != 1)
        return NULL;
    hr_shape swapped = *shape_of(merge->inputs[0]);
    const int64_t *merged = shape_of(swap->inputs[0])->dims;
    int rank = swapped.rank;
    if (rank < 3 || merged[1] != swapped.dims[rank - 2] || merged[2] != swapped.dims[rank - 1])
        return NULL;
    swapped.dims[rank - 2] = merged[2];
    swapped.dims[rank - 1] = merged[1];
    if (!hr_shape_equal(&swapped, shape_of(node->outputs[0]))) return NULL;
    for (int i = 0; i < rank; i++) permutation[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    hr_value *result = hr_emit(e, "Transpose", HR_IN(merge->inputs[0]),
                               HR_ATTRS(hr_ints("perm", permutation, rank)));
    hr_value *joined =
        hr_made_by(result, "Transpose") ? simplify_transpose(e, result->producer) : NULL;
    return joined ? joined : result;
}

/* PyTorch writes a group norm as an instance norm of the groups, between two reshapes. */
static hr_value *find_group_norm(hr_emitter *e, const hr_node *node) {
    const hr_node *norm = hr_made_by(node->inputs[0], "InstanceNormalization"),
                  *split = norm ? hr_made_by(norm->inputs[0], "Reshape") : NULL;
    if (!split || !keeps_tensor(node, split->inputs[0])) return NULL;
    const hr_shape *x = shape_of(split->inputs[0]), *grouped = shape_of(norm->inputs[0]);
    if (x->rank < 3 || x->dims[0] != grouped->dims[0] || x->dims[1] <= 0 || grouped->dims[1] <= 0 ||
        x->dims[1] % grouped->dims[1])
        return NULL;
    hr_value *terms[2];
    for (int i = 0; i < 2; i++) {
        hr_value *column = hr_emit_binary(e, "Reshape", norm->inputs[1 + i], HR_INTS(e, -1, 1));
        terms[i] = hr_emit_binary(
            e, "Reshape",
            hr_emit_binary(e, "Expand", column, HR_INTS(e, 1, x->dims[1] / grouped->dims[1])),
            HR_INTS(e, -1));
    }
    return hr_emit(e, "GroupNormalization", HR_IN(split->inputs[0], terms[0], terms[1]),
                   HR_ATTRS(hr_int("num_groups", grouped->dims[1]),
                            hr_float("epsilon", hr_attr_float(norm, "epsilon", 1e-5))));
}

/* Reshapes that end in the shape with which they began. */
static hr_value *simplify_reshape(hr_emitter *e, const hr_node *node) {
    enum { LONGEST_CHAIN = 4 };
    const hr_node *link = node;
    for (int i = 0; i < LONGEST_CHAIN && only_reshapes(link); i++, link = link->inputs[0]->producer)
        if (keeps_tensor(node, link->inputs[0])) return link->inputs[0];
    hr_value *swapped = find_swap_of_last_axes(e, node);
    return swapped ? swapped : find_group_norm(e, node);
}

/* What `value` is a multiple of, if nothing else reads it; the factor is multiplied into
 * `scale`. */
static hr_value *unscaled(hr_value *value, double *scale) {
    const hr_node *product = hr_value_sole_user(value) ? hr_made_by(value, "Mul") : NULL;
    for (int side = 0; product && side < 2; side++) {
        double factor;
        if (!hr_value_scalar(product->inputs[side], &factor) ||
            !(factor >= 1.0 / 32 && factor <= 1) ||
            !keeps_tensor(product, product->inputs[1 - side]))
            continue;
        *scale *= factor;
        return product->inputs[1 - side];
    }
    return value;
}

/* Scaling the product of two activations fuses; scaling queries and keys takes a pass over each.
 * The factors of attention are 1 / sqrt(head size) or its root. Others may be there to keep the
 * product in range. */
static hr_value *move_scales_past_matmul(hr_emitter *e, const hr_node *node) {
    double scale = 1;
    if (node->inputs[0]->is_constant || node->inputs[1]->is_constant ||
        node->inputs[0]->tensor.dtype != HR_F32)
        return NULL;
    if (shape_of(node->inputs[1])->rank == 2)
        return NULL; /* weights in training: the scale may end a GELU */
    hr_value *left = unscaled(node->inputs[0], &scale), *right = unscaled(node->inputs[1], &scale);
    if ((left == node->inputs[0] && right == node->inputs[1]) || scale < 1.0 / 32) return NULL;
    return hr_emit_binary(e, "Mul", hr_emit_binary(e, "MatMul", left, right),
                          hr_emit_scalar(e, HR_F32, scale));
}

/* A mean over the whole of an image is pooling, which keeps the image's layout. */
static hr_value *simplify_mean(hr_emitter *e, const hr_node *node) {
    hr_value *x = node->inputs[0];
    if (shape_of(x)->rank != 4 || hr_reduced_axes(node) != (1u << 2 | 1u << 3) ||
        !hr_dtype_is_float(x->tensor.dtype))
        return NULL;
    hr_value *pooled = hr_emit_unary(e, "GlobalAveragePool", x);
    return hr_attr_int(node, "keepdims", 1)
               ? pooled
               : hr_emit_binary(e, "Squeeze", pooled, HR_INTS(e, 2, 3));
}

/* Adds to `pads` those of a Pad node that puts zeros around the spatial axes only. */
static bool add_zero_padding(const hr_node *pad, int rank, int64_t *pads) {
    const hr_tensor *amounts = &pad->inputs[1]->tensor;
    double fill = 0;
    if (strcmp(hr_attr_text(pad, "mode", "constant"), "constant") != 0 || !amounts->data ||
        hr_node_input(pad, 3))
        return false;
    if (hr_node_input(pad, 2) && (!hr_value_scalar(pad->inputs[2], &fill) || fill != 0))
        return false;
    for (int i = 0; i < 2 * rank; i++) {
        int64_t amount = hr_tensor_int(amounts, i);
        if (amount < 0 || amount > INT32_MAX || (i % rank < 2 && amount != 0)) return false;
        if (i % rank >= 2) pads[i / rank * (rank - 2) + i % rank - 2] += amount;
    }
    return true;
}

static hr_value *fold_padding(hr_emitter *e, const hr_node *node) {
    enum { MOST_ATTRS = 8 };
    const hr_node *pad = hr_made_by(node->inputs[0], "Pad");
    const char *auto_pad = hr_attr_text(node, "auto_pad", "NOTSET");
    bool is_explicit = strcmp(auto_pad, "NOTSET") == 0;
    if (!pad || (!is_explicit && strcmp(auto_pad, "VALID") != 0) || node->attrs.count >= MOST_ATTRS)
        return NULL;
    int64_t pads[2 * HR_MAX_RANK] = {0};
    const int64_t *own;
    int rank = shape_of(node->inputs[0])->rank;
    for (int i = 0, count = is_explicit ? hr_attr_ints(node, "pads", &own) : 0;
         i < count && i < 2 * rank; i++)
        pads[i] = own[i];
    if (!add_zero_padding(pad, rank, pads)) return NULL;
    hr_attr attrs[MOST_ATTRS] = {hr_ints("pads", pads, 2 * (rank - 2))};
    int count = 1;
    for (int i = 0; i < node->attrs.count; i++)
        if (strcmp(node->attrs.items[i].name, "pads") != 0 &&
            strcmp(node->attrs.items[i].name, "auto_pad") != 0)
            attrs[count++] = node->attrs.items[i];
    return hr_emit(e, "Conv", HR_IN(pad->inputs[0], node->inputs[1], hr_node_input(node, 2)),
                   (hr_attrs){attrs, count});
}

static const struct {
    const char *op;
    hr_rewrite *rewrite;
} rules[] = {
    {"Identity", drop},
    {"Dropout", drop_idle_dropout},
    {"Cast", simplify_cast},
    {"CastLike", simplify_cast},
    {"Concat", drop_if_alone},
    {"Sum", drop_if_alone},
    {"Expand", drop_if_unchanged},
    {"Tile", drop_if_unchanged},
    {"Add", drop_neutral_operand},
    {"Sub", drop_neutral_operand},
    {"Mul", drop_neutral_operand},
    {"Div", drop_neutral_operand},
    {"Pow", drop_neutral_operand},
    {"Reshape", simplify_reshape},
    {"Flatten", simplify_reshape},
    {"Squeeze", simplify_reshape},
    {"Unsqueeze", simplify_reshape},
    {"Transpose", simplify_transpose},
    {"ReduceMean", simplify_mean},
    {"Conv", fold_padding},
    {"Einsum", hr_emit_einsum},
    {"MatMul", move_scales_past_matmul},
};

hr_value *hr_simplify(hr_emitter *e, const hr_node *node) {
    for (int i = 0; i < HR_COUNT_OF(rules); i++)
        if (hr_node_is(node, rules[i].op)) return rules[i].rewrite(e, node);
    return NULL;
}
