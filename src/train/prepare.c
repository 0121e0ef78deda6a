/* Rewrites of the forward graph that make its gradients cheaper. */
#include "passes/rewrite.h"
#include "train/emitting.h"
#include "train/graphs.h"

void hr_find_activations(hr_emitter *e) {
    for (hr_node *node = e->graph->last; node && e->status == HR_OK; node = node->previous) {
        if (hr_remove_if_dead(e->graph, node) || node->outputs[0]->is_constant) continue;
        e->before = node;
        e->name = node->name;
        hr_value *activation = hr_recognise_activation(e, node);
        if (!activation) continue;
        hr_replace_result(e, node, activation);
        hr_graph_remove_node(e->graph, node);
    }
    e->before = NULL;
}

/* The stored operand of the one node that reads the output of `*node`, which then becomes that
 * node. */
static hr_value *take_vector(const hr_node **node, const char *op, const hr_shape *shape) {
    const hr_node *next = hr_value_sole_user((*node)->outputs[0]);
    if (!hr_node_is(next, op)) return NULL;
    hr_value *operand = next->inputs[next->inputs[0] == (*node)->outputs[0]];
    if (operand->producer || !hr_shape_equal(&operand->tensor.shape, shape)) return NULL;
    *node = next;
    return operand;
}

/* The passes take only constants into a layer norm that was spelled out. */
static void complete_layer_norm(hr_emitter *e, const hr_node *norm) {
    if (norm->input_count > 2 || norm->output_count > 1) return;
    const hr_node *last = norm;
    const hr_shape *shape = &norm->inputs[1]->tensor.shape;
    hr_value *scale =
        hr_is_filled_with(norm->inputs[1], 1) ? take_vector(&last, "Mul", shape) : NULL;
    hr_value *bias = take_vector(&last, "Add", shape);
    if (last != norm)
        hr_replace_result(e, last,
                          hr_emit(e, "LayerNormalization",
                                  HR_IN(norm->inputs[0], scale ? scale : norm->inputs[1], bias),
                                  norm->attrs));
}

static bool looks_up_rows(const hr_use *use) {
    return use->index == 0 &&
           (hr_node_is(use->node, "Embedding") ||
            (hr_node_is(use->node, "Gather") && hr_attr_int(use->node, "axis", 0) == 0));
}

/* A table that is only looked up gets sparse rows as its gradient. */
static void make_sparse(hr_emitter *e, hr_value *table) {
    if (table->tensor.shape.rank != 2) return;
    for (const hr_use *use = table->uses; use; use = use->next)
        if (!looks_up_rows(use)) return;
    /* New uses go to the front of the list. */
    for (const hr_use *use = table->uses; use && e->status == HR_OK; use = use->next) {
        hr_node *node = e->before = use->node;
        hr_value *ids = node->inputs[1];
        e->name = node->name;
        if (hr_node_is(node, "Gather")) {
            hr_value *from_end = hr_emit_binary(
                e, "Add", ids, hr_emit_scalar_like(e, ids, (double)table->tensor.shape.dims[0]));
            ids = hr_emit(e, "Where",
                          HR_IN(hr_emit_binary(e, "Less", ids, hr_emit_scalar_like(e, ids, 0)),
                                from_end, ids),
                          HR_NO_ATTRS);
        }
        hr_replace_result(
            e, node,
            hr_emit(e, "Embedding", HR_IN(table, ids),
                    HR_ATTRS(hr_int("sparse", 1),
                             hr_int("padding_idx", hr_attr_int(node, "padding_idx", -1)))));
    }
}

void hr_prepare_for_gradients(hr_emitter *e, int first_parameter, bool skips_padding) {
    for (hr_node *node = e->graph->first; node && e->status == HR_OK; node = node->next) {
        e->before = node;
        e->name = node->name;
        if (hr_node_is(node, "LayerNormalization")) complete_layer_norm(e, node);
    }
    hr_remove_dead_code(e->graph);
    if (skips_padding) hr_skip_padding_in_training(e, first_parameter);
    for (hr_node *node = e->graph->first; node && e->status == HR_OK; node = node->next) {
        e->before = node;
        e->name = node->name;
        hr_keep_gradient_finite(e, node);
    }
    for (int i = first_parameter; i < e->graph->input_count; i++)
        make_sparse(e, e->graph->inputs[i]->value);
    e->before = NULL;
    hr_remove_dead_code(e->graph);
}
