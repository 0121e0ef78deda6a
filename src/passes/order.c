#include "passes/rewrite.h"

/* A node that waits for its inputs, from `input` on. */
typedef struct visit {
    hr_node *node;
    int input;
} visit;

static void append(hr_graph *graph, hr_node *node) {
    node->previous = graph->last;
    node->next = NULL;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->last = node;
}

hr_status hr_sort_nodes(hr_graph *graph) {
    visit *stack = hr_alloc(2 * (size_t)graph->node_count, sizeof *stack);
    bool *is_seen = hr_alloc(graph->node_count, sizeof *is_seen);
    if (stack && is_seen) {
        visit *before = stack + graph->node_count;
        int count = 0;
        for (hr_node *node = graph->first; node; node = node->next) before[count++].node = node;
        graph->first = graph->last = NULL;
        for (int i = 0; i < count; i++) {
            int depth = is_seen[before[i].node->id] ? 0 : 1;
            stack[0] = before[i];
            while (depth) {
                visit *top = &stack[depth - 1];
                is_seen[top->node->id] = true;
                if (top->input == top->node->input_count) {
                    append(graph, stack[--depth].node);
                    continue;
                }
                const hr_value *input = top->node->inputs[top->input++];
                if (input && input->producer && !is_seen[input->producer->id])
                    stack[depth++] = (visit){input->producer};
            }
        }
    }
    hr_status status = stack && is_seen ? HR_OK : HR_NO_MEMORY;
    hr_free(stack);
    hr_free(is_seen);
    return status;
}
