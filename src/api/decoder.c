#include "passes/decoder.h"
#include "api/arguments.h"
#include "api/origin.h"
#include "graph/made_up.h"

hr_status hr_model_make_up_input(const hr_model *model, hr_tensor *const *inputs, size_t index,
                                 int rank, const int64_t *dims, unsigned *out_guessed,
                                 hr_tensor **out_tensor) {
    HR_REQUIRE(model && inputs && out_tensor && index < (size_t)model->graph->input_count);
    HR_REQUIRE(!dims || (rank >= 0 && rank <= HR_MAX_RANK));
    hr_made_up request = {{dims ? rank : HR_UNKNOWN}};
    for (int i = 0; dims && i < rank; i++) request.shape.dims[i] = dims[i];
    hr_tensor *tensor;
    HR_TRY(hr_tensor_new(&tensor));
    const hr_status status = hr_make_up_input(model->graph, inputs, (int)index, &request, tensor);
    if (status != HR_OK) {
        hr_tensor_release(tensor);
        return status;
    }
    if (out_guessed) *out_guessed = request.guessed;
    *out_tensor = tensor;
    return HR_OK;
}

hr_status hr_model_keep_last_position(const hr_model *model, size_t index, hr_model **out_model) {
    HR_REQUIRE(model && out_model && index < (size_t)model->graph->output_count);
    hr_import source = hr_model_origin(model);
    hr_import origin = {.format = source.format,
                        .metadata = json_incref(source.metadata),
                        .modules = json_incref(source.modules)};
    const hr_status status = hr_keep_last_position(model->graph, (int)index, &origin.graph);
    if (status != HR_OK) {
        hr_import_clear(&origin);
        return status;
    }
    HR_TRY(hr_model_of_origin(&origin, &model->options, out_model));
    hr_model_share_store(*out_model, model);
    return HR_OK;
}
