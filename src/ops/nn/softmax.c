/* Softmax and LogSoftmax, and their gradients SoftmaxGrad(dy, y) and LogSoftmaxGrad(dy, y). */
#include <tgmath.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/emit.h"
#include "ops/rules.h"

enum { LANES = 64 };

/* The tensors are [outer, length, inner]. */
typedef struct job {
    const hr_call *call;
    int64_t length, inner;
    bool is_log;
} job;

#define TEMPLATE "ops/nn/softmax.inc"
#include "ops/common/each_float.inc"

static bool is_log(const hr_node *node) {
    return *(const bool *)node->op->variant;
}

static hr_status infer(hr_call *call) {
    int axis;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    HR_TRY(hr_expect_shape(call, 1, &call->in[0]->shape));
    hr_set_output(call, 0, call->in[0]->dtype, &call->in[call->in_count - 1]->shape);
    return hr_axis_of(call, -1, call->in[0]->shape.rank, &axis);
}

static hr_status run(const hr_call *call) {
    const hr_shape *shape = &call->in[0]->shape;
    int axis = hr_checked_axis(call, -1, shape->rank);
    job j = {call, shape->dims[axis], hr_shape_product(shape, axis + 1, shape->rank),
             is_log(call->node)};
    hr_parallel_for(hr_shape_product(shape, 0, axis) * hr_ceil_div(j.inner, LANES),
                    16 * j.length * hr_min(j.inner, LANES),
                    FOR_FLOAT(call->in[0]->dtype, run_items), &j);
    return HR_OK;
}

static void gradient(hr_backward *b) {
    b->in_grads[0] = hr_emit(b->emitter, is_log(b->node) ? "LogSoftmaxGrad" : "SoftmaxGrad",
                             HR_IN(b->out_grads[0], b->node->outputs[0]), b->node->attrs);
}

static double flops(const hr_call *call) {
    return 5.0 * (double)hr_shape_count(&call->in[0]->shape);
}

#define KERNEL(is_log) .variant = &(const bool){is_log}, .infer = infer, .run = run, .flops = flops

const hr_op hr_softmax_ops[] = {
    {"Softmax", "axis:i", 1, 1, 1, HR_OP_KEEPS_ROWS, KERNEL(false), .gradient = gradient,
     .keeps_channels = true},
    {"LogSoftmax", "axis:i", 1, 1, 1, HR_OP_KEEPS_ROWS, KERNEL(true), .gradient = gradient,
     .keeps_channels = true},
    {"SoftmaxGrad", "axis:i", 2, 2, 1, HR_OP_NOT_ONNX, KERNEL(false), .is_gradient = true},
    {"LogSoftmaxGrad", "axis:i", 2, 2, 1, HR_OP_NOT_ONNX, KERNEL(true), .is_gradient = true},
    {0},
};
