/* What a backward pass reads stays in memory from the forward pass on. Some large values follow
 * cheaply from others that stay anyway, so the backward pass gets nodes of its own that make them
 * again. */
#include "passes/rewrite.h"

enum { LONGEST_CHAIN = 6, MOST_INPUTS = 5 };

/* From the node that makes the value to the first of those that lead up to it. */
typedef struct chain {
    hr_node *nodes[LONGEST_CHAIN];
    int count;
} chain;

/* Whether such a node has the value as its input 1, where gradients take what was saved. */
static bool is_saved_for(const hr_value *value, const char *gradient) {
    for (const hr_use *use = value->uses; use; use = use->next)
        if (use->index == 1 && hr_node_is(use->node, gradient)) return true;
    return false;
}

/* Follows elementwise nodes back from attention's scores to the product of queries and keys. */
static bool reaches_product(chain *c, const hr_value *scores) {
    hr_node *node = scores && !scores->is_constant ? scores->producer : NULL;
    if (!node || c->count == LONGEST_CHAIN) return false;
    c->nodes[c->count++] = node;
    if (hr_node_is(node, "MatMul") && node->inputs[1]->tensor.shape.rank > 2) return true;
    for (int i = 0; (node->op->flags & HR_OP_ELEMENTWISE) && i < node->input_count; i++)
        if (reaches_product(c, node->inputs[i])) return true;
    c->count--;
    return false;
}

/* x / sqrt(mean(x * x) + epsilon), of a spelled-out RMS norm, whose gradient keeps x anyway. */
static bool divides_rows(const hr_node *node) {
    if (!hr_node_is(node, "Div") || !hr_made_by(node->inputs[1], "Sqrt")) return false;
    const hr_shape *divisor = &node->inputs[1]->tensor.shape;
    return divisor->rank > 1 && divisor->dims[divisor->rank - 1] == 1;
}

static bool find_chain(hr_node *node, chain *c) {
    *c = (chain){{node}, 1};
    if (node->input_count == 0 || !node->inputs[0] || node->output_count != 1) return false;
    const hr_value *x = node->inputs[0], *y = node->outputs[0];
    if (hr_node_is(node, "Softmax")) return is_saved_for(y, "SoftmaxGrad") && reaches_product(c, x);
    if (hr_node_is(node, "LayerNormalization")) return is_saved_for(x, "LayerNormalizationGrad");
    if (hr_node_is(node, "Gelu") || hr_node_is(node, "Swish") || hr_node_is(node, "HardSwish"))
        return is_saved_for(x, "ActivationGrad");
    if (divides_rows(node)) return true;
    if (hr_node_is(node, "Mul") && !x->is_constant && divides_rows(x->producer)) {
        c->nodes[c->count++] = x->producer;
        return !node->inputs[1]->producer || node->inputs[1]->is_constant;
    }
    /* Every batch norm could go this way, but at a tenth of a mobile network's time. What is about
     * to be pooled is the largest. */
    hr_node *norm = c->nodes[c->count++] = hr_made_by(x, "BatchNormalization");
    return norm && hr_node_is(node, "Relu") && is_saved_for(y, "MaxPoolGrad") &&
           is_saved_for(norm->inputs[0], "BatchNormalizationGrad");
}

static bool can_be_copied(const chain *c) {
    for (int i = 0; i < c->count; i++) {
        const hr_node *node = c->nodes[i];
        if (node->is_dynamic || (node->op->flags & HR_OP_RANDOM) || node->output_count != 1 ||
            node->input_count > MOST_INPUTS)
            return false;
    }
    return true;
}

/* The index in the chain of the node that makes a value, or -1. */
static int link_of(const chain *c, const hr_value *value) {
    for (int i = 0; i < c->count; i++)
        if (c->nodes[i]->outputs[0] == value) return i;
    return -1;
}

static hr_value *copy_link(hr_emitter *e, const chain *c, int index, hr_value *const *copies,
                           hr_node *before) {
    const hr_node *node = c->nodes[index];
    hr_value *inputs[MOST_INPUTS], *copy;
    for (int i = 0; i < node->input_count; i++) {
        int link = link_of(c, node->inputs[i]);
        inputs[i] = link < 0 ? node->inputs[i] : copies[link];
    }
    e->before = before;
    e->name = node->name;
    hr_emit_like(e, node, inputs, &copy);
    if (e->status == HR_OK) copy->tensor.shape = node->outputs[0]->tensor.shape;
    return copy;
}

/* Copies the chain before the first node from `backward` on that reads it. */
static void recompute(hr_emitter *e, const chain *c, hr_node *backward) {
    hr_value *copies[LONGEST_CHAIN] = {0};
    for (hr_node *reader = backward; reader; reader = reader->next) {
        for (int i = 0; i < reader->input_count; i++) {
            int link = link_of(c, reader->inputs[i]);
            if (link < 0) continue;
            for (int n = c->count - 1; !copies[0] && n >= 0; n--)
                copies[n] = copy_link(e, c, n, copies, reader);
            if (e->status != HR_OK) return;
            hr_node_set_input(reader, i, copies[link]);
        }
    }
}

void hr_recompute_for_gradients(hr_emitter *e) {
    hr_node *backward = e->graph->first;
    while (backward && !backward->op->is_gradient) backward = backward->next;
    if (!backward) return;
    /* Copies go after the first gradient, so that none is met here. */
    chain c;
    for (hr_node *node = e->graph->first; node != backward && e->status == HR_OK; node = node->next)
        if (!node->outputs[0]->is_constant && find_chain(node, &c) && can_be_copied(&c))
            recompute(e, &c, backward->next);
    hr_remove_dead_code(e->graph);
}
