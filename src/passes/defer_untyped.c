#include "passes/rewrite.h"

/* A run of consecutive nodes on its way into a subgraph. */
typedef struct group {
    hr_node *first, *end;
    int mark;          /* that its nodes have in `marks` */
    int *marks;        /* by node id */
    hr_value **copies; /* by value id: the same value in the subgraph */
    hr_value **inputs, **outputs;
    size_t input_count, output_count, input_capacity, output_capacity;
} group;

static bool has_untyped_input(const hr_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !hr_tensor_is_typed(&node->inputs[i]->tensor)) return true;
    return false;
}

static hr_status add_input(group *g, hr_graph *body, hr_value *value) {
    HR_TRY(hr_reserve(&g->inputs, &g->input_capacity, g->input_count + 1, sizeof(hr_value *)));
    g->inputs[g->input_count++] = value;
    hr_port port = hr_port_named(value->name);
    return hr_graph_add_input(body, &port, &g->copies[value->id]);
}

static hr_status add_output(group *g, hr_graph *body, hr_value *value) {
    HR_TRY(hr_reserve(&g->outputs, &g->output_capacity, g->output_count + 1, sizeof(hr_value *)));
    g->outputs[g->output_count++] = value;
    hr_port port = hr_port_named(value->name);
    return hr_graph_add_output(body, &port, g->copies[value->id]);
}

static bool is_used_outside(const group *g, const hr_value *value, int node_count) {
    for (const hr_use *use = value->uses; use; use = use->next)
        if (!use->node || use->node->id >= node_count || g->marks[use->node->id] != g->mark)
            return true;
    return false;
}

static hr_status fill_body(group *g, hr_graph *body, int node_count) {
    hr_emitter inner = {body};
    for (const hr_node *node = g->first; node != g->end; node = node->next) {
        if (g->marks[node->id] != g->mark) continue;
        for (int i = 0; i < node->input_count; i++) {
            hr_value *input = node->inputs[i];
            if (input && !input->is_constant && !g->copies[input->id])
                HR_TRY(add_input(g, body, input));
        }
        hr_emit_node_copy(&inner, node, g->copies);
        HR_TRY(inner.status);
        for (int i = 0; i < node->output_count; i++)
            if (is_used_outside(g, node->outputs[i], node_count))
                HR_TRY(add_output(g, body, node->outputs[i]));
    }
    return HR_OK;
}

/* The Call takes over the group's own output values, so that no use has to change. */
static hr_status replace_with_call(hr_emitter *e, group *g, hr_graph *body) {
    hr_value **made = hr_alloc(g->output_count, sizeof(hr_value *));
    if (!made) return HR_NO_MEMORY;
    e->before = g->end;
    e->name = g->first->name;
    hr_emit_many(e, "Call", (hr_values){g->inputs, (int)g->input_count},
                 HR_ATTRS(hr_body("body", body), hr_int("captures", (int64_t)g->input_count)), made,
                 (int)g->output_count);
    hr_node *call = made[0]->producer;
    hr_free(made);
    HR_TRY(e->status);
    for (hr_node *node = g->first; node != call; node = node->next) {
        if (g->marks[node->id] != g->mark) continue;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) g->copies[node->inputs[i]->id] = NULL;
        for (int i = 0; i < node->output_count; i++) g->copies[node->outputs[i]->id] = NULL;
        hr_graph_remove_node(e->graph, node);
    }
    for (size_t i = 0; i < g->output_count; i++) {
        call->outputs[i] = g->outputs[i];
        g->outputs[i]->producer = call;
    }
    return HR_OK;
}

/* A group takes the untyped nodes up to the next node with subgraphs, whose results would be
 * untyped in the subgraph too. Typed nodes in between never read from it, so they stay, and run
 * first. */
static hr_status defer_group(hr_emitter *e, group *g, int node_count) {
    g->mark++;
    g->input_count = g->output_count = 0;
    for (g->end = g->first; g->end && !(g->end->op->flags & HR_OP_HAS_BODIES);
         g->end = g->end->next)
        if (has_untyped_input(g->end)) g->marks[g->end->id] = g->mark;
    hr_graph *body;
    HR_TRY(hr_graph_create(&body));
    hr_status status = fill_body(g, body, node_count);
    if (status == HR_OK) status = replace_with_call(e, g, body);
    hr_graph_release(body);
    return status;
}

void hr_defer_untyped(hr_emitter *e) {
    int node_count = e->graph->node_count;
    group g = {.marks = hr_alloc(node_count, sizeof(int)),
               .copies = hr_alloc(e->graph->value_count, sizeof(hr_value *))};
    if (!g.marks || !g.copies) hr_emit_failure(e, HR_NO_MEMORY);
    for (hr_node *node = e->graph->first; g.marks && g.copies && node && e->status == HR_OK;) {
        if ((node->op->flags & HR_OP_HAS_BODIES) || !has_untyped_input(node)) {
            node = node->next;
            continue;
        }
        g.first = node;
        e->status = defer_group(e, &g, node_count);
        node = g.end;
    }
    hr_free(g.marks);
    hr_free(g.copies);
    hr_free(g.inputs);
    hr_free(g.outputs);
}
