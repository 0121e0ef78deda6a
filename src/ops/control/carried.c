#include "ops/control/carried.h"

enum { NONE = -1 };

bool hr_carried_of(const hr_node *node, hr_carried *out_carried) {
    bool is_loop = hr_node_is(node, "Loop");
    if (!is_loop && !hr_node_is(node, "Scan")) return false;
    int64_t captures = hr_attr_int(node, "captures", 0),
            scanned = hr_attr_int(node, "num_scan_inputs", 0);
    if (captures < 0 || captures > node->input_count || scanned < 0 || scanned > node->input_count)
        return false;
    hr_carried c = {hr_attr_graph(node, "body"), is_loop ? 2 : 0, is_loop};
    c.count = node->input_count - c.first_input - (int)(captures + scanned);
    for (int i = c.first_input; i < node->input_count; i++)
        if (!node->inputs[i]) return false;
    *out_carried = c;
    return c.count >= 0 && c.count <= node->output_count &&
           c.body->input_count == node->input_count &&
           c.body->output_count == c.first_output + node->output_count;
}

static int output_index(const hr_value *value) {
    int index = 0;
    while (value->producer->outputs[index] != value) index++;
    return index;
}

static const hr_value *original_of(const hr_value *value);

/* The input of an If that a branch gives as this output, or NULL. */
static const hr_value *passed_by(const hr_node *node, const char *branch, int output) {
    const hr_graph *body = hr_attr_graph(node, branch);
    if (output >= body->output_count) return NULL;
    const hr_value *original = original_of(body->outputs[output]->value);
    for (int i = 0; i < body->input_count; i++)
        if (body->inputs[i]->value == original) return hr_node_input(node, 1 + i);
    return NULL;
}

/* The value that this one is a plain copy of, or itself. */
static const hr_value *original_of(const hr_value *value) {
    for (;;) {
        const hr_node *node = value->producer;
        hr_carried inner;
        if (hr_node_is(node, "Identity")) {
            value = node->inputs[0];
            continue;
        }
        if (hr_node_is(node, "If")) {
            const hr_value *passed = passed_by(node, "then_branch", output_index(value));
            if (!passed || passed != passed_by(node, "else_branch", output_index(value)))
                return value;
            value = passed;
            continue;
        }
        int index = hr_carried_of(node, &inner) ? output_index(value) : NONE;
        if (index == NONE || index >= inner.count || !hr_is_invariant(&inner, index)) return value;
        value = node->inputs[inner.first_input + index];
    }
}

bool hr_is_invariant(const hr_carried *carried, int index) {
    return original_of(carried->body->outputs[carried->first_output + index]->value) ==
           carried->body->inputs[carried->first_input + index]->value;
}

static int output_appended_to(const hr_graph *graph, int input);

/* The output of the node that is this input with any items appended, or NONE. */
static int appended_result(const hr_node *node, int input) {
    hr_carried inner;
    if (hr_node_is(node, "Identity") || hr_node_is(node, "SequenceInsert"))
        return input == 0 && !hr_node_input(node, 2) ? 0 : NONE;
    if (hr_node_is(node, "If")) {
        int output = output_appended_to(hr_attr_graph(node, "then_branch"), input - 1);
        return output == output_appended_to(hr_attr_graph(node, "else_branch"), input - 1) ? output
                                                                                           : NONE;
    }
    if (!hr_carried_of(node, &inner)) return NONE;
    int index = input - inner.first_input;
    return index >= 0 && index < inner.count && hr_is_only_appended_to(&inner, index) ? index
                                                                                      : NONE;
}

/* The same for a graph, in which nothing else may read the sequence. */
static int output_appended_to(const hr_graph *graph, int input) {
    if (input < 0 || input >= graph->input_count) return NONE;
    const hr_use *use = graph->inputs[input]->value->uses;
    while (use && !use->next && use->node) {
        int output = appended_result(use->node, use->index);
        if (output == NONE || output >= use->node->output_count) return NONE;
        use = use->node->outputs[output]->uses;
    }
    return use && !use->next ? use->index : NONE;
}

bool hr_is_only_appended_to(const hr_carried *carried, int index) {
    return output_appended_to(carried->body, carried->first_input + index) ==
           carried->first_output + index;
}
