/* A classifier reads only the first position of its last layer, and a decoder only the last. So a
 * Gather or a Slice of those is carried back through the row-wise nodes that nothing else reads,
 * attention's queries among them. */
#include "passes/rewrite.h"
#include "passes/row_wise.h"

enum { MOST_PICKS = 32 }; /* each may walk the whole graph */

/* What the region wants of a value. */
typedef struct demand {
    int readers, axis;
    bool has_two_axes;
    bool is_inner;    /* its producer is in the region */
    hr_value *picked; /* what stands for it then */
} demand;

static void add_demand(demand *demands, const hr_value *value, int axis) {
    demand *d = &demands[value->id];
    d->has_two_axes |= d->readers++ && d->axis != axis;
    d->axis = axis;
}

static bool has_no_other_reader(const hr_value *value, int readers) {
    for (const hr_use *use = value->uses; use && readers >= 0; use = use->next) readers--;
    return readers == 0;
}

/* Operands of lengths that do not fit must still fail. A mask is checked along its keys. */
static bool has_one_length(const hr_node *node, const int *axes) {
    if (hr_node_is(hr_value_sole_user(node->outputs[0]), "Softmax")) return true;
    for (int i = 0, first = -1; i < node->input_count; i++) {
        if (axes[i] == HR_READS_WHOLE) continue;
        if (first < 0) first = i;
        const hr_value *a = node->inputs[first], *b = node->inputs[i];
        if (!hr_is_broadcast_from(a, axes[first], b->tensor.shape.dims[axes[i]]) &&
            !hr_is_broadcast_from(b, axes[i], a->tensor.shape.dims[axes[first]]))
            return false;
    }
    return true;
}

/* Returns the region's first node, or NULL if it holds no matrix multiplication. */
static hr_node *find_region(const hr_node *root, hr_pick pick, demand *demands) {
    hr_node *first = NULL;
    bool is_heavy = false;
    add_demand(demands, root->inputs[0], pick.axis);
    for (hr_node *node = root->previous; node; node = node->previous) {
        const hr_value *result = node->outputs[0];
        demand *d = &demands[result->id];
        int axes[HR_MOST_ROW_INPUTS];
        if (!d->readers || d->has_two_axes || node->output_count > 1 || result->is_constant ||
            !has_no_other_reader(result, d->readers) || !hr_is_row_wise(node, d->axis, axes) ||
            !has_one_length(node, axes))
            continue;
        d->is_inner = true;
        is_heavy |= node->op->flags & HR_OP_GEMM_LIKE;
        first = node;
        for (int i = 0; i < node->input_count; i++)
            if (axes[i] != HR_READS_WHOLE) add_demand(demands, node->inputs[i], axes[i]);
    }
    return is_heavy ? first : NULL;
}

static hr_value *emit_pick(hr_emitter *e, hr_value *x, hr_pick pick, int axis) {
    return hr_emit(e, "Slice",
                   HR_IN(x, HR_INTS(e, pick.is_last ? -pick.count : 0),
                         HR_INTS(e, pick.is_last ? INT64_MAX : pick.count), HR_INTS(e, axis)),
                   HR_NO_ATTRS);
}

static void emit_region(hr_emitter *e, hr_node *first, hr_node *root, hr_pick pick,
                        demand *demands) {
    for (hr_node *node = first; node != root && e->status == HR_OK; node = node->next) {
        demand *d = &demands[node->outputs[0]->id];
        int axes[HR_MOST_ROW_INPUTS];
        hr_value *inputs[HR_MOST_ROW_INPUTS];
        if (!d->is_inner || !hr_is_row_wise(node, d->axis, axes)) continue;
        e->before = node;
        e->name = node->name;
        for (int i = 0; i < node->input_count; i++) {
            inputs[i] = node->inputs[i];
            if (axes[i] == HR_READS_WHOLE) continue;
            hr_value *inner = demands[inputs[i]->id].picked;
            inputs[i] = inner ? inner : emit_pick(e, inputs[i], pick, axes[i]);
        }
        hr_emit_on_rows(e, node, inputs, &d->picked);
    }
    /* The root stays, and finds its positions where they were: first, or last. */
    if (e->status == HR_OK) hr_node_set_input(root, 0, demands[root->inputs[0]->id].picked);
}

static bool is_worth_trying(const hr_node *node, hr_pick *out_pick) {
    int axes[HR_MOST_ROW_INPUTS];
    if (!hr_pick_of(node, out_pick)) return false;
    const hr_value *x = node->inputs[0];
    int64_t length = x->tensor.shape.dims[out_pick->axis];
    return (length < 0 || length / 2 >= out_pick->count) && !x->is_constant && x->producer &&
           hr_value_sole_user(x) && hr_is_row_wise(x->producer, out_pick->axis, axes);
}

void hr_carry_picks_back(hr_emitter *e) {
    int tried = 0;
    for (hr_node *node = e->graph->last; node && tried < MOST_PICKS && e->status == HR_OK;
         node = node->previous) {
        hr_pick pick;
        if (!is_worth_trying(node, &pick)) continue;
        tried++;
        demand *demands = hr_alloc(e->graph->value_count, sizeof *demands);
        if (!demands) {
            hr_emit_failure(e, HR_NO_MEMORY);
            return;
        }
        hr_node *first = find_region(node, pick, demands);
        if (first) emit_region(e, first, node, pick, demands);
        hr_free(demands);
        if (!first) continue;
        hr_remove_dead_code(e->graph);
        hr_merge_duplicates(e);
    }
}
