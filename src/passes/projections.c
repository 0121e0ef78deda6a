/* Attention's queries, keys and values are projections of one input, each split into heads. As one
 * matrix multiplication they read that input once and give threads one step to share. The heads are
 * then split apart as views, which attention reads where they lie. */
#include "passes/rewrite.h"
#include "passes/row_wise.h"

enum { MOST_PROJECTIONS = 4, MOST_READERS = 16, RANK = 3 };

typedef struct projection {
    hr_value *weights, *bias; /* the bias may be NULL */
    hr_value *heads;          /* [batch, length, heads, size] */
} projection;

static bool find_projection(const hr_node *product, projection *out) {
    if (!hr_node_is(product, "MatMul")) return false;
    const hr_value *result = product->outputs[0];
    *out = (projection){product->inputs[1]};
    const hr_shape *weights = &out->weights->tensor.shape;
    /* Stored weights can be read anywhere in the graph. */
    if (!out->weights->tensor.data || weights->rank != 2 || result->tensor.dtype != HR_F32 ||
        result->tensor.shape.rank != RANK)
        return false;
    const hr_node *next = hr_value_sole_user(result);
    if (hr_node_is(next, "Add")) {
        out->bias = next->inputs[next->inputs[0] == result];
        if (!out->bias->tensor.data ||
            !hr_shape_equal(&out->bias->tensor.shape, &(hr_shape){1, {weights->dims[1]}}))
            return false;
        next = hr_value_sole_user(next->outputs[0]);
    }
    int axes[HR_MOST_ROW_INPUTS];
    if (!hr_node_is(next, "Reshape") || next->outputs[0]->tensor.shape.rank != RANK + 1 ||
        !hr_is_row_wise(next, 1, axes))
        return false;
    out->heads = next->outputs[0];
    const hr_node *reader = hr_value_sole_user(out->heads);
    return hr_node_is(reader, "Transpose") || hr_node_is(reader, "PackedAttention");
}

static int64_t head_size(const projection *p) {
    return p->heads->tensor.shape.dims[RANK];
}

static hr_value *emit_joined(hr_emitter *e, hr_value *const *parts, int count) {
    return hr_emit(e, "Concat", (hr_values){parts, count}, HR_ATTRS(hr_int("axis", -1)));
}

hr_value *hr_join_projections(hr_emitter *e, const hr_node *node) {
    projection all[MOST_PROJECTIONS];
    if (!find_projection(node, &all[0])) return NULL;
    hr_value *x = node->inputs[0];
    int count = 1;
    const hr_use *use = x->uses;
    for (int seen = 0; use && seen < MOST_READERS && count < MOST_PROJECTIONS;
         seen++, use = use->next)
        count += use->node != node && use->index == 0 && find_projection(use->node, &all[count]) &&
                 !all[count].bias == !all[0].bias && head_size(&all[count]) == head_size(&all[0]);
    if (count < 2) return NULL;
    hr_value *weights[MOST_PROJECTIONS], *biases[MOST_PROJECTIONS], *parts[MOST_PROJECTIONS];
    int64_t heads[MOST_PROJECTIONS], all_heads = 0;
    for (int i = 0; i < count; i++) {
        weights[i] = all[i].weights;
        biases[i] = all[i].bias;
        all_heads += heads[i] = all[i].heads->tensor.shape.dims[RANK - 1];
    }
    /* A sibling may stand before this node, and so may its readers. */
    e->before = x->producer ? x->producer->next : e->graph->first;
    hr_value *joined = hr_emit_binary(e, "MatMul", x, emit_joined(e, weights, count));
    if (biases[0]) joined = hr_emit_binary(e, "Add", joined, emit_joined(e, biases, count));
    joined = hr_emit_binary(e, "Reshape", joined, HR_INTS(e, 0, 0, all_heads, head_size(&all[0])));
    hr_emit_many(e, "Split", HR_IN(joined, hr_emit_ints(e, heads, count)),
                 HR_ATTRS(hr_int("axis", RANK - 1)), parts, count);
    for (int i = 0; i < count && e->status == HR_OK; i++) {
        parts[i]->name = all[i].heads->name;
        parts[i]->tensor.shape = all[i].heads->tensor.shape;
        hr_graph_replace_uses(e->graph, all[i].heads, parts[i]);
    }
    return NULL;
}
