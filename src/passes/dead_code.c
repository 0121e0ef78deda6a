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
