#include "passes/rewrite.h"

typedef struct specialiser {
    hr_emitter *e;
    const hr_pass_settings *settings;
} specialiser;

static void copy_graph(const specialiser *s, const hr_graph *source, hr_value *const *inputs,
                       hr_value **outputs);

/* The body that an If is certain to run, or NULL. */
static const hr_graph *certain_body(const hr_node *node, hr_value *const *inputs) {
    double condition;
    if (!hr_node_is(node, "If") || !hr_value_scalar(inputs[0], &condition)) return NULL;
    const hr_graph *body = hr_attr_graph(node, condition != 0 ? "then_branch" : "else_branch");
    return body->input_count == node->input_count - 1 && body->output_count == node->output_count
               ? body
               : NULL;
}

static bool is_widened(const specialiser *s, const hr_value *value) {
    if (!value || value->tensor.kind != HR_DENSE) return false;
    return (value->tensor.dtype == HR_F16 && s->settings->widens_f16) ||
           (value->tensor.dtype == HR_BF16 && s->settings->widens_bf16);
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

/* Restates a node that has just been copied in f32, and narrows its results again. The next node
 * reaches past those casts, so they stay only where a half is really needed. */
static void widen_node(const specialiser *s, const hr_node *node, hr_value **inputs,
                       hr_value **outputs) {
    bool has_half = false;
    for (int i = 0; i < node->input_count; i++) has_half |= is_widened(s, inputs[i]);
    if (!has_half || (node->op->flags & HR_OP_HAS_BODIES) || hr_node_is(node, "BitCast") ||
        hr_node_is(node, "CastLike"))
        return;
    for (int i = 0; i < node->input_count; i++)
        if (inputs[i] && inputs[i]->tensor.kind != HR_DENSE) return;
    for (int i = 0; i < node->output_count; i++)
        if (outputs[i]->is_constant || outputs[i]->tensor.kind != HR_DENSE ||
            !hr_tensor_is_typed(&outputs[i]->tensor))
            return;
    /* Rows of a stored table are cheaper to widen after they have been picked. */
    if (hr_op_moves_input(node->op, 0) && node->op->max_inputs != HR_VARIADIC &&
        inputs[0]->is_constant)
        return;

    const hr_node *narrow = outputs[0]->producer;
    for (int i = 0; i < node->input_count; i++)
        if (is_widened(s, inputs[i])) inputs[i] = widen(s->e, inputs[i]);
    s->e->name = narrow->name;
    hr_emit_many(s->e, node->op->name, (hr_values){inputs, node->input_count}, node->attrs, outputs,
                 node->output_count);
    for (int i = 0; i < node->output_count; i++) {
        hr_emit_name(s->e, outputs[i], narrow->outputs[i]->name);
        outputs[i] = emit_widening_cast(s->e, outputs[i], narrow->outputs[i]->tensor.dtype);
    }
    s->e->name = NULL;
}

static void copy_node(const specialiser *s, const hr_node *node, hr_value **copies) {
    hr_value **inputs = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *));
    if (!inputs) {
        hr_emit_failure(s->e, HR_NO_MEMORY);
        return;
    }
    hr_value **outputs = inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = hr_emit_copy_of(s->e, node->inputs[i], copies);
    const hr_graph *body = s->settings->optimises ? certain_body(node, inputs) : NULL;
    if (body)
        copy_graph(s, body, inputs + 1, outputs);
    else
        hr_emit_like(s->e, node, inputs, outputs);
    if (!body && s->settings->optimises && s->e->status == HR_OK)
        widen_node(s, node, inputs, outputs);
    for (int i = 0; i < node->output_count; i++) copies[node->outputs[i]->id] = outputs[i];
    hr_free(inputs);
}

static void copy_graph(const specialiser *s, const hr_graph *source, hr_value *const *inputs,
                       hr_value **outputs) {
    hr_emitter *e = s->e;
    hr_value **copies = hr_alloc(source->value_count, sizeof(hr_value *));
    bool *is_needed = hr_graph_needed_nodes(source);
    bool has_room = copies && is_needed;
    if (!has_room) hr_emit_failure(e, HR_NO_MEMORY);
    for (int i = 0; has_room && i < source->input_count; i++)
        copies[source->inputs[i]->value->id] = inputs[i];
    for (const hr_node *node = source->first; has_room && node && e->status == HR_OK;
         node = node->next)
        if (is_needed[node->id]) copy_node(s, node, copies);
    for (int i = 0; i < source->output_count; i++)
        outputs[i] = has_room && e->status == HR_OK
                         ? hr_emit_copy_of(e, source->outputs[i]->value, copies)
                         : hr_emit_failure(e, e->status);
    hr_free(copies);
    hr_free(is_needed);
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
    copy_graph(&(specialiser){e, settings}, source, values, outputs);
    for (int i = 0; i < source->output_count && e->status == HR_OK; i++)
        e->status = hr_graph_add_output(e->graph, source->outputs[i], outputs[i]);
    hr_free(values);
}
