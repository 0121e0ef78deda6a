#include "passes/rewrite.h"

void hr_remove_dead_code(hr_graph *graph) {
    for (hr_node *node = graph->last; node; node = node->previous) {
        bool is_needed = false;
        for (int i = 0; i < node->output_count; i++)
            is_needed |= node->outputs[i]->uses && !node->outputs[i]->tensor.data;
        if (!is_needed) hr_graph_remove_node(graph, node);
    }
}
