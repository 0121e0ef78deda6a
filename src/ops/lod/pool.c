/* SequencePool(x, offsets) reduces each sequence to one row. SequencePoolGrad(x, offsets, dy) gives
 * the gradient of x. */
#include <math.h>

#include "base/parallel.h"
#include "ops/emit.h"
#include "ops/lod/offsets.h"

typedef enum pool_type {
    POOL_AVERAGE,
    POOL_SUM,
    POOL_SQRT,
    POOL_MAX,
    POOL_FIRST,
    POOL_LAST
} pool_type;
static const char *const pool_names[] = {"AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST", NULL};

typedef struct pool_job {
    pool_type type;
    double pad_value;
    const void *x, *dy;
    void *out;
    const int64_t *offsets;
    int64_t width;
} pool_job;

static double divisor_of(pool_type type, int64_t rows) {
    if (type == POOL_SQRT) return sqrt((double)rows);
    return type == POOL_AVERAGE ? (double)rows : 1;
}

#define TEMPLATE "ops/lod/pool.inc"
#include "ops/common/each_float.inc"

static hr_status infer_pool(hr_call *call) {
    const hr_tensor *x = call->in[0], *dy = hr_call_input(call, 2);
    hr_shape pooled = x->shape;
    int type;
    HR_TRY(hr_attr_choice(call->node, "pooltype", pool_names, &type));
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_rank(call, 0, 1, HR_MAX_RANK));
    HR_TRY(hr_expect_offsets(call, 1, &pooled.dims[0]));
    HR_TRY(hr_expect_type(call, 2, HR_TYPE(x->dtype)));
    HR_TRY(hr_expect_shape(call, 2, &pooled));
    hr_set_output(call, 0, x->dtype, dy ? &x->shape : &pooled);
    return HR_OK;
}

static hr_status run_pool(const hr_call *call) {
    const hr_tensor *x = call->in[0], *offsets = call->in[1], *dy = hr_call_input(call, 2);
    int type;
    HR_TRY(hr_attr_choice(call->node, "pooltype", pool_names, &type));
    HR_TRY(hr_check_sequences(offsets, x));
    pool_job job = {.type = (pool_type)type,
                    .pad_value = hr_attr_float(call->node, "pad_value", 0),
                    .x = x->data,
                    .dy = dy ? dy->data : NULL,
                    .out = call->out[0]->data,
                    .offsets = offsets->data,
                    .width = hr_shape_product(&x->shape, 1, x->shape.rank)};
    int64_t sequences = offsets->shape.dims[0] - 1;
    hr_parallel_for(sequences, hr_shape_count(&x->shape) / sequences + 1,
                    dy ? FOR_FLOAT(x->dtype, unpool) : FOR_FLOAT(x->dtype, pool), &job);
    return HR_OK;
}

static void pool_gradient(hr_backward *backward) {
    const hr_node *node = backward->node;
    backward->in_grads[0] =
        hr_emit(backward->emitter, "SequencePoolGrad",
                HR_IN(node->inputs[0], node->inputs[1], backward->out_grads[0]), node->attrs);
}

const hr_op hr_lod_pool_ops[] = {
    {"SequencePool", "pooltype:s pad_value:f", 2, 2, .flags = HR_OP_NOT_ONNX, .infer = infer_pool,
     .run = run_pool, .gradient = pool_gradient, .keeps_channels = true},
    {"SequencePoolGrad", "pooltype:s pad_value:f", 3, 3, .flags = HR_OP_NOT_ONNX,
     .infer = infer_pool, .run = run_pool, .is_gradient = true},
    {0},
};
