#include "runtime/eager/operator.h"

#include "api/arguments.h"
#include "runtime/report.h"

hr_status hr_operator_create(const char *name, const char *attributes, const hr_options *options,
                             hr_operator **out_operator) {
    HR_REQUIRE(name && out_operator);
    hr_operator *op = hr_alloc(1, sizeof *op);
    if (!op) return HR_NO_MEMORY;
    hr_status status = hr_operator_init(op, name, attributes, options);
    if (status == HR_OK)
        *out_operator = op;
    else
        hr_operator_release(op);
    return status;
}

static hr_status call(hr_operator *op, hr_tensor *const *inputs, size_t input_count,
                      hr_tensor **outputs, const hr_request *requests, size_t output_count,
                      hr_saved *saved) {
    HR_TRY(hr_check_operand_counts(input_count, output_count));
    hr_eager_tensors tensors = {inputs, outputs, requests, (int)input_count, (int)output_count};
    hr_status status = hr_operator_call(op, &tensors, saved);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "%s", op->recipe.name);
}

hr_status hr_operator_run(hr_operator *op, hr_tensor *const *inputs, size_t input_count,
                          hr_tensor **outputs, const hr_request *requests, size_t output_count) {
    HR_REQUIRE(op && (inputs || input_count == 0) && outputs);
    return call(op, inputs, input_count, outputs, requests, output_count, NULL);
}

hr_status hr_operator_forward(hr_operator *op, hr_tensor *const *inputs, size_t input_count,
                              hr_tensor **outputs, const hr_request *requests, size_t output_count,
                              hr_saved **saved) {
    HR_REQUIRE(op && (inputs || input_count == 0) && outputs && saved);
    hr_saved *state = *saved ? *saved : hr_alloc(1, sizeof *state);
    if (!state) return HR_NO_MEMORY;
    hr_saved_clear(state);
    hr_status status = call(op, inputs, input_count, outputs, requests, output_count, state);
    if (status == HR_OK)
        *saved = state;
    else if (*saved)
        hr_saved_clear(state);
    else
        hr_saved_release(state);
    return status;
}

hr_status hr_operator_backward(hr_operator *op, const hr_saved *saved,
                               hr_tensor *const *output_grads, size_t output_count,
                               hr_tensor **input_grads, const hr_request *requests,
                               size_t input_count) {
    HR_REQUIRE(op && saved && output_grads && input_grads);
    HR_TRY(hr_check_operand_counts(input_count, output_count));
    hr_eager_tensors tensors = {output_grads, input_grads, requests, (int)output_count,
                                (int)input_count};
    hr_status status = hr_operator_call_back(op, &tensors, saved);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "%s, backward", op->recipe.name);
}

hr_status hr_operator_describe(const hr_operator *op, char **out_json) {
    HR_REQUIRE(op && out_json);
    if (!op->last_run) return hr_fail(HR_INVALID, "%s has not been called yet", op->recipe.name);
    return hr_runner_describe(op->last_run->runner, op->threads, out_json);
}
