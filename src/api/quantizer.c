#include "quant/quantizer.h"

#include "api/arguments.h"
#include "api/origin.h"
#include "base/json.h"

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
    bool is_empty = input_count > 0;
    for (size_t i = 0; i < input_count; i++) {
        if (!inputs[i])
            return hr_fail(HR_INVALID, "the sample lacks input '%s'", graph->inputs[i]->name);
        is_empty &= inputs[i]->kind == HR_DENSE && hr_shape_count(&inputs[i]->shape) == 0;
    }
    if (is_empty) return hr_fail(HR_INVALID, "the sample is empty; expected typical inputs");
    return hr_quantizer_observe(quantizer, inputs);
}

hr_status hr_quantizer_build(hr_quantizer *quantizer, const hr_options *options,
                             hr_model **out_model) {
    HR_REQUIRE(quantizer && out_model);
    /* The author's metadata, such as a list of classes, goes on to the quantized model. */
    hr_import source = hr_model_origin(quantizer->model);
    hr_import origin = {.format = strcmp(source.format, "onnx") == 0 ? "onnx" : "built",
                        .metadata = json_deep_copy(source.metadata),
                        .modules = json_incref(source.modules)};
    if (source.metadata && !origin.metadata) return hr_fail(HR_NO_MEMORY, "out of memory");
    hr_status status = hr_quantizer_write(quantizer, &origin.graph);
    if (status == HR_OK) return hr_model_of_origin(&origin, options, out_model);
    hr_import_clear(&origin);
    return status;
}

hr_status hr_quantizer_describe(const hr_quantizer *quantizer, char **out_json) {
    HR_REQUIRE(quantizer && out_json);
    if (!quantizer->report)
        return hr_fail(HR_INVALID, "there is no report before hr_quantizer_build has succeeded");
    return hr_json_finish(json_incref(quantizer->report), out_json);
}
