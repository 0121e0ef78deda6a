/* An elementwise program as a step of its own: one pass over memory. */
#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/plain.h"
#include "kernels/simd/epilogue.h"
#include "ops/quant/grid.h"

enum { TASK_COLUMNS = 2048 };

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (!hr_claim_eltwise(step, HR_MAY_QUANTIZE, step->params)) return false;
    if (step->preferred_layout == HR_CHANNELS_LAST || hr_quantizes_to_bytes(node) ||
        hr_dequantizes_bytes(node))
        return true;
    return hr_step_decline(step, "a blocked layout is preferred");
}

/* With its axes in the result's order, every operand steps by 0 or 1 along a row. */
static void lay_out(hr_step *step) {
    hr_lay_out_elementwise(step);
    hr_lay_out_eltwise(step, step->params, step->outputs[0].format);
    for (int i = 0; i < step->input_count; i++) step->inputs[i].takes_gaps = true;
    step->in_place = UINT32_MAX;
    step->outputs[0].leaves_gaps = !hr_holds_bytes(step->outputs[0].value);
}

static hr_status reshape(hr_binding *binding) {
    hr_bind_eltwise(binding, binding->step->params, &binding->out[0]->shape, -1, binding->state);
    return HR_OK;
}

/* A task is a row, or part of a long one. */
static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_bound_eltwise *e = argument;
    const int64_t across = hr_ceil_div(e->columns, TASK_COLUMNS);
    for (int64_t task = begin, count; task < end; task += count) {
        hr_region r = {task / across, (end - task) / across, task % across * TASK_COLUMNS,
                       e->columns};
        count = r.rows * across;
        if (r.column || !r.rows) {
            count = hr_min(end - task, across - task % across);
            r = (hr_region){r.row, 1, r.column,
                            hr_min(count * TASK_COLUMNS, e->columns - r.column)};
        }
        hr_run_eltwise(e, (hr_rows){0}, (hr_rows){0}, r);
    }
}

static hr_status run(const hr_binding *binding) {
    hr_bound_eltwise *e = binding->state;
    hr_parallel_for(hr_walk_rows(&e->walk) * hr_ceil_div(e->columns, TASK_COLUMNS),
                    hr_min(e->columns, TASK_COLUMNS) * binding->step->node_count, run_tasks, e);
    return HR_OK;
}

const hr_kernel hr_simd_elementwise_kernel = {
    .name = "simd_elementwise",
    .provider = HR_PROVIDER_SIMD,
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(hr_bound_eltwise),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
