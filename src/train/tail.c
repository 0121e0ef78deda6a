#include "train/tail.h"

#include "train/roles.h"

typedef struct flow {
    bool feeds_layer, follows_layer;
    bool holds_data;   /* it depends on the values of an input */
    bool holds_labels; /* and only on those of inputs that no layer sees */
    bool is_in_loss;
} flow;

/* It has a stored matrix as its weights or its table. */
static bool has_weights(const hr_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        hr_role role = hr_role_of_input(node, i);
        const hr_value *input = node->inputs[i];
        if (input && input->is_constant && input->tensor.shape.rank > 1 &&
            (role == HR_ROLE_WEIGHTS || role == HR_ROLE_TABLE))
            return true;
    }
    return false;
}

static bool feeds_layer(const hr_node *node, const flow *flows) {
    for (int i = 0; i < node->output_count; i++)
        if (flows[node->outputs[i]->id].feeds_layer) return true;
    return false;
}

static flow flow_through(const hr_node *node, const flow *flows) {
    flow made = {.feeds_layer = feeds_layer(node, flows), .follows_layer = has_weights(node)};
    if (node->op->flags & HR_OP_READS_SHAPE_ONLY) return made;
    bool meets_target = hr_node_is(node, "LogSoftmax");
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        flow input = flows[node->inputs[i]->id];
        made.follows_layer |= input.follows_layer;
        made.holds_data |= input.holds_data;
        made.holds_labels |= input.holds_labels;
        /* An autoencoder's target is its input. */
        meets_target |= input.is_in_loss || input.holds_labels ||
                        (hr_node_is(node, "Sub") && input.holds_data && !input.follows_layer);
    }
    made.is_in_loss = meets_target && !made.feeds_layer && !has_weights(node);
    return made;
}

static void mark(const hr_graph *graph, flow *flows, hr_stage *stages) {
    for (const hr_node *node = graph->last; node; node = node->previous) {
        if (node->op->flags & HR_OP_READS_SHAPE_ONLY) continue;
        if (!has_weights(node) && !feeds_layer(node, flows)) continue;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) flows[node->inputs[i]->id].feeds_layer = true;
    }
    for (int i = 0; i < graph->input_count; i++) {
        flow *input = &flows[graph->inputs[i]->value->id];
        input->holds_data = true;
        input->holds_labels = !input->feeds_layer;
    }
    for (const hr_node *node = graph->first; node; node = node->next) {
        flow made = flow_through(node, flows);
        stages[node->id] = made.is_in_loss ? HR_STAGE_LOSS : HR_STAGE_TAIL;
        if (made.feeds_layer || has_weights(node)) stages[node->id] = HR_STAGE_NETWORK;
        for (int i = 0; i < node->output_count; i++) flows[node->outputs[i]->id] = made;
    }
}

hr_stage *hr_find_stages(const hr_graph *graph) {
    flow *flows = hr_alloc(graph->value_count, sizeof *flows);
    hr_stage *stages = flows ? hr_alloc(graph->node_count, sizeof *stages) : NULL;
    if (stages) mark(graph, flows, stages);
    hr_free(flows);
    return stages;
}
