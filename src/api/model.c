#include "runtime/model.h"

#include "api/arguments.h"
#include "base/json.h"
#include "formats/import.h"
#include "graph/constant.h"
#include "runtime/report.h"

static void release_import(void *import) {
    hr_import_clear(import);
    hr_free(import);
}

/* Constants are folded while a file is read, and run_bytes bounds those too. */
static hr_status import_model(const char *path, hr_buffer *buffer, const hr_options *options,
                              hr_import *import) {
    hr_import_request request = {0};
    if (options)
        request = (hr_import_request){options->weights, options->outputs.items,
                                      (int)options->outputs.count};
    uint64_t failures = hr_memory_failures();
    size_t outer = hr_set_largest_constant(options ? (size_t)options->run_bytes : 0);
    hr_status status = buffer ? hr_import_buffer(buffer, &request, import)
                              : hr_import_path(path, &request, import);
    hr_set_largest_constant(outer);
    /* A file that could not be probed may have been passed over for another, such as an older
     * epoch. */
    if (status == HR_NO_MEMORY || hr_memory_failures() == failures) return status;
    return hr_fail(HR_NO_MEMORY, "out of memory while reading %s", path ? path : "the model");
}

/* From `buffer` if that is given, and otherwise from `path`. */
static hr_status open_model(const char *path, hr_buffer *buffer, const hr_options *options,
                            hr_model **out_model) {
    hr_import *import = hr_alloc(1, sizeof *import);
    if (!import) return HR_NO_MEMORY;
    hr_status status = import_model(path, buffer, options, import);
    if (status == HR_OK) status = hr_model_create(import->graph, options, out_model);
    if (status != HR_OK) {
        release_import(import);
        return status;
    }
    (*out_model)->origin = import;
    (*out_model)->release_origin = release_import;
    return HR_OK;
}

hr_status hr_model_open(const char *path, const hr_options *options, hr_model **out_model) {
    HR_REQUIRE(path && out_model);
    return open_model(path, NULL, options, out_model);
}

hr_status hr_model_open_memory(const void *data, size_t size, const hr_options *options,
                               hr_model **out_model) {
    HR_REQUIRE((data || size == 0) && out_model);
    hr_buffer *buffer;
    HR_TRY(hr_buffer_create(size, &buffer));
    if (size) memcpy(buffer->data, data, size);
    hr_status status = open_model(NULL, buffer, options, out_model);
    hr_buffer_release(buffer);
    return status;
}

/* A model that was built rather than opened has no file to speak for it. */
static hr_import origin_of(const hr_model *model) {
    return model->origin ? *(const hr_import *)model->origin
                         : (hr_import){.graph = model->graph, .format = "built"};
}

hr_status hr_model_save(const hr_model *model, const char *path) {
    HR_REQUIRE(model && path);
    hr_import origin = origin_of(model);
    return hr_export_onnx(&origin, path);
}

static json_t *copy_or(const json_t *part, json_t *(*make_empty)(void)) {
    return part ? json_deep_copy(part) : make_empty();
}

static json_t *notices_of(const hr_model *model, const hr_import *origin) {
    json_t *notices = copy_or(origin->notices, json_array);
    if (!model->options.prefers_bf16 || hr_model_computes_in_bf16(model)) return notices;
    const char *notice = "bf16 was asked for, but there are no bf16 kernels here: they need oneDNN "
                         "and a CPU with AVX-512 BF16 or AMX. The model runs in f32.";
    if (json_array_append_new(notices, json_string(notice)) == 0) return notices;
    json_decref(notices);
    return NULL;
}

hr_status hr_model_describe(const hr_model *model, char **out_json) {
    HR_REQUIRE(model && out_json);
    hr_import origin = origin_of(model);
    int64_t parameters = 0, bytes = 0, nodes = 0;
    hr_graph_count_weights(model->graph, &parameters, &bytes);
    const char *kind;
    json_t *count;
    json_object_foreach(origin.operators, kind, count) nodes += json_integer_value(count);
    return hr_json_finish(
        json_pack("{ss so so so so sI sI sI}", "format", origin.format, "properties",
                  copy_or(origin.properties, json_object), "metadata",
                  copy_or(origin.metadata, json_object), "notices", notices_of(model, &origin),
                  "operators", copy_or(origin.operators, json_object), "nodes",
                  (json_int_t)(origin.operators ? nodes : model->graph->node_count), "parameters",
                  (json_int_t)parameters, "weight_bytes", (json_int_t)bytes),
        out_json);
}

size_t hr_model_input_count(const hr_model *model) {
    return (size_t)model->graph->input_count;
}
size_t hr_model_output_count(const hr_model *model) {
    return (size_t)model->graph->output_count;
}
const hr_port *hr_model_input(const hr_model *model, size_t index) {
    return index < hr_model_input_count(model) ? model->graph->inputs[index] : NULL;
}
const hr_port *hr_model_output(const hr_model *model, size_t index) {
    return index < hr_model_output_count(model) ? model->graph->outputs[index] : NULL;
}

static bool has_axis(const hr_port *port, int axis) {
    return axis >= 0 && axis < port->shape.rank;
}

const char *hr_port_name(const hr_port *port) {
    return port->name;
}
hr_kind hr_port_kind(const hr_port *port) {
    return port->kind;
}
bool hr_port_is_optional(const hr_port *port) {
    return port->is_optional;
}
hr_dtype hr_port_dtype(const hr_port *port) {
    return port->dtype;
}
int hr_port_rank(const hr_port *port) {
    return port->shape.rank;
}
int64_t hr_port_dim(const hr_port *port, int axis) {
    return has_axis(port, axis) ? port->shape.dims[axis] : -1;
}
const char *hr_port_dim_name(const hr_port *port, int axis) {
    return has_axis(port, axis) ? port->dim_names[axis] : NULL;
}
int64_t hr_port_dim_hint(const hr_port *port, int axis) {
    return has_axis(port, axis) && port->dim_hints[axis] > 0 ? port->dim_hints[axis] : -1;
}
int hr_port_lod_levels(const hr_port *port) {
    return port->lod_levels;
}

hr_status hr_context_run(hr_context *context, hr_tensor *const *inputs, size_t input_count,
                         hr_tensor **outputs, size_t output_count) {
    HR_REQUIRE(context && (inputs || input_count == 0) && (outputs || output_count == 0));
    const hr_graph *graph = context->model->graph;
    if (input_count != (size_t)graph->input_count || output_count != (size_t)graph->output_count)
        return hr_fail(HR_INVALID, "%zu inputs and %zu outputs were given; the model has %d and %d",
                       input_count, output_count, graph->input_count, graph->output_count);
    for (size_t i = 0; i < input_count; i++)
        if (!inputs[i]) return hr_fail(HR_INVALID, "input '%s' is missing", graph->inputs[i]->name);
    for (size_t i = 0; i < output_count; i++)
        for (size_t k = 0; outputs[i] && k < i; k++)
            if (outputs[k] == outputs[i])
                return hr_fail(HR_INVALID, "outputs %zu and %zu are the same tensor", k, i);
    return hr_context_run_checked(context, inputs, outputs);
}

hr_status hr_context_describe(const hr_context *context, char **out_json) {
    HR_REQUIRE(context && out_json);
    return hr_runner_describe(context->runner, context->model->threads, out_json);
}
