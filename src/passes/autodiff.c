#include "passes/autodiff.h"

/* One use's share of a value's gradient. */
typedef struct term {
    hr_value *grad;
    struct term *next;
} term;

typedef struct flow {
    bool varies;   /* with a wanted value */
    bool is_heard; /* by a seeded output */
    term *terms;
    int term_count;
} flow;

typedef struct tape {
    hr_emitter *e;
    hr_pool pool;
    flow *flows; /* by the id of a forward value */
} tape;

static void *take_room(tape *t, int count, size_t size) {
    void *room = hr_pool_alloc(&t->pool, count, size);
    if (!room) hr_emit_failure(t->e, HR_NO_MEMORY);
    return room;
}

static bool varies(const tape *t, const hr_value *value) {
    return value && t->flows[value->id].varies;
}

static bool has_varying_input(const tape *t, const hr_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (varies(t, node->inputs[i])) return true;
    return false;
}

static void mark_varying(const tape *t, hr_values wanted) {
    for (int i = 0; i < wanted.count; i++)
        if (wanted.items[i])
            t->flows[wanted.items[i]->id].varies = hr_may_have_gradient(wanted.items[i]);
    for (const hr_node *node = t->e->graph->first; node; node = node->next) {
        if (!has_varying_input(t, node)) continue;
        for (int i = 0; i < node->output_count; i++)
            t->flows[node->outputs[i]->id].varies = hr_may_have_gradient(node->outputs[i]);
    }
}

static bool is_on_path(const tape *t, const hr_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (varies(t, node->outputs[i]) && t->flows[node->outputs[i]->id].is_heard)
            return has_varying_input(t, node);
    return false;
}

static hr_status check_rules(const tape *t) {
    for (const hr_node *node = t->e->graph->last; node; node = node->previous) {
        if (!is_on_path(t, node)) continue;
        if (!node->op->gradient)
            return hr_node_fail(node, hr_fail(HR_UNSUPPORTED, "the operator has no gradient"));
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) t->flows[node->inputs[i]->id].is_heard = true;
    }
    return HR_OK;
}

static void add_term(tape *t, const hr_value *value, hr_value *grad) {
    term *added = grad && varies(t, value) ? take_room(t, 1, sizeof *added) : NULL;
    if (!added) return;
    flow *into = &t->flows[value->id];
    *added = (term){grad, into->terms};
    into->terms = added;
    into->term_count++;
}

/* Once all uses of the value have been differentiated. */
static hr_value *total_of(tape *t, const hr_value *value) {
    flow *from = &t->flows[value->id];
    if (!from->terms) return NULL;
    if (from->term_count == 1) return from->terms->grad;
    hr_value **grads = take_room(t, from->term_count, sizeof(hr_value *));
    if (!grads) return NULL;
    int count = 0;
    for (const term *each = from->terms; each; each = each->next) grads[count++] = each->grad;
    *from->terms = (term){hr_emit(t->e, "Sum", (hr_values){grads, count}, HR_NO_ATTRS)};
    from->term_count = 1;
    return from->terms->grad;
}

static void differentiate(tape *t, const hr_node *node) {
    hr_value **out_grads = take_room(t, node->output_count, sizeof(hr_value *));
    hr_value **in_grads = take_room(t, node->input_count, sizeof(hr_value *));
    bool *is_wanted = take_room(t, node->input_count, sizeof(bool)), has_flow = false;
    if (!out_grads || !in_grads || !is_wanted) return;
    t->e->name = node->name;
    for (int i = 0; i < node->output_count; i++)
        has_flow |= (out_grads[i] = total_of(t, node->outputs[i])) != NULL;
    if (!has_flow || t->e->status != HR_OK) return;
    for (int i = 0; i < node->input_count; i++) is_wanted[i] = varies(t, node->inputs[i]);
    node->op->gradient(&(hr_backward){t->e, node, out_grads, is_wanted, in_grads});
    for (int i = 0; i < node->input_count; i++) add_term(t, node->inputs[i], in_grads[i]);
}

static void run_backwards(tape *t, hr_values outputs, hr_value *const *seeds) {
    hr_emitter *e = t->e;
    for (int i = 0; i < outputs.count; i++) {
        t->flows[outputs.items[i]->id].is_heard |= seeds[i] != NULL;
        add_term(t, outputs.items[i], seeds[i]);
    }
    if (e->status == HR_OK) e->status = check_rules(t);
    for (const hr_node *node = e->graph->last; node && e->status == HR_OK; node = node->previous)
        if (is_on_path(t, node)) differentiate(t, node);
}

void hr_emit_gradients(hr_emitter *e, hr_values outputs, hr_value *const *seeds, hr_values wanted,
                       hr_value **grads) {
    const hr_emitter outer = *e;
    tape t = {e};
    e->before = NULL;
    if (e->status == HR_OK) t.flows = take_room(&t, e->graph->value_count, sizeof(flow));
    if (t.flows) {
        mark_varying(&t, wanted);
        run_backwards(&t, outputs, seeds);
    }
    e->name = outer.name;
    for (int i = 0; i < wanted.count; i++)
        grads[i] = t.flows && wanted.items[i] ? total_of(&t, wanted.items[i]) : NULL;
    e->before = outer.before;
    hr_pool_free(&t.pool);
}

hr_value *hr_emit_filled_like(hr_emitter *e, hr_value *like, double number) {
    const hr_shape *shape = &like->tensor.shape;
    hr_value *dims = like->tensor.kind != HR_ARRAY && hr_shape_is_known(shape)
                         ? hr_emit_ints(e, shape->dims, shape->rank)
                         : hr_emit_unary(e, "Shape", like);
    return hr_emit_binary(e, "Expand", hr_emit_scalar_like(e, like, number), dims);
}
