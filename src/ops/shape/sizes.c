/* Operators that read a shape: Shape and Size. */
#include "ops/shape/common.h"

static int64_t axis_bound(const hr_call *call, const char *name, int64_t fallback) {
    int64_t rank = call->in[0]->shape.rank, axis = hr_attr_int(call->node, name, fallback);
    return hr_clamp(axis < 0 ? axis + rank : axis, 0, rank);
}

static hr_status infer_shape(hr_call *call) {
    int64_t count = axis_bound(call, "end", HR_MAX_RANK) - axis_bound(call, "start", 0);
    hr_set_output(call, 0, HR_I64, &(hr_shape){1, {hr_max(count, 0)}});
    return HR_OK;
}

static hr_status run_shape(const hr_call *call) {
    memcpy(call->out[0]->data, call->in[0]->shape.dims + axis_bound(call, "start", 0),
           call->out[0]->shape.dims[0] * sizeof(int64_t));
    return HR_OK;
}

static hr_status infer_size(hr_call *call) {
    hr_set_output(call, 0, HR_I64, &(hr_shape){0});
    return HR_OK;
}

static hr_status run_size(const hr_call *call) {
    *(int64_t *)call->out[0]->data = hr_shape_count(&call->in[0]->shape);
    return HR_OK;
}

const hr_op hr_sizes_ops[] = {
    {"Shape", "start:i end:i", 1, 1, .flags = HR_OP_READS_SHAPE_ONLY | HR_OP_MOVES_DATA,
     .infer = infer_shape, .run = run_shape},
    {"Size", "", 1, 1, .flags = HR_OP_READS_SHAPE_ONLY, .infer = infer_size, .run = run_size},
    {0},
};
