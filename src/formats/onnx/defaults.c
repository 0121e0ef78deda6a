#include "formats/onnx/defaults.h"

#include "ops/emit.h"

static hr_status move_to_inputs(onnx_graph *graph, onnx_names listed, hr_map *stored) {
    for (int i = 0; i < graph->initializers.count; i++) {
        onnx_named *initializer = &graph->initializers.items[i];
        HR_TRY(hr_map_put_text(stored, initializer->name, initializer));
    }
    for (int i = 0; i < listed.count; i++) {
        onnx_named *initializer = hr_map_get_text(stored, listed.items[i].name);
        if (!initializer || !initializer->is_needed) continue;
        initializer->is_needed = false;
        listed.items[i].is_needed = true;
        graph->inputs.items[graph->inputs.count++] = listed.items[i];
    }
    return HR_OK;
}

hr_status hr_onnx_open_defaults(const onnx_graph *graph, onnx_names listed, hr_pool *pool,
                                onnx_graph *out_graph) {
    *out_graph = *graph;
    out_graph->inputs.items =
        hr_pool_copy(pool, graph->inputs.items, listed.count, sizeof(onnx_named));
    out_graph->initializers.items = hr_pool_copy(pool, graph->initializers.items,
                                                 graph->initializers.count, sizeof(onnx_named));
    if (!out_graph->inputs.items || !out_graph->initializers.items) return HR_NO_MEMORY;
    hr_map stored = {0};
    hr_status status = move_to_inputs(out_graph, listed, &stored);
    hr_map_free(&stored);
    return status;
}

const hr_port *hr_default_input(const hr_import *import, size_t index) {
    const hr_graph *open = import->open_graph;
    int first = import->graph->input_count;
    return open && index < (size_t)(open->input_count - first) ? open->inputs[first + index] : NULL;
}

static hr_status add_chosen_input(const hr_import *import, const char *name, hr_graph *graph,
                                  hr_value **inputs) {
    const hr_graph *open = import->open_graph;
    for (int i = import->graph->input_count; i < open->input_count; i++)
        if (!inputs[i] && strcmp(open->inputs[i]->name, name) == 0)
            return hr_graph_add_input(graph, open->inputs[i], &inputs[i]);
    return hr_fail(HR_INVALID, "'%s' is no input with a default, or is named twice", name);
}

/* Initializers are a graph's oldest constants, so they outlast any namesake in the map. */
static hr_status find_constants(const hr_graph *graph, hr_map *constants) {
    for (hr_value *value = graph->newest_value; value; value = value->older)
        if (value->is_constant && !value->producer && *value->name)
            HR_TRY(hr_map_put_text(constants, value->name, value));
    return HR_OK;
}

static hr_status emit_with_inputs(const hr_import *import, const char *const *names, size_t count,
                                  hr_graph *graph, hr_value **inputs, hr_map *constants) {
    const hr_graph *open = import->open_graph;
    hr_value **outputs = inputs + open->input_count;
    hr_emitter e = {graph};
    for (int i = 0; i < import->graph->input_count; i++)
        HR_TRY(hr_graph_add_input(graph, open->inputs[i], &inputs[i]));
    for (size_t i = 0; i < count; i++) HR_TRY(add_chosen_input(import, names[i], graph, inputs));
    HR_TRY(find_constants(import->graph, constants));
    for (int i = 0; i < open->input_count; i++) {
        if (inputs[i]) continue;
        const hr_value *constant = hr_map_get_text(constants, open->inputs[i]->name);
        if (!constant) return hr_fail(HR_INTERNAL, "'%s' has no default", open->inputs[i]->name);
        inputs[i] = hr_emit_constant_copy(&e, constant);
    }
    hr_emit_graph(&e, open, inputs, outputs);
    for (int i = 0; i < open->output_count && e.status == HR_OK; i++)
        e.status = hr_graph_add_output(graph, open->outputs[i], outputs[i]);
    return e.status;
}

hr_status hr_graph_with_inputs(const hr_import *import, const char *const *names, size_t count,
                               hr_graph **out_graph) {
    const hr_graph *open = import->open_graph;
    if (!open) return hr_fail(HR_INVALID, "the model has no inputs with defaults");
    hr_value **values = hr_alloc(open->input_count + open->output_count, sizeof(hr_value *));
    hr_map constants = {0};
    hr_graph *graph = NULL;
    hr_status status = values ? hr_graph_create(&graph) : HR_NO_MEMORY;
    if (status == HR_OK) status = emit_with_inputs(import, names, count, graph, values, &constants);
    if (status == HR_OK)
        *out_graph = graph;
    else
        hr_graph_release(graph);
    hr_map_free(&constants);
    hr_free(values);
    return status;
}
