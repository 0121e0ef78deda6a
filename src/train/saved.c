/* The trained model: the trainee with its parameters as constants again. */
#include "train/trainee.h"

static hr_status merge_adapters(const hr_trainee *trainee, size_t index, const float *values,
                                hr_tensor *weights) {
    for (size_t i = 0; i < trainee->adapter_count; i++) {
        const hr_adapter *adapter = &trainee->adapters[i];
        if (!adapter->is_merged || adapter->weights != index) continue;
        const hr_parameter *factors = &trainee->parameters[adapter->first_factor];
        hr_tensor down = hr_parameter_view(&factors[0], values),
                  up = hr_parameter_view(&factors[1], values);
        hr_tensor own = hr_parameter_view(&trainee->parameters[index], values);
        HR_TRY(hr_tensor_assign(weights, &own));
        hr_merge_adapter(adapter, &down, &up, weights->data);
    }
    return HR_OK;
}

static hr_value *emit_values(hr_emitter *e, const hr_trainee *trainee, size_t index,
                             const float *values) {
    const hr_parameter *parameter = &trainee->parameters[index];
    hr_tensor copy = {0}, own = hr_parameter_view(parameter, values);
    hr_status status = merge_adapters(trainee, index, values, &copy);
    if (status == HR_OK && !copy.data && parameter->changes) status = hr_tensor_assign(&copy, &own);
    hr_value *constant = status == HR_OK ? hr_emit_constant(e, parameter->name,
                                                            copy.data ? &copy : parameter->tensor)
                                         : hr_emit_failure(e, status);
    hr_tensor_clear(&copy);
    return constant;
}

/* With `trainee` NULL, all inputs stay. */
static hr_status copy_graph(const hr_graph *graph, const hr_trainee *trainee, const float *values,
                            hr_graph **out_graph) {
    HR_TRY(hr_graph_create(out_graph));
    hr_emitter e = {*out_graph};
    hr_value **inputs = hr_alloc(graph->input_count + graph->output_count, sizeof(hr_value *));
    if (!inputs) return HR_NO_MEMORY;
    hr_value **outputs = inputs + graph->input_count;
    for (int i = 0; i < graph->input_count; i++)
        inputs[i] = !trainee || i < trainee->input_count
                        ? hr_emit_input(&e, graph->inputs[i])
                        : emit_values(&e, trainee, i - trainee->input_count, values);
    hr_emit_graph(&e, graph, inputs, outputs);
    for (int i = 0; i < graph->output_count; i++)
        hr_emit_output_like(&e, graph->outputs[i], outputs[i]);
    hr_free(inputs);
    return e.status;
}

hr_status hr_copy_graph(const hr_graph *graph, hr_graph **out_graph) {
    return copy_graph(graph, NULL, NULL, out_graph);
}

hr_status hr_trainee_build(const hr_trainee *trainee, const float *values, hr_graph **out_graph) {
    return copy_graph(trainee->merged_graph ? trainee->merged_graph : trainee->graph, trainee,
                      values, out_graph);
}

static hr_status find_output(const hr_graph *graph, const char *name, hr_port *out_port) {
    for (int i = 0; i < graph->output_count; i++)
        if (strcmp(graph->outputs[i]->name, name) == 0) {
            *out_port = *graph->outputs[i];
            return HR_OK;
        }
    for (hr_value *value = graph->newest_value; value && *name; value = value->older) {
        if (strcmp(value->name, name) != 0) continue;
        *out_port = hr_port_named(name);
        out_port->value = value;
        out_port->kind = value->tensor.kind;
        out_port->dtype = value->tensor.dtype;
        if (value->tensor.kind == HR_DENSE) out_port->shape = value->tensor.shape;
        for (int i = 0; i < out_port->shape.rank; i++)
            if (out_port->shape.dims[i] < 0) out_port->shape.dims[i] = HR_UNKNOWN;
        return HR_OK;
    }
    return hr_fail(HR_INVALID, "option output: the model has no value named '%s'", name);
}

static void mark_needed(const hr_graph *graph, bool *is_needed) {
    for (const hr_node *node = graph->last; node; node = node->previous) {
        bool has_reader = false;
        for (int i = 0; i < node->output_count; i++) has_reader |= is_needed[node->outputs[i]->id];
        for (int i = 0; has_reader && i < node->input_count; i++)
            if (node->inputs[i]) is_needed[node->inputs[i]->id] = true;
    }
}

static hr_status cut(const hr_graph *graph, const hr_names *outputs, bool *is_needed,
                     hr_value **copies, hr_emitter *e) {
    hr_port port = {0};
    for (size_t i = 0; i < outputs->count; i++) {
        HR_TRY(find_output(graph, outputs->items[i], &port));
        is_needed[port.value->id] = true;
    }
    mark_needed(graph, is_needed);
    for (int i = 0; i < graph->input_count; i++)
        if (is_needed[graph->inputs[i]->value->id])
            copies[graph->inputs[i]->value->id] = hr_emit_input(e, graph->inputs[i]);
    for (const hr_node *node = graph->first; node; node = node->next) {
        bool has_reader = false;
        for (int i = 0; i < node->output_count; i++) has_reader |= is_needed[node->outputs[i]->id];
        if (has_reader) hr_emit_node_copy(e, node, copies);
    }
    for (size_t i = 0; i < outputs->count; i++) {
        HR_TRY(find_output(graph, outputs->items[i], &port));
        hr_emit_output_like(e, &port, hr_emit_copy_of(e, port.value, copies));
    }
    return e->status;
}

hr_status hr_cut_graph(const hr_graph *graph, const hr_names *outputs, hr_graph **out_graph) {
    HR_TRY(hr_graph_create(out_graph));
    bool *is_needed = hr_alloc(graph->value_count, sizeof(bool));
    hr_value **copies = hr_alloc(graph->value_count, sizeof(hr_value *));
    hr_status status = is_needed && copies
                           ? cut(graph, outputs, is_needed, copies, &(hr_emitter){*out_graph})
                           : HR_NO_MEMORY;
    hr_free(is_needed);
    hr_free(copies);
    return status;
}
