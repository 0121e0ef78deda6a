#include "ops/signal/einsum.h"

#include "ops/emit.h"

typedef struct operand {
    hr_value *value;
    hr_einsum_term term;
} operand;

static int count_of(hr_labels labels) {
    return __builtin_popcountll(labels);
}

static hr_labels labels_of(const operand *x) {
    return hr_einsum_term_labels(&x->term);
}

static int axis_of(const operand *x, int label) {
    int axis = 0;
    while (x->term.labels[axis] != label) axis++;
    return axis;
}

static hr_einsum_term in_order(hr_labels first, hr_labels second, hr_labels third) {
    hr_einsum_term term = {0};
    hr_einsum_term_append(&term, first);
    hr_einsum_term_append(&term, second);
    hr_einsum_term_append(&term, third);
    return term;
}

static void transpose(hr_emitter *e, operand *x, hr_einsum_term order) {
    int64_t axes[HR_MAX_RANK];
    for (int i = 0; i < order.rank; i++) axes[i] = axis_of(x, order.labels[i]);
    if (memcmp(order.labels, x->term.labels, order.rank) != 0)
        x->value =
            hr_emit(e, "Transpose", HR_IN(x->value), HR_ATTRS(hr_ints("perm", axes, order.rank)));
    x->term = order;
}

static void sum_all_but(hr_emitter *e, operand *x, hr_labels kept) {
    int64_t axes[HR_MAX_RANK];
    int count = 0;
    hr_einsum_term rest = {0};
    for (int axis = 0; axis < x->term.rank; axis++)
        if (kept & hr_label(x->term.labels[axis]))
            rest.labels[rest.rank++] = x->term.labels[axis];
        else
            axes[count++] = axis;
    if (count)
        x->value = hr_emit(e, "ReduceSum", HR_IN(x->value, hr_emit_ints(e, axes, count)),
                           HR_ATTRS(hr_int("keepdims", 0)));
    x->term = rest;
}

static hr_value *emit_sizes(hr_emitter *e, hr_value *x, int begin, int count) {
    return hr_emit(e, "Shape", HR_IN(x),
                   HR_ATTRS(hr_int("start", begin), hr_int("end", begin + count)));
}

static hr_value *emit_merged_size(hr_emitter *e, hr_value *x, int begin, int count) {
    hr_value *size = count ? emit_sizes(e, x, begin, 1) : HR_INTS(e, 1);
    for (int i = 1; i < count; i++)
        size = hr_emit_binary(e, "Mul", size, emit_sizes(e, x, begin + i, 1));
    return size;
}

static hr_value *emit_reshape(hr_emitter *e, hr_value *x, hr_values sizes) {
    hr_value *shape = hr_emit(e, "Concat", sizes, HR_ATTRS(hr_int("axis", 0)));
    return hr_emit(e, "Reshape", HR_IN(x, shape), HR_ATTRS(hr_int("allowzero", 1)));
}

/* [leading..., rows, columns], where each of the last two stands for any number of labels. */
static hr_value *as_matrices(hr_emitter *e, operand *x, hr_labels leading, hr_labels rows,
                             hr_labels columns) {
    transpose(e, x, in_order(leading, rows, columns));
    if (count_of(rows) == 1 && count_of(columns) == 1) return x->value;
    int first = count_of(leading);
    hr_value *outer = emit_sizes(e, x->value, 0, first);
    hr_value *height = emit_merged_size(e, x->value, first, count_of(rows));
    hr_value *width = emit_merged_size(e, x->value, first + count_of(rows), count_of(columns));
    return emit_reshape(e, x->value, HR_IN(outer, height, width));
}

/* With an axis of size 1 for each of `labels` that it lacks. */
static hr_value *spread(hr_emitter *e, operand *x, hr_labels labels) {
    int64_t axes[HR_MAX_RANK];
    int count = 0;
    transpose(e, x, in_order(labels_of(x), 0, 0));
    for (hr_labels missing = labels & ~labels_of(x); missing; missing &= missing - 1)
        axes[count++] = count_of(labels & (hr_label(hr_first_label(missing)) - 1));
    return count ? hr_emit_binary(e, "Unsqueeze", x->value, hr_emit_ints(e, axes, count))
                 : x->value;
}

/* MatMul does not broadcast the axes that it sums, so one whose size may turn out to be 1 is
 * expanded to that of `other`. With equal sizes that is a view. */
static void match_depth(hr_emitter *e, operand *x, const operand *other, hr_labels depth) {
    if (e->status != HR_OK) return;
    hr_value *sizes[HR_MAX_RANK];
    uint32_t doubtful = 0;
    for (int axis = 0; axis < x->term.rank; axis++) {
        int label = x->term.labels[axis];
        int64_t size = x->value->tensor.shape.dims[axis];
        if (!(depth & hr_label(label)) || size >= 0) continue;
        if (size != other->value->tensor.shape.dims[axis_of(other, label)]) doubtful |= 1u << axis;
    }
    if (!doubtful) return;
    for (int axis = 0; axis < x->term.rank; axis++)
        sizes[axis] = doubtful >> axis & 1
                          ? emit_sizes(e, other->value, axis_of(other, x->term.labels[axis]), 1)
                          : HR_INTS(e, 1);
    hr_value *shape =
        hr_emit(e, "Concat", (hr_values){sizes, x->term.rank}, HR_ATTRS(hr_int("axis", 0)));
    x->value = hr_emit_binary(e, "Expand", x->value, shape);
}

static operand contract(hr_emitter *e, operand *a, operand *b, hr_labels kept) {
    hr_labels shared = labels_of(a) & labels_of(b), batch = shared & kept, depth = shared & ~kept;
    hr_labels rows = labels_of(a) & ~shared, columns = labels_of(b) & ~shared;
    if (!depth) {
        hr_labels all = batch | rows | columns;
        hr_value *left = spread(e, a, all), *right = spread(e, b, all);
        return (operand){hr_emit_binary(e, "Mul", left, right), in_order(all, 0, 0)};
    }
    match_depth(e, a, b, depth);
    match_depth(e, b, a, depth);
    /* Against a single matrix, MatMul itself merges the leading axes. */
    hr_labels leading = batch;
    for (; !batch && count_of(rows) > 1; rows &= rows - 1)
        leading |= hr_label(hr_first_label(rows));
    hr_value *left = as_matrices(e, a, leading, rows, depth),
             *right = as_matrices(e, b, batch, depth, columns);
    operand product = {hr_emit_binary(e, "MatMul", left, right), in_order(leading, rows, columns)};
    if (count_of(rows) == 1 && count_of(columns) == 1) return product;
    hr_value *outer = emit_sizes(e, product.value, 0, count_of(leading));
    hr_value *heights = emit_sizes(e, a->value, count_of(leading), count_of(rows));
    hr_value *widths = emit_sizes(e, b->value, count_of(batch | depth), count_of(columns));
    product.value = emit_reshape(e, product.value, HR_IN(outer, heights, widths));
    return product;
}

static bool can_lower(const hr_einsum *einsum, const hr_tensor *const *inputs) {
    /* A matrix may take an axis that no label has. */
    if (count_of(hr_einsum_needed(einsum, 0)) >= HR_MAX_RANK) return false;
    for (int i = 0; i < einsum->operand_count; i++) {
        const hr_einsum_term *term = &einsum->terms[i];
        if (count_of(hr_einsum_term_labels(term)) != term->rank) return false;
        for (int axis = 0; axis < term->rank; axis++) {
            int label = term->labels[axis];
            if (label >= einsum->output.rank && inputs[i]->shape.dims[axis] == 1 &&
                einsum->sizes[label] != 1)
                return false;
        }
    }
    return true;
}

hr_value *hr_emit_einsum(hr_emitter *e, const hr_node *node) {
    const hr_tensor *inputs[HR_EINSUM_OPERANDS];
    if (node->input_count > HR_EINSUM_OPERANDS) return NULL;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = &node->inputs[i]->tensor;
        if (!hr_dtype_is_float(inputs[i]->dtype) || inputs[i]->shape.rank < 0) return NULL;
    }
    hr_einsum einsum;
    if (hr_einsum_of(node, inputs, &einsum) != HR_OK || !can_lower(&einsum, inputs)) return NULL;
    operand result = {node->inputs[0], einsum.terms[0]};
    sum_all_but(e, &result, hr_einsum_needed(&einsum, 1));
    for (int i = 1; i < node->input_count; i++) {
        operand next = {node->inputs[i], einsum.terms[i]};
        hr_labels kept = hr_einsum_needed(&einsum, i + 1);
        sum_all_but(e, &next, kept | labels_of(&result));
        /* The operand with the output's last axis goes on the right, which saves a transpose. */
        hr_labels last = hr_label(einsum.output.rank) >> 1;
        bool swaps = last & labels_of(&result) & ~labels_of(&next);
        result = swaps ? contract(e, &next, &result, kept) : contract(e, &result, &next, kept);
    }
    transpose(e, &result, in_order(labels_of(&result), 0, 0));
    return result.value;
}
