#include "ops/sensitivity.h"

enum { MOST_VISITS = 256 };

/* What has happened on the way. Both together make a norm or a variance. */
enum { SQUARED = 1, REDUCED = 2 };

typedef struct visit {
    const hr_value *value;
    unsigned history;
} visit;

typedef struct search {
    visit queue[MOST_VISITS];
    int count;
} search;

static void enqueue(search *s, const hr_value *value, unsigned history) {
    if (!value || s->count == MOST_VISITS) return;
    for (int i = 0; i < s->count; i++)
        if (s->queue[i].value == value && s->queue[i].history == history) return;
    s->queue[s->count++] = (visit){value, history};
}

/* The inputs of a subgraph line up with the last inputs of its node. */
static void enter_bodies(search *s, const hr_use *use, unsigned history) {
    const hr_node *node = use->node;
    for (int i = 0; i < node->attrs.count; i++) {
        if (node->attrs.items[i].type != HR_ATTR_GRAPH) continue;
        const hr_graph *body = node->attrs.items[i].graph;
        int index = body->input_count - (node->input_count - use->index);
        if (index >= 0) enqueue(s, body->inputs[index]->value, history);
    }
}

static bool is_power(const hr_node *node) {
    return hr_node_is(node, "Pow") ||
           (hr_node_is(node, "Mul") && node->inputs[0] == node->inputs[1]);
}

/* Whether this use is sensitive. If not, what it passes the value on to is queued. */
static bool follow(search *s, const hr_use *use, unsigned history) {
    const hr_node *node = use->node;
    const hr_op *op = node->op;
    if (op->flags & HR_OP_READS_SHAPE_ONLY) return false;
    if ((op->flags & (HR_OP_DISCONTINUOUS | HR_OP_SINGULAR)) &&
        (!op->is_sensitive_to || op->is_sensitive_to(node, use->index)))
        return (op->flags & HR_OP_DISCONTINUOUS) || history != (SQUARED | REDUCED);
    if (op->flags & HR_OP_HAS_BODIES) enter_bodies(s, use, history);
    if (!(op->flags & (HR_OP_KEEPS_COUNTS | HR_OP_MOVES_DATA))) return false;
    if (is_power(node)) history |= SQUARED;
    if (op->flags & HR_OP_REDUCES) history |= REDUCED;
    for (int i = 0; i < node->output_count; i++) {
        const hr_value *output = node->outputs[i];
        if (output && hr_dtype_is_float(output->tensor.dtype)) enqueue(s, output, history);
    }
    return false;
}

bool hr_feeds_sensitive_op(const hr_value *value) {
    search s = {.queue = {{value, 0}}, .count = 1};
    for (int i = 0; i < s.count; i++)
        for (const hr_use *use = s.queue[i].value->uses; use; use = use->next)
            if (use->node && follow(&s, use, s.queue[i].history)) return true;
    return false;
}
