#include "ops/emit.h"

#include "graph/infer.h"
#include "ops/list.h"

hr_value *hr_emit_failure(hr_emitter *e, hr_status status) {
    static _Thread_local hr_value placeholder;
    if (e->status == HR_OK) e->status = status;
    placeholder = (hr_value){.tensor.shape.rank = HR_UNKNOWN, .name = ""};
    return &placeholder;
}

static hr_status check_arity(const hr_op *op, hr_values inputs, int output_count) {
    if (inputs.count < op->min_inputs)
        return hr_fail(HR_INVALID, "%d inputs; expected at least %d", inputs.count, op->min_inputs);
    if (inputs.count > op->max_inputs)
        return hr_fail(HR_INVALID, "%d inputs; expected at most %d", inputs.count, op->max_inputs);
    bool needs_all = op->max_inputs == HR_VARIADIC && !(op->flags & HR_OP_HAS_BODIES);
    for (int i = 0; i < (needs_all ? inputs.count : op->min_inputs); i++)
        if (!inputs.items[i]) return hr_fail(HR_INVALID, "input %d is missing", i);
    int most = op->max_outputs ? op->max_outputs : 1;
    if (output_count < 1 || output_count > most)
        return hr_fail(HR_INVALID, "%d outputs; expected 1 to %d", output_count, most);
    return HR_OK;
}

static hr_status add_node(const hr_emitter *e, const hr_op *op, hr_values inputs, hr_attrs attrs,
                          int output_count, hr_node **out_node) {
    while (inputs.count > op->min_inputs && !inputs.items[inputs.count - 1] &&
           op->max_inputs != HR_VARIADIC)
        inputs.count--;
    hr_status status = check_arity(op, inputs, output_count);
    if (status == HR_OK) status = hr_attrs_check(attrs, op->attributes);
    if (status != HR_OK)
        return hr_node_fail(&(hr_node){.op = op, .name = e->name ? e->name : ""}, status);
    HR_TRY(hr_graph_insert_node(e->graph, e->before, op, e->name, inputs, output_count, attrs,
                                out_node));
    status = hr_infer_node(e->graph, *out_node);
    if (status != HR_INVALID || !e->defers_failures) return status;
    (*out_node)->is_dynamic = false;
    for (int i = 0; i < output_count; i++)
        (*out_node)->outputs[i]->tensor = (hr_tensor){.shape.rank = HR_UNKNOWN};
    return HR_OK;
}

void hr_emit_many(hr_emitter *e, const char *op, hr_values inputs, hr_attrs attrs,
                  hr_value **outputs, int output_count) {
    hr_node *node = NULL;
    if (e->status == HR_OK) {
        const hr_op *record = hr_op_find(op);
        e->status = record ? add_node(e, record, inputs, attrs, output_count, &node)
                           : hr_fail(HR_UNSUPPORTED, "unknown operator %s", op);
    }
    for (int i = 0; i < output_count; i++)
        outputs[i] = node && e->status == HR_OK ? node->outputs[i] : hr_emit_failure(e, e->status);
}

hr_value *hr_emit(hr_emitter *e, const char *op, hr_values inputs, hr_attrs attrs) {
    hr_value *output;
    hr_emit_many(e, op, inputs, attrs, &output, 1);
    return output;
}

hr_value *hr_emit_constant(hr_emitter *e, const char *name, const hr_tensor *tensor) {
    hr_value *value = NULL;
    if (e->status == HR_OK) e->status = hr_graph_add_constant(e->graph, name, tensor, &value);
    return value ? value : hr_emit_failure(e, e->status);
}

hr_value *hr_emit_ints(hr_emitter *e, const int64_t *values, int count) {
    return hr_emit_constant(
        e, "", &(hr_tensor){.data = (void *)values, .dtype = HR_I64, .shape = {1, {count}}});
}

hr_value *hr_emit_int(hr_emitter *e, int64_t value) {
    return hr_emit_constant(e, "", &(hr_tensor){.data = &value, .dtype = HR_I64});
}

hr_value *hr_emit_scalar(hr_emitter *e, hr_dtype dtype, double value) {
    uint64_t element;
    hr_tensor scalar = {.data = &element, .dtype = dtype};
    hr_tensor_set_float(&scalar, 0, value);
    return hr_emit_constant(e, "", &scalar);
}

hr_value *hr_emit_scalar_like(hr_emitter *e, hr_value *like, double value) {
    if (like->tensor.dtype != HR_NO_DTYPE) return hr_emit_scalar(e, like->tensor.dtype, value);
    return hr_emit_binary(e, "CastLike", hr_emit_scalar(e, HR_F64, value), like);
}

hr_value *hr_emit_cast(hr_emitter *e, hr_value *x, hr_dtype dtype) {
    return x->tensor.dtype == dtype ? x
                                    : hr_emit(e, "Cast", HR_IN(x), HR_ATTRS(hr_int("to", dtype)));
}

void hr_emit_name(hr_emitter *e, hr_value *value, const char *name) {
    if (e->status != HR_OK || !*name) return;
    const char *copy = hr_pool_text(&e->graph->pool, name, strlen(name));
    if (copy)
        value->name = copy;
    else
        e->status = HR_NO_MEMORY;
}

void hr_emit_like(hr_emitter *e, const hr_node *node, hr_value *const *inputs, hr_value **outputs) {
    const char *outer_name = e->name;
    if (*node->name) e->name = node->name;
    hr_emit_many(e, node->op->name, (hr_values){inputs, node->input_count}, node->attrs, outputs,
                 node->output_count);
    for (int i = 0; i < node->output_count; i++)
        hr_emit_name(e, outputs[i], node->outputs[i]->name);
    e->name = outer_name;
}

hr_value *hr_emit_constant_copy(hr_emitter *e, const hr_value *constant) {
    /* After a failure, a value that was never copied need not be a constant. */
    if (e->status != HR_OK) return hr_emit_failure(e, e->status);
    if (constant->tensor.data) {
        hr_value *copy = hr_emit_constant(e, constant->name, &constant->tensor);
        copy->constant_id = constant->constant_id;
        return copy;
    }
    const hr_node *node = constant->producer;
    hr_value **values = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *)),
             *copy = NULL;
    if (!values) return hr_emit_failure(e, HR_NO_MEMORY);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) values[i] = hr_emit_constant_copy(e, node->inputs[i]);
    hr_emit_like(e, node, values, values + node->input_count);
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] == constant) copy = values[node->input_count + i];
    hr_free(values);
    return copy;
}

hr_value *hr_emit_copy_of(hr_emitter *e, const hr_value *value, hr_value **copies) {
    if (!value) return NULL;
    if (!copies[value->id]) copies[value->id] = hr_emit_constant_copy(e, value);
    return copies[value->id];
}

static void emit_unchanged(hr_emitter *e, const hr_node *node, hr_value **inputs,
                           hr_value **outputs, const void *argument) {
    hr_emit_like(e, node, inputs, outputs);
}

static const hr_node_copier unchanged = {emit_unchanged};

static void copy_node(hr_emitter *e, const hr_node *node, hr_value **copies,
                      const hr_node_copier *copier) {
    hr_value **values = hr_alloc(node->input_count + node->output_count, sizeof(hr_value *));
    if (values) {
        for (int i = 0; i < node->input_count; i++)
            values[i] = hr_emit_copy_of(e, node->inputs[i], copies);
        copier->emit(e, node, values, values + node->input_count, copier->argument);
    }
    for (int i = 0; i < node->output_count; i++)
        copies[node->outputs[i]->id] =
            values ? values[node->input_count + i] : hr_emit_failure(e, HR_NO_MEMORY);
    hr_free(values);
}

void hr_emit_node_copy(hr_emitter *e, const hr_node *node, hr_value **copies) {
    copy_node(e, node, copies, &unchanged);
}

void hr_emit_graph_by(hr_emitter *e, const hr_graph *body, hr_value *const *inputs,
                      hr_value **outputs, const hr_node_copier *copier) {
    hr_value **copies = hr_alloc(body->value_count, sizeof(hr_value *));
    bool *is_needed = hr_graph_needed_nodes(body);
    bool has_room = copies && is_needed;
    if (has_room) {
        for (int i = 0; i < body->input_count; i++) copies[body->inputs[i]->value->id] = inputs[i];
        for (const hr_node *node = body->first; node && e->status == HR_OK; node = node->next)
            if (is_needed[node->id]) copy_node(e, node, copies, copier);
    } else {
        hr_emit_failure(e, HR_NO_MEMORY);
    }
    for (int i = 0; i < body->output_count; i++)
        outputs[i] = has_room && e->status == HR_OK
                         ? hr_emit_copy_of(e, body->outputs[i]->value, copies)
                         : hr_emit_failure(e, e->status);
    hr_free(copies);
    hr_free(is_needed);
}

void hr_emit_graph(hr_emitter *e, const hr_graph *body, hr_value *const *inputs,
                   hr_value **outputs) {
    hr_emit_graph_by(e, body, inputs, outputs, &unchanged);
}
