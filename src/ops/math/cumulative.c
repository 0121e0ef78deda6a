/* CumSum and CumProd. */
#include "base/parallel.h"
#include "ops/common/lines.h"
#include "ops/emit.h"
#include "ops/math/elementwise.h"

typedef struct scan {
    hr_lines lines;
    const void *x;
    void *y;
    bool multiplies, is_exclusive, is_reversed;
} scan;

#define TEMPLATE "ops/math/cumulative.inc"
#include "ops/common/each_type.inc"

static hr_status infer_cumulative(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_NUMBERS));
    HR_TRY(hr_expect_type(call, 1, HR_INDICES));
    HR_TRY(hr_expect_count(call, 1, 1));
    hr_set_output(call, 0, call->in[0]->dtype, &call->in[0]->shape);
    return HR_OK;
}

static hr_status run_cumulative(const hr_call *call) {
    static hr_range_function *const by_type[] = HR_BY_TYPE(scan_lines);
    const hr_tensor *x = call->in[0];
    const bool *multiplies = call->node->op->variant;
    int axis;
    HR_TRY(hr_resolve_axis(hr_tensor_int(call->in[1], 0), x->shape.rank, &axis));
    scan job = {hr_lines_along(&x->shape, axis),
                x->data,
                call->out[0]->data,
                *multiplies,
                hr_attr_int(call->node, "exclusive", 0),
                hr_attr_int(call->node, "reverse", 0)};
    hr_parallel_for(job.lines.outer * job.lines.inner, job.lines.length, by_type[x->dtype], &job);
    return HR_OK;
}

static void cumulative_sum_gradient(hr_backward *backward) {
    const hr_node *node = backward->node;
    backward->in_grads[0] =
        hr_emit(backward->emitter, "CumSum", HR_IN(backward->out_grads[0], node->inputs[1]),
                HR_ATTRS(hr_int("exclusive", hr_attr_int(node, "exclusive", 0)),
                         hr_int("reverse", !hr_attr_int(node, "reverse", 0))));
}

const hr_op hr_cumulative_ops[] = {
    {"CumSum", "exclusive:i reverse:i", 2, 2, .flags = HR_OP_KEEPS_ROWS | HR_OP_KEEPS_COUNTS,
     .variant = &(const bool){false}, .infer = infer_cumulative, .run = run_cumulative,
     .gradient = cumulative_sum_gradient},
    {"CumProd", "exclusive:i reverse:i", 2, 2, .flags = HR_OP_KEEPS_ROWS | HR_OP_KEEPS_COUNTS,
     .variant = &(const bool){true}, .infer = infer_cumulative, .run = run_cumulative},
    {0},
};
