#include "runtime/model.h"

#include "api/arguments.h"
#include "api/origin.h"
#include "base/json.h"
#include "formats/import.h"
#include "formats/onnx/weights.h"
#include "graph/constant.h"

/* Constants are folded while a file is read, and run_bytes bounds those too. */
static hr_status import_model(const char *path, hr_buffer *buffer, const hr_bundle *weights,
                              const hr_options *options, hr_import *import) {
    hr_import_request request = {0};
    if (options)
        request = (hr_import_request){options->weights, options->outputs.items,
                                      (int)options->outputs.count};
    request.given = weights;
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
static hr_status open_model(const char *path, hr_buffer *buffer, const hr_bundle *weights,
                            const hr_options *options, hr_model **out_model) {
    hr_import import = {0};
    hr_status status = import_model(path, buffer, weights, options, &import);
    if (status == HR_OK) return hr_model_of_origin(&import, options, out_model);
    hr_import_clear(&import);
    return status;
}

hr_status hr_model_open(const char *path, const hr_options *options, hr_model **out_model) {
    HR_REQUIRE(path && out_model);
    return open_model(path, NULL, NULL, options, out_model);
}

static hr_status open_copy(const void *data, size_t size, const hr_bundle *weights,
                           const hr_options *options, hr_model **out_model) {
    hr_buffer *buffer;
    HR_TRY(hr_buffer_create(size, &buffer));
    if (size) memcpy(buffer->data, data, size);
    hr_status status = open_model(NULL, buffer, weights, options, out_model);
    hr_buffer_release(buffer);
    return status;
}

hr_status hr_model_open_memory(const void *data, size_t size, const hr_options *options,
                               hr_model **out_model) {
    HR_REQUIRE((data || size == 0) && out_model);
    return open_copy(data, size, NULL, options, out_model);
}

static hr_status check_weights(const hr_bundle *weights) {
    for (size_t i = 0; i < weights->count; i++) {
        const hr_tensor *tensor = weights->entries[i].tensor;
        if (tensor->kind != HR_DENSE || !hr_tensor_is_row_major(tensor))
            return hr_fail(HR_INVALID, "the weight '%s' is no dense, row-major tensor",
                           weights->entries[i].name);
    }
    return HR_OK;
}

hr_status hr_model_open_with_weights(const void *data, size_t size, const hr_bundle *weights,
                                     const hr_options *options, hr_model **out_model) {
    HR_REQUIRE((data || size == 0) && weights && out_model);
    HR_TRY(check_weights(weights));
    return open_copy(data, size, weights, options, out_model);
}

hr_status hr_bundle_detach(const hr_bundle *bundle, const char *path, hr_bundle **out_bundle) {
    HR_REQUIRE(bundle && out_bundle);
    HR_TRY(check_weights(bundle));
    hr_bundle *detached;
    HR_TRY(hr_bundle_create(&detached));
    hr_status status = hr_onnx_detach_weights(bundle, path, detached);
    if (status == HR_OK)
        *out_bundle = detached;
    else
        hr_bundle_release(detached);
    return status;
}

bool hr_library_reads_operator(const char *domain, const char *name, int64_t opset) {
    return domain && name && hr_import_reads_operator(domain, name, opset);
}

hr_status hr_model_save(const hr_model *model, const char *path) {
    HR_REQUIRE(model && path);
    hr_import origin = hr_model_origin(model);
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

/* A size, the name of an input's dimension that has the same symbol, or null. */
static json_t *describe_dim(const hr_graph *graph, int64_t dim) {
    if (dim >= 0) return json_integer(dim);
    for (int i = 0; dim != HR_UNKNOWN && i < graph->input_count; i++) {
        const hr_port *input = graph->inputs[i];
        const hr_shape *shape = &input->value->tensor.shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (shape->dims[axis] == dim && input->dim_names[axis])
                return hr_json_text(input->dim_names[axis]);
    }
    return json_null();
}

/* Takes over both, and gives NULL if either is. */
static json_t *appended(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0) return array;
    json_decref(array);
    return NULL;
}

static json_t *output_shapes(const hr_graph *graph) {
    json_t *shapes = json_array();
    for (int i = 0; i < graph->output_count; i++) {
        const hr_tensor *known = &graph->outputs[i]->value->tensor;
        int rank = known->kind == HR_DENSE ? known->shape.rank : HR_UNKNOWN;
        json_t *shape = rank < 0 ? json_null() : json_array();
        for (int axis = 0; axis < rank; axis++)
            shape = appended(shape, describe_dim(graph, known->shape.dims[axis]));
        shapes = appended(shapes, shape);
    }
    return shapes;
}

hr_status hr_model_describe(const hr_model *model, char **out_json) {
    HR_REQUIRE(model && out_json);
    hr_import origin = hr_model_origin(model);
    int64_t parameters = 0, bytes = 0, nodes = 0;
    hr_graph_count_weights(model->graph, &parameters, &bytes);
    const char *kind;
    json_t *count;
    json_object_foreach(origin.operators, kind, count) nodes += json_integer_value(count);
    return hr_json_finish(
        json_pack("{ss so so so so sI sI sI so}", "format", origin.format, "properties",
                  copy_or(origin.properties, json_object), "metadata",
                  copy_or(origin.metadata, json_object), "notices", notices_of(model, &origin),
                  "operators", copy_or(origin.operators, json_object), "nodes",
                  (json_int_t)(origin.operators ? nodes : model->graph->node_count), "parameters",
                  (json_int_t)parameters, "weight_bytes", (json_int_t)bytes, "output_shapes",
                  output_shapes(model->graph)),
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
