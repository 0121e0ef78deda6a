#include "formats/onnx/defaults.h"

#include "api/arguments.h"
#include "api/origin.h"

const hr_port *hr_model_default_input(const hr_model *model, size_t index) {
    hr_import origin = hr_model_origin(model);
    return hr_default_input(&origin, index);
}

hr_status hr_model_with_inputs(const hr_model *model, const char *const *names, size_t count,
                               hr_model **out_model) {
    HR_REQUIRE(model && (names || count == 0) && out_model);
    for (size_t i = 0; i < count; i++) HR_REQUIRE(names[i]);
    hr_import origin = hr_model_origin(model);
    hr_import changed = {.format = origin.format};
    HR_TRY(hr_graph_with_inputs(&origin, names, count, &changed.graph));
    changed.metadata = json_incref(origin.metadata);
    changed.files = json_incref(origin.files);
    return hr_model_of_origin(&changed, &model->options, out_model);
}
