/* Each restated node is followed by a cast back to f32. The next one reaches past that cast, so it
 * stays only where f32 is really needed. */
#include "passes/narrow.h"

#include "passes/rewrite.h"

enum { MOST_INPUTS = 32 };

/* The bf16 value that `value` is a cast of, or NULL. */
static hr_value *narrow_source(const hr_value *value) {
    const hr_node *cast = hr_made_by(value, "Cast");
    return cast && cast->inputs[0]->tensor.dtype == HR_BF16 ? cast->inputs[0] : NULL;
}

/* Such weights belong to a quantized layer, whose sums are meant to be exact. */
static bool comes_from_integers(const hr_value *weights) {
    const hr_node *node = weights->producer;
    return node && node->input_count > 0 && node->inputs[0] &&
           (hr_dtype_is_integer(node->inputs[0]->tensor.dtype) ||
            comes_from_integers(node->inputs[0]));
}

/* A matrix multiplication of two activations is attention, which is one fused step in f32. */
static bool is_heavy(const hr_node *node) {
    const unsigned asked = HR_OP_GEMM_LIKE | HR_OP_KEEPS_ROWS | HR_OP_NOT_ONNX;
    bool multiplies = node && (node->op->flags & asked) == (HR_OP_GEMM_LIKE | HR_OP_KEEPS_ROWS) &&
                      hr_dtype_is_float(node->inputs[0]->tensor.dtype);
    return multiplies && node->inputs[1]->is_constant && node->inputs[1]->tensor.shape.rank >= 2 &&
           !comes_from_integers(node->inputs[1]);
}

static bool is_cheap(const hr_node *node) {
    if (node->op->flags & HR_OP_SUITS_BF16) return true;
    return node->op->view && is_heavy(hr_value_sole_user(node->outputs[0]));
}

/* Other constants, such as masks and offsets of boxes, may need the range or the precision of
 * f32. */
static bool may_round_constant(const hr_node *node, int index) {
    if (hr_node_is(node, "Clip")) return index > 0;
    const hr_value *other = hr_node_is(node, "Add") ? narrow_source(node->inputs[1 - index]) : NULL;
    return other && is_heavy(other->producer) && node->inputs[index]->tensor.shape.rank == 1;
}

static bool follows_narrow_nodes(const hr_node *node) {
    for (const hr_use *use = node->outputs[0]->uses; use; use = use->next)
        if (!use->node) return false;
    for (int i = 0; i < node->input_count; i++) {
        const hr_value *input = node->inputs[i];
        if (input && input->tensor.dtype == HR_F32 &&
            !(input->is_constant ? may_round_constant(node, i) : narrow_source(input) != NULL))
            return false;
    }
    return true;
}

static bool should_narrow(const hr_node *node) {
    const hr_value *result = node->outputs[0];
    if (node->output_count > 1 || node->input_count > MOST_INPUTS || result->is_constant ||
        result->tensor.dtype != HR_F32 || !hr_tensor_is_typed(&result->tensor))
        return false;
    return is_heavy(node) || (is_cheap(node) && follows_narrow_nodes(node));
}

static void narrow_node(hr_emitter *e, hr_node *node) {
    hr_value *inputs[MOST_INPUTS], *old = node->outputs[0], *narrow;
    e->before = node;
    e->name = NULL;
    for (int i = 0; i < node->input_count; i++) {
        hr_value *input = inputs[i] = node->inputs[i];
        if (input && input->tensor.dtype == HR_F32)
            inputs[i] =
                narrow_source(input) ? narrow_source(input) : hr_emit_cast(e, input, HR_BF16);
    }
    hr_emit_like(e, node, inputs, &narrow);
    narrow->tensor.shape = old->tensor.shape; /* later nodes know it by these symbols */
    hr_value *wide = hr_emit_cast(e, narrow, HR_F32);
    if (e->status != HR_OK) return;
    hr_graph_replace_uses(e->graph, old, wide);
    hr_graph_remove_node(e->graph, node);
}

void hr_narrow_to_bf16(hr_emitter *e) {
    for (hr_node *node = e->graph->first; node && e->status == HR_OK; node = node->next)
        if (should_narrow(node)) narrow_node(e, node);
    if (e->status != HR_OK) return;
    hr_remove_dead_code(e->graph);
    hr_merge_duplicates(e);
}
