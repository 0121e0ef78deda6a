#include "formats/onnx/onnx.h"

#include "formats/onnx/defaults.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/translate.h"
#include "formats/operators.h"

bool hr_onnx_probe(const hr_buffer *file) {
    enum { VERSION_TAG = MODEL_IR_VERSION << 3 | HR_PB_VARINT };
    if (file->size && *(const uint8_t *)file->data == VERSION_TAG) return true;
    /* Some writers order the fields otherwise, or leave the version out. */
    hr_pb fields = hr_pb_open((hr_bytes){file->data, file->size});
    return hr_pb_seek(&fields, MODEL_GRAPH) && fields.wire == HR_PB_BYTES;
}

bool hr_import_reads_operator(const char *domain, const char *name, int64_t opset) {
    const onnx_node node = {.op = name, .domain = strcmp(domain, "ai.onnx") == 0 ? "" : domain};
    return hr_onnx_is_supported(&node, (onnx_opsets){opset, opset});
}

/* Counts the operators that the model needs and headrace lacks, and adds to `count` its
 * nodes with functions expanded. */
static hr_status survey_graph(json_t *lacking, hr_pool *pool, onnx_graph *graph, onnx_opsets opsets,
                              int depth, uint64_t *count) {
    if (depth > ONNX_DEEPEST_NESTING) return HR_OK; /* refused when it is emitted */
    HR_TRY(hr_onnx_order(graph, pool));
    for (int i = 0; i < graph->order_count; i++) {
        const onnx_node *node = graph->order[i];
        onnx_function *function = node->function;
        if (!function && !hr_onnx_is_supported(node, opsets))
            HR_TRY(hr_count_operator(lacking, node->kind));
        if (function && !function->is_surveyed) {
            function->is_surveyed = true;
            HR_TRY(survey_graph(lacking, pool, &function->graph, function->opsets, depth + 1,
                                &function->expanded_count));
        }
        HR_TRY(hr_check_node_count(*count += 1 + (function ? function->expanded_count : 0)));
        for (int k = 0; k < node->attr_count; k++)
            if (node->attrs[k].graph)
                HR_TRY(survey_graph(lacking, pool, node->attrs[k].graph, opsets, depth + 1, count));
    }
    return HR_OK;
}

static hr_status check_operators(onnx_model *model) {
    json_t *lacking = json_object();
    hr_status status =
        survey_graph(lacking, &model->pool, &model->graph, model->opsets, 0, &(uint64_t){0});
    if (status == HR_OK) status = hr_refuse_operators(lacking);
    json_decref(lacking);
    return status;
}

static const onnx_named *find_named(onnx_names names, const char *name) {
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i].name, name) == 0) return &names.items[i];
    return NULL;
}

static hr_status choose_outputs(onnx_model *model, const hr_import_request *request) {
    onnx_graph *graph = &model->graph;
    onnx_names chosen = {hr_pool_alloc(&model->pool, request->output_count, sizeof(onnx_named)),
                         request->output_count};
    if (!chosen.items) return HR_NO_MEMORY;
    for (int i = 0; i < chosen.count; i++) {
        const onnx_named *declared = find_named(graph->outputs, request->outputs[i]);
        chosen.items[i] = declared ? *declared : (onnx_named){request->outputs[i]};
    }
    graph->outputs = chosen;
    HR_TRY(hr_onnx_order(graph, &model->pool));
    for (int i = 0; i < chosen.count; i++)
        if (!*chosen.items[i].name || find_named(graph->outer, chosen.items[i].name))
            return hr_fail(HR_INVALID, "the model has no value named '%s'", chosen.items[i].name);
    return HR_OK;
}

static hr_status read_port(onnx_model *model, const onnx_named *declared, const char *role,
                           hr_port *out_port) {
    *out_port = hr_port_named(declared->name);
    hr_status status = hr_onnx_read_type(declared->message, &model->pool, out_port);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "%s '%s'", role, declared->name);
}

static hr_status emit_model(onnx_reader *reader, bool keeps_all_inputs, hr_graph *target) {
    onnx_model *model = &reader->model;
    const onnx_graph *graph = &model->graph;
    if (!graph->outputs.count) return hr_fail(HR_BAD_FILE, "the model has no outputs");
    hr_value **inputs =
        hr_pool_alloc(&model->pool, graph->inputs.count + graph->outputs.count, sizeof(hr_value *));
    if (!inputs) return HR_NO_MEMORY;
    hr_value **outputs = inputs + graph->inputs.count;
    hr_port port;
    for (int i = 0; i < graph->inputs.count; i++) {
        if (!keeps_all_inputs && !graph->inputs.items[i].is_needed) continue;
        HR_TRY(read_port(model, &graph->inputs.items[i], "input", &port));
        HR_TRY(hr_graph_add_input(target, &port, &inputs[i]));
    }
    onnx_frame frame = {{target}};
    hr_onnx_emit_graph((onnx_scope){reader, &frame, .opsets = model->opsets}, graph,
                       (hr_values){inputs, graph->inputs.count}, outputs);
    HR_TRY(frame.e.status);
    for (int i = 0; i < graph->outputs.count; i++) {
        HR_TRY(read_port(model, &graph->outputs.items[i], "output", &port));
        if (!graph->outputs.items[i].message.size) {
            const hr_tensor *known = &outputs[i]->tensor;
            port.kind = known->kind;
            port.dtype = known->dtype;
            if (known->kind == HR_DENSE) port.shape = known->shape;
        }
        HR_TRY(hr_graph_add_output(target, &port, outputs[i]));
    }
    return HR_OK;
}

/* Before IR version 4 every initializer had to be listed. A model whose translation needs the
 * constants has no default inputs either. */
static hr_status emit_open_model(onnx_reader *reader, onnx_names listed, bool keeps_all_inputs,
                                 hr_import *import) {
    onnx_model *model = &reader->model;
    onnx_graph closed = model->graph;
    if (listed.count == closed.inputs.count ||
        json_integer_value(json_object_get(import->properties, "ir_version")) < 4)
        return HR_OK;
    HR_TRY(hr_onnx_open_defaults(&closed, listed, &model->pool, &model->graph));
    HR_TRY(hr_graph_create(&import->open_graph));
    reader->emitted_count = 0;
    hr_status status = emit_model(reader, keeps_all_inputs, import->open_graph);
    if (status == HR_OK || status == HR_NO_MEMORY) return status;
    hr_graph_release(import->open_graph);
    import->open_graph = NULL;
    return HR_OK;
}

static hr_status read_model(onnx_reader *reader, const hr_import_request *request,
                            hr_import *import) {
    onnx_model *model = &reader->model;
    const hr_buffer *file = reader->storage.file;
    if (request->weights)
        return hr_fail(HR_INVALID,
                       "an ONNX model names its own weights; expected no weights option");
    HR_TRY(hr_onnx_parse((hr_bytes){file->data, file->size}, model, import));
    if (model->opsets.standard > ONNX_NEWEST_OPSET &&
        json_array_append_new(import->notices,
                              json_sprintf("Opset %lld is newer than %d, and is read as that one.",
                                           (long long)model->opsets.standard, ONNX_NEWEST_OPSET)))
        return hr_fail(HR_NO_MEMORY, "out of memory");
    onnx_names listed = model->graph.inputs;
    listed.items = hr_pool_copy(&model->pool, listed.items, listed.count, sizeof(onnx_named));
    if (!listed.items) return HR_NO_MEMORY;
    if (request->output_count) HR_TRY(choose_outputs(model, request));
    HR_TRY(check_operators(model));
    HR_TRY(emit_model(reader, !request->output_count, import->graph));
    return emit_open_model(reader, listed, !request->output_count, import);
}

hr_status hr_onnx_import(const char *path, hr_buffer *file, const hr_import_request *request,
                         hr_import *import) {
    onnx_reader reader = {.storage = {file, path, .given = request->given}};
    hr_status status = read_model(&reader, request, import);
    hr_onnx_model_clear(&reader.model);
    hr_onnx_storage_clear(&reader.storage);
    return status;
}
