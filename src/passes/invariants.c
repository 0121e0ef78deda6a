/* What a loop carries unchanged would be copied on every trip. As a capture it is only read, its
 * sizes are known in the body, and weights among such values are packed once. */
#include "ops/control/carried.h"
#include "passes/rewrite.h"

typedef struct hoisting {
    hr_node *node;
    hr_carried carried;
    bool *is_invariant; /* by output of the node */
    int count;
    int *order; /* for each new input, the old one */
    hr_value **inputs, **outputs;
} hoisting;

static bool moves_input(const hoisting *h, int input) {
    int index = input - h->carried.first_input;
    return index >= 0 && index < h->carried.count && h->is_invariant[index];
}

static hr_status fill_body(const hoisting *h, hr_graph *body) {
    const hr_graph *old = h->carried.body;
    for (int i = 0; i < old->input_count; i++) {
        const hr_port *declared = old->inputs[h->order[i]];
        hr_port port = hr_port_named(declared->name);
        HR_TRY(hr_graph_add_input(body, &port, &h->inputs[h->order[i]]));
        body->inputs[i]->shape = declared->shape; /* says whether the counter is a vector */
    }
    hr_emitter e = {body, .defers_failures = true};
    hr_emit_graph(&e, old, h->inputs, h->outputs);
    HR_TRY(e.status);
    for (int i = 0; i < old->output_count; i++)
        if (i < h->carried.first_output || !h->is_invariant[i - h->carried.first_output])
            HR_TRY(hr_graph_add_output(body, old->outputs[i], h->outputs[i]));
    return HR_OK;
}

static void emit_loop(hr_emitter *e, const hoisting *h, hr_graph *body) {
    const hr_node *node = h->node;
    hr_attr *attrs = hr_alloc(node->attrs.count + 2, sizeof *attrs);
    if (!attrs) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    int count = 0;
    attrs[count++] = hr_body("body", body);
    attrs[count++] = hr_int("captures", hr_attr_int(node, "captures", 0) + h->count);
    for (int i = 0; i < node->attrs.count; i++)
        if (!hr_attrs_find((hr_attrs){attrs, 2}, node->attrs.items[i].name))
            attrs[count++] = node->attrs.items[i];
    for (int i = 0; i < node->input_count; i++) h->inputs[i] = node->inputs[h->order[i]];
    e->before = h->node;
    e->name = node->name;
    hr_emit_many(e, node->op->name, (hr_values){h->inputs, node->input_count},
                 (hr_attrs){attrs, count}, h->outputs, node->output_count - h->count);
    hr_free(attrs);
}

static void hoist(hr_emitter *e, hoisting *h) {
    hr_node *node = h->node;
    for (int i = 0; i < h->carried.count; i++)
        h->count += h->is_invariant[i] = hr_is_invariant(&h->carried, i);
    if (!h->count) return;
    for (int i = 0, stays = 0, moves = node->input_count - h->count; i < node->input_count; i++)
        h->order[moves_input(h, i) ? moves++ : stays++] = i;
    if (h->count < node->output_count) {
        hr_graph *body = NULL;
        e->status = hr_graph_create(&body);
        if (e->status == HR_OK) e->status = fill_body(h, body);
        if (e->status == HR_OK) emit_loop(e, h, body);
        hr_graph_release(body);
    }
    if (e->status != HR_OK) return;
    for (int i = 0, kept = 0; i < node->output_count; i++) {
        if (!h->is_invariant[i]) h->outputs[kept]->name = node->outputs[i]->name;
        hr_graph_replace_uses(e->graph, node->outputs[i],
                              h->is_invariant[i] ? node->inputs[h->carried.first_input + i]
                                                 : h->outputs[kept++]);
    }
    hr_graph_remove_node(e->graph, node);
}

void hr_hoist_invariants(hr_emitter *e) {
    for (hr_node *node = e->graph->first; node && e->status == HR_OK; node = node->next) {
        hoisting h = {node};
        if (!hr_carried_of(node, &h.carried)) continue;
        h.is_invariant = hr_alloc(node->output_count, sizeof(bool));
        h.order = hr_alloc(node->input_count, sizeof(int));
        h.inputs = hr_alloc(node->input_count, sizeof(hr_value *));
        h.outputs = hr_alloc(h.carried.body->output_count, sizeof(hr_value *));
        if (h.is_invariant && h.order && h.inputs && h.outputs)
            hoist(e, &h);
        else
            hr_emit_failure(e, HR_NO_MEMORY);
        hr_free(h.is_invariant);
        hr_free(h.order);
        hr_free(h.inputs);
        hr_free(h.outputs);
    }
}
