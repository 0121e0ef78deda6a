#include "quant/quantizer.h"

#include "api/arguments.h"
#include "base/json.h"
#include "formats/import.h"
#include "runtime/model.h"

hr_status hr_quantizer_create(hr_model *model, const hr_options *options,
                              hr_quantizer **out_quantizer) {
    HR_REQUIRE(model && out_quantizer);
    hr_quantizer *quantizer = hr_alloc(1, sizeof *quantizer);
    if (!quantizer) return HR_NO_MEMORY;
    hr_status status = hr_quantizer_init(quantizer, model, options);
    if (status == HR_OK)
        *out_quantizer = quantizer;
    else
        hr_quantizer_release(quantizer);
    return status;
}

hr_status hr_quantizer_add_sample(hr_quantizer *quantizer, hr_tensor *const *inputs,
                                  size_t input_count) {
    HR_REQUIRE(quantizer && (inputs || input_count == 0));
    const hr_graph *graph = quantizer->model->graph;
    if (input_count != (size_t)graph->input_count)
        return hr_fail(HR_INVALID, "the sample has %zu inputs; the model has %d", input_count,
                       graph->input_count);
    for (size_t i = 0; i < input_count; i++)
        if (!inputs[i])
            return hr_fail(HR_INVALID, "the sample lacks input '%s'", graph->inputs[i]->name);
    return hr_quantizer_observe(quantizer, inputs);
}

static void release_origin(void *origin) {
    json_decref(((hr_import *)origin)->metadata);
    hr_free(origin);
}

/* The author's metadata, such as a list of classes, goes on to the quantised model. */
static hr_status inherit_origin(hr_model *model, const hr_import *source) {
    hr_import *origin = model->origin = hr_alloc(1, sizeof *origin);
    if (!origin) return HR_NO_MEMORY;
    model->release_origin = release_origin;
    *origin = (hr_import){.graph = model->graph,
                          .format = strcmp(source->format, "onnx") == 0 ? "onnx" : "built",
                          .metadata = json_deep_copy(source->metadata)};
    return origin->metadata || !source->metadata ? HR_OK : hr_fail(HR_NO_MEMORY, "out of memory");
}

hr_status hr_quantizer_build(hr_quantizer *quantizer, const hr_options *options,
                             hr_model **out_model) {
    HR_REQUIRE(quantizer && out_model);
    hr_graph *graph;
    hr_model *model = NULL;
    hr_status status = hr_quantizer_write(quantizer, &graph);
    if (status == HR_OK) status = hr_model_create(graph, options, &model);
    if (status == HR_OK && quantizer->model->origin)
        status = inherit_origin(model, quantizer->model->origin);
    hr_graph_release(graph);
    if (status == HR_OK)
        *out_model = model;
    else
        hr_model_release(model);
    return status;
}

hr_status hr_quantizer_describe(const hr_quantizer *quantizer, char **out_json) {
    HR_REQUIRE(quantizer && out_json);
    if (!quantizer->report)
        return hr_fail(HR_INVALID, "there is no report before hr_quantizer_build has succeeded");
    return hr_json_finish(json_incref(quantizer->report), out_json);
}
