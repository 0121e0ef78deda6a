/* Exporters split and merge heads with sizes that they read from tensors. Where the dynamic sizes
 * are just those of the input, a constant with zeros says the same. Nothing then needs those
 * tensors' shapes, and the Reshape serves any number of rows. */
#include "passes/rewrite.h"
#include "passes/row_wise.h"

/* The depth of weights that multiply the value, or HR_UNKNOWN. */
static int64_t depth_of_reader(const hr_value *value) {
    for (const hr_use *use = value->uses; use; use = use->next) {
        if (!hr_node_is(use->node, "MatMul") || use->index != 0) continue;
        const hr_shape *weights = &use->node->inputs[1]->tensor.shape;
        if (weights->rank == 2) return weights->dims[0];
    }
    return HR_UNKNOWN;
}

/* PyTorch reshapes attention's result to [batch, -1, length, size]. The weights that read the
 * merged heads settle how many there are. */
static bool keeps_heads(const hr_node *original, const hr_node *node) {
    const hr_shape *from = &node->inputs[0]->tensor.shape;
    const hr_node *transpose = hr_value_sole_user(original->outputs[0]),
                  *merge = hr_node_is(transpose, "Transpose")
                               ? hr_value_sole_user(transpose->outputs[0])
                               : NULL;
    int64_t heads;
    return from->rank == 4 && node->outputs[0]->tensor.shape.rank == 4 &&
           hr_made_by(node->inputs[0], "MatMul") && hr_node_is(merge, "Reshape") &&
           hr_operand_size(&node->inputs[1]->tensor, 1, &heads) && heads == -1 &&
           from->dims[1] > 0 && from->dims[3] > 0 &&
           depth_of_reader(merge->outputs[0]) == from->dims[1] * from->dims[3];
}

/* The -1 of [batch, length, -1, size], on the way into attention. */
static bool splits_heads(const hr_node *original, const hr_node *node) {
    const hr_shape *from = &node->inputs[0]->tensor.shape, *to = &node->outputs[0]->tensor.shape;
    int64_t heads;
    return from->rank == 3 && to->rank == 4 &&
           hr_node_is(hr_value_sole_user(original->outputs[0]), "Transpose") &&
           hr_operand_size(&node->inputs[1]->tensor, 2, &heads) && heads == -1 &&
           from->dims[2] > 0 && to->dims[3] > 0;
}

/* The name under which the graph's inputs declare a symbol, or NULL. */
static const char *name_of(const hr_graph *graph, int64_t symbol) {
    for (int i = 0; i < graph->input_count; i++)
        for (int k = 0; k < graph->inputs[i]->value->tensor.shape.rank; k++)
            if (graph->inputs[i]->value->tensor.shape.dims[k] == symbol)
                return graph->inputs[i]->dim_names[k];
    return NULL;
}

/* An exporter reads a size from any input that it declares under that name. */
static bool has_size(const hr_graph *graph, const hr_value *x, int axis, int64_t size) {
    if (hr_is_broadcast_from(x, axis, size)) return true;
    const char *name = size < 0 ? name_of(graph, size) : NULL;
    for (int i = 0; name && i < graph->input_count; i++) {
        const hr_port *port = graph->inputs[i];
        for (int k = 0; k < port->value->tensor.shape.rank; k++)
            if (port->dim_names[k] && strcmp(port->dim_names[k], name) == 0 &&
                hr_is_broadcast_from(x, axis, port->value->tensor.shape.dims[k]))
                return true;
    }
    return false;
}

/* Broadcasting makes no size smaller. So if each leading size of the input is broadcast from that
 * of the result and the other sizes have equal products, the leading ones are equal, or the
 * original would fail. */
hr_value *hr_make_reshape_relative(hr_emitter *e, const hr_node *original, hr_value *result) {
    const hr_node *node = hr_made_by(result, "Reshape");
    if (!node || node->inputs[1]->is_constant || node->inputs[0]->tensor.shape.rank < 3)
        return result;
    hr_value *x = node->inputs[0];
    const hr_shape *from = &x->tensor.shape;
    hr_shape to = result->tensor.shape;
    if (keeps_heads(original, node)) to.dims[1] = from->dims[1];
    const bool splits = splits_heads(original, node);
    if (splits) to.dims[2] = from->dims[2] / to.dims[3];
    int kept = from->rank;
    while (kept > 0 && from->dims[kept - 1] >= 0) kept--;
    if (kept >= to.rank) return result;
    if (to.dims[to.rank - 1] < 0) to.dims[to.rank - 1] = depth_of_reader(original->outputs[0]);
    int64_t rest = hr_shape_product(&to, kept, to.rank), sizes[HR_MAX_RANK];
    if (rest <= 0 || rest != hr_shape_product(from, kept, from->rank)) return result;
    for (int i = 0; i < to.rank; i++) {
        if (i < kept && !(splits ? has_size(e->graph, x, i, to.dims[i])
                                 : hr_is_broadcast_from(x, i, to.dims[i])))
            return result;
        sizes[i] = i < kept ? 0 : to.dims[i];
    }
    e->name = node->name;
    hr_value *relative = hr_emit_binary(e, "Reshape", x, hr_emit_ints(e, sizes, to.rank));
    e->name = NULL;
    if (e->status != HR_OK) return relative;
    relative->name = result->name;
    relative->tensor.shape = to;
    return relative;
}
