#include "passes/rewrite.h"

/* The branch that an If is certain to run, or NULL. */
static const hr_graph *certain_body(const hr_node *node, hr_value *const *inputs) {
    double condition;
    if (!hr_node_is(node, "If") || !hr_value_scalar(inputs[0], &condition)) return NULL;
    const hr_graph *body = hr_attr_graph(node, condition != 0 ? "then_branch" : "else_branch");
    return body->input_count == node->input_count - 1 && body->output_count == node->output_count
               ? body
               : NULL;
}

static bool is_widened(const hr_pass_settings *settings, const hr_value *value) {
    if (!value || value->tensor.kind != HR_DENSE) return false;
    return (value->tensor.dtype == HR_F16 && settings->widens_f16) ||
           (value->tensor.dtype == HR_BF16 && settings->widens_bf16);
}

/* The casts that widening adds carry this name, which tells them from the model's own. */
static const char widening[] = "(widening)";

static hr_value *emit_widening_cast(hr_emitter *e, hr_value *value, hr_dtype dtype) {
    const char *name = e->name;
    e->name = widening;
    hr_value *cast = hr_emit_cast(e, value, dtype);
    e->name = name;
    return cast;
}

static hr_value *widen(hr_emitter *e, hr_value *value) {
    const hr_node *producer = value->producer;
    if (producer && strcmp(producer->name, widening) == 0) return producer->inputs[0];
    return emit_widening_cast(e, value, HR_F32);
}

/* Whether a node that has just been copied, with these inputs and outputs, is to compute in f32. */
static bool runs_widened(const hr_pass_settings *settings, const hr_node *node,
                         hr_value *const *inputs, hr_value *const *outputs) {
    bool has_half = false;
    for (int i = 0; i < node->input_count; i++) has_half |= is_widened(settings, inputs[i]);
    if (!has_half || (node->op->flags & (HR_OP_HAS_BODIES | HR_OP_READS_TYPE))) return false;
    for (int i = 0; i < node->input_count; i++)
        if (inputs[i] && inputs[i]->tensor.kind != HR_DENSE) return false;
    for (int i = 0; i < node->output_count; i++)
        if (outputs[i]->is_constant || outputs[i]->tensor.kind != HR_DENSE ||
            !hr_tensor_is_typed(&outputs[i]->tensor))
            return false;
    /* Rows of a stored table are cheaper to widen after they have been picked. */
    bool picks_from_table = hr_op_moves_input(node->op, 0) && node->op->max_inputs != HR_VARIADIC &&
                            inputs[0]->is_constant;
    return !picks_from_table;
}

/* Restates such a node in f32, and narrows its results again. The next node reaches past those
 * casts, so they stay only where a half is really needed. */
static void widen_node(hr_emitter *e, const hr_pass_settings *settings, const hr_node *node,
                       hr_value **inputs, hr_value **outputs) {
    const hr_node *narrow = outputs[0]->producer;
    for (int i = 0; i < node->input_count; i++)
        if (is_widened(settings, inputs[i])) inputs[i] = widen(e, inputs[i]);
    e->name = narrow->name;
    hr_emit_many(e, node->op->name, (hr_values){inputs, node->input_count}, node->attrs, outputs,
                 node->output_count);
    for (int i = 0; i < node->output_count; i++) {
        hr_emit_name(e, outputs[i], narrow->outputs[i]->name);
        outputs[i] = emit_widening_cast(e, outputs[i], narrow->outputs[i]->tensor.dtype);
    }
    e->name = NULL;
}

static void emit_specialised(hr_emitter *e, const hr_node *node, hr_value **inputs,
                             hr_value **outputs, const void *argument) {
    const hr_pass_settings *settings = argument;
    const hr_graph *body = settings->optimises ? certain_body(node, inputs) : NULL;
    if (body) {
        hr_emit_graph_by(e, body, inputs + 1, outputs,
                         &(hr_node_copier){emit_specialised, settings});
        return;
    }
    hr_emit_like(e, node, inputs, outputs);
    if (settings->optimises && e->status == HR_OK && !is_widened(settings, outputs[0]))
        outputs[0] = hr_make_reshape_relative(e, node, outputs[0]);
    if (settings->optimises && e->status == HR_OK && runs_widened(settings, node, inputs, outputs))
        widen_node(e, settings, node, inputs, outputs);
}

void hr_specialise(hr_emitter *e, const hr_graph *source, const hr_known_input *inputs,
                   const hr_pass_settings *settings) {
    hr_value **values = hr_alloc(source->input_count + source->output_count, sizeof(hr_value *));
    if (!values) {
        hr_emit_failure(e, HR_NO_MEMORY);
        return;
    }
    hr_value **outputs = values + source->input_count;
    for (int i = 0; i < source->input_count && e->status == HR_OK; i++) {
        e->status = hr_graph_add_input(e->graph, &inputs[i].port, &values[i]);
        if (inputs[i].constant) values[i] = hr_emit_constant_copy(e, inputs[i].constant);
    }
    hr_emit_graph_by(e, source, values, outputs, &(hr_node_copier){emit_specialised, settings});
    for (int i = 0; i < source->output_count && e->status == HR_OK; i++)
        e->status = hr_graph_add_output(e->graph, source->outputs[i], outputs[i]);
    hr_free(values);
}
