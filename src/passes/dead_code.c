#include "passes/rewrite.h"

bool hr_remove_if_dead(hr_graph *graph, hr_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i]->uses && !node->outputs[i]->tensor.data) return false;
    hr_graph_remove_node(graph, node);
    return true;
}

void hr_remove_dead_code(hr_graph *graph) {
    for (hr_node *node = graph->last; node; node = node->previous) hr_remove_if_dead(graph, node);
}

/* A copy of a branch with only the outputs that the node's readers use. `values` is room for its
 * inputs and outputs. */
static hr_status prune_branch(const hr_node *node, const hr_graph *old, hr_value **values,
                              hr_graph **out_branch) {
    HR_TRY(hr_graph_create(out_branch));
    hr_emitter e = {*out_branch, .defers_failures = true};
    for (int i = 0; i < old->input_count; i++) {
        hr_port port = hr_port_named(old->inputs[i]->name);
        HR_TRY(hr_graph_add_input(e.graph, &port, &values[i]));
    }
    hr_value **outputs = values + old->input_count;
    hr_emit_graph(&e, old, values, outputs);
    for (int i = 0; i < old->output_count && e.status == HR_OK; i++)
        if (node->outputs[i]->uses)
            e.status = hr_graph_add_output(e.graph, old->outputs[i], outputs[i]);
    return e.status;
}

static void prune(hr_emitter *e, hr_node *node, int used, hr_value **values) {
    static const char *const names[] = {"then_branch", "else_branch"};
    hr_graph *branches[2] = {0};
    for (int i = 0; i < 2 && e->status == HR_OK; i++)
        e->status = prune_branch(node, hr_attr_graph(node, names[i]), values, &branches[i]);
    e->before = node;
    e->name = node->name;
    hr_emit_many(e, "If", (hr_values){node->inputs, node->input_count},
                 HR_ATTRS(hr_body(names[0], branches[0]), hr_body(names[1], branches[1]),
                          hr_int("captures", hr_attr_int(node, "captures", 0))),
                 values, used);
    for (int i = 0; i < 2; i++) hr_graph_release(branches[i]);
    if (e->status != HR_OK) return;
    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i]->uses) continue;
        (*values)->name = node->outputs[i]->name;
        hr_graph_replace_uses(e->graph, node->outputs[i], *values++);
    }
    hr_graph_remove_node(e->graph, node);
}

static bool fits(const hr_node *node, const char *branch) {
    const hr_graph *body = hr_attr_graph(node, branch);
    return body->input_count == node->input_count - 1 && body->output_count == node->output_count;
}

void hr_prune_branches(hr_emitter *e) {
    for (hr_node *node = e->graph->first; node && e->status == HR_OK; node = node->next) {
        if (!hr_node_is(node, "If") || !fits(node, "then_branch") || !fits(node, "else_branch"))
            continue;
        int used = 0;
        for (int i = 0; i < node->output_count; i++) used += node->outputs[i]->uses != NULL;
        if (used == 0 || used == node->output_count) continue;
        hr_value **values = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *));
        if (values)
            prune(e, node, used, values);
        else
            hr_emit_failure(e, HR_NO_MEMORY);
        hr_free(values);
    }
}
