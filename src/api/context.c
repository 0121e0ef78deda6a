#include "api/arguments.h"
#include "runtime/model.h"
#include "runtime/placement.h"
#include "runtime/report.h"

static hr_status check_counts(const hr_graph *graph, hr_tensor *const *inputs, size_t input_count,
                              size_t output_count) {
    if (input_count != (size_t)graph->input_count || output_count != (size_t)graph->output_count)
        return hr_fail(HR_INVALID, "%zu inputs and %zu outputs were given; the model has %d and %d",
                       input_count, output_count, graph->input_count, graph->output_count);
    for (size_t i = 0; i < input_count; i++)
        if (!inputs[i]) return hr_fail(HR_INVALID, "input '%s' is missing", graph->inputs[i]->name);
    return HR_OK;
}

hr_status hr_context_run(hr_context *context, hr_tensor *const *inputs, size_t input_count,
                         hr_tensor **outputs, size_t output_count) {
    HR_REQUIRE(context && (inputs || input_count == 0) && (outputs || output_count == 0));
    HR_TRY(check_counts(context->model->graph, inputs, input_count, output_count));
    for (size_t i = 0; i < output_count; i++)
        for (size_t k = 0; outputs[i] && k < i; k++)
            if (outputs[k] == outputs[i])
                return hr_fail(HR_INVALID, "outputs %zu and %zu are the same tensor", k, i);
    return hr_context_run_checked(context, inputs, outputs);
}

hr_status hr_context_run_into(hr_context *context, hr_tensor *const *inputs, size_t input_count,
                              hr_output_allocator *allocate, void *user) {
    HR_REQUIRE(context && (inputs || input_count == 0) && allocate);
    const hr_graph *graph = context->model->graph;
    HR_TRY(check_counts(graph, inputs, input_count, (size_t)graph->output_count));
    return hr_context_run_placed(context, inputs, allocate, user);
}

hr_status hr_context_describe(const hr_context *context, char **out_json) {
    HR_REQUIRE(context && out_json);
    return hr_runner_describe(context->runner, context->model->threads, out_json);
}
