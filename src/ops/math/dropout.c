#include "ops/math/dropout.h"

#include "base/parallel.h"
#include "ops/emit.h"
#include "ops/math/random.h"
#include "ops/rules.h"

hr_dropout hr_dropout_of(const hr_node *node, int64_t key) {
    double ratio = hr_attr_float(node, "ratio", 0);
    uint64_t bits = hr_random_bits((uint64_t)key, hr_attr_int(node, "stream", 0));
    return (hr_dropout){(uint32_t)bits, (uint32_t)(bits >> 32), (uint32_t)(ratio * 0x1p32),
                        (float)(1 / (1 - ratio))};
}

static hr_status infer(hr_call *call) {
    double ratio = hr_attr_float(call->node, "ratio", 0);
    if (!(ratio >= 0 && ratio < 1))
        return hr_fail(HR_INVALID, "the ratio is %g; expected at least 0 and below 1", ratio);
    HR_TRY(hr_expect_type(call, 0, HR_TYPE(HR_F32)));
    HR_TRY(hr_expect_type(call, 1, HR_TYPE(HR_I64)));
    hr_set_output(call, 0, HR_F32, &call->in[0]->shape);
    return hr_expect_count(call, 1, 1);
}

static void drop_range(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    hr_dropout dropout = hr_dropout_of(call->node, hr_tensor_int(call->in[1], 0));
    const float *x = call->in[0]->data;
    float *y = call->out[0]->data;
    uint32_t index = (uint32_t)begin;
    for (int64_t i = begin; i < end; i++, index++)
        y[i] = x[i] * (hr_dropout_keeps(dropout, index) ? dropout.scale : 0);
}

static hr_status run(const hr_call *call) {
    hr_parallel_for(hr_shape_count(&call->in[0]->shape), 4, drop_range, (void *)call);
    return HR_OK;
}

static void gradient(hr_backward *b) {
    b->in_grads[0] = hr_emit(b->emitter, "KeyedDropout", HR_IN(b->out_grads[0], b->node->inputs[1]),
                             b->node->attrs);
}

const hr_op hr_dropout_ops[] = {{"KeyedDropout", "ratio:f! stream:i", 2, 2, 1,
                                 HR_OP_NOT_ONNX | HR_OP_KEEPS_ROWS, .infer = infer, .run = run,
                                 .gradient = gradient},
                                {0}};
