#include "runtime/checked_run.h"

#include "runtime/check.h"
#include "runtime/jitter.h"

typedef struct copies {
    hr_tensor **inputs, **jittered_inputs, **outputs, **jittered_outputs;
} copies;

static hr_status copy_each(hr_tensor *const *to, const hr_tensor *const *from, int count) {
    for (int i = 0; i < count; i++) HR_TRY(hr_tensor_assign(to[i], from[i]));
    return HR_OK;
}

static hr_status run_jittered(const hr_context *context, const copies *c, int round) {
    int count = context->model->graph->input_count;
    HR_TRY(copy_each(c->jittered_inputs, (const hr_tensor *const *)c->inputs, count));
    for (int i = 0; i < count; i++) hr_jitter(c->jittered_inputs[i], round, -1 - i);
    hr_set_jitter_round(round);
    hr_status status = hr_runner_run(
        context->plain_runner, (const hr_tensor *const *)c->jittered_inputs, c->jittered_outputs);
    hr_set_jitter_round(HR_NO_JITTER);
    return status;
}

/* A difference stands only if rounding could not have caused it. */
static hr_status compare_by_sensitivity(const hr_context *context, const copies *c) {
    const hr_graph *graph = context->model->graph;
    HR_TRY(copy_each(c->outputs, (const hr_tensor *const *)context->outputs, graph->output_count));
    hr_status status = HR_MISMATCH;
    for (int round = 1; status == HR_MISMATCH && round <= HR_JITTER_ROUNDS; round++) {
        status = run_jittered(context, c, round);
        if (status == HR_OK)
            status = hr_excuse_outputs(graph, c->outputs, context->expected, c->jittered_outputs);
        /* Jitter may break a size that is worked out in floats, which tells nothing. */
        if (status == HR_OK || status == HR_INVALID)
            status = hr_check_outputs(graph, c->outputs, context->expected);
    }
    return status;
}

static hr_status run_both(hr_context *context, const hr_tensor *const *inputs, const copies *c) {
    const hr_graph *graph = context->model->graph;
    HR_TRY(copy_each(c->inputs, inputs, graph->input_count)); /* an output may overwrite one */
    hr_set_jitter_round(HR_NO_JITTER);
    HR_TRY(hr_runner_run(context->plain_runner, inputs, context->expected));
    HR_TRY(hr_runner_run(context->runner, inputs, context->outputs));
    if (hr_reference_is_void()) return HR_OK;
    hr_status status = hr_check_outputs(graph, context->outputs, context->expected);
    return status == HR_MISMATCH ? compare_by_sensitivity(context, c) : status;
}

hr_status hr_run_beside_reference(hr_context *context, const hr_tensor *const *inputs) {
    size_t in = context->model->graph->input_count, out = context->model->graph->output_count,
           count = 2 * (in + out);
    hr_tensor **tensors = hr_alloc(count, sizeof(hr_tensor *));
    if (!tensors) return HR_NO_MEMORY;
    hr_status status = HR_OK;
    for (size_t i = 0; status == HR_OK && i < count; i++) status = hr_tensor_new(&tensors[i]);
    if (status == HR_OK)
        status =
            run_both(context, inputs,
                     &(copies){tensors, tensors + in, tensors + 2 * in, tensors + 2 * in + out});
    for (size_t i = 0; i < count; i++) hr_tensor_release(tensors[i]);
    hr_free((void *)tensors);
    return status;
}
