/* Local response normalisation, across channels. */
#include <inttypes.h>
#include <tgmath.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/gradient.h"
#include "ops/rules.h"

#define TEMPLATE "ops/nn/lrn.inc"
#include "ops/common/each_float.inc"

static hr_status infer(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_rank(call, 0, 2, HR_MAX_RANK));
    int64_t size = hr_attr_int(call->node, "size", 1);
    if (size < 1)
        return hr_fail(HR_INVALID, "attribute 'size' is %" PRId64 "; expected at least 1", size);
    hr_set_output(call, 0, call->in[0]->dtype, &call->in[0]->shape);
    return HR_OK;
}

static hr_status run(const hr_call *call) {
    const hr_shape *shape = &call->in[0]->shape;
    hr_parallel_for(hr_shape_product(shape, 0, 2), 16 * hr_shape_product(shape, 2, shape->rank),
                    FOR_FLOAT(call->in[0]->dtype, normalise_planes), (void *)call);
    return HR_OK;
}

static double flops(const hr_call *call) {
    return (2.0 * (double)hr_attr_int(call->node, "size", 1) + 4) *
           (double)hr_shape_count(&call->in[0]->shape);
}

/* The mean over `size` channels, of which `before` precede each one. */
static hr_value *emit_window_mean(hr_emitter *e, hr_value *x, int64_t size, int64_t before) {
    hr_value *planes = hr_emit_binary(
        e, "Unsqueeze", hr_emit_binary(e, "Reshape", x, HR_INTS(e, 0, 0, -1)), HR_INTS(e, 1));
    hr_value *means =
        hr_emit(e, "AveragePool", HR_IN(planes),
                HR_ATTRS(hr_ints("kernel_shape", (const int64_t[]){size, 1}, 2),
                         hr_ints("pads", (const int64_t[]){before, 0, size - 1 - before, 0}, 4),
                         hr_int("count_include_pad", 1)));
    return hr_emit_reshape_as(e, means, x);
}

static void gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    hr_value *x = b->node->inputs[0], *dy = b->out_grads[0];
    int64_t size = hr_attr_int(b->node, "size", 1);
    double alpha = hr_attr_float(b->node, "alpha", 1e-4),
           beta = hr_attr_float(b->node, "beta", 0.75);
    /* y = x base^-beta, where base = bias + alpha energy. */
    hr_value *energy = emit_window_mean(e, hr_emit_binary(e, "Mul", x, x), size, (size - 1) / 2);
    hr_value *base = hr_emit_with_scalar(e, "Add", hr_emit_with_scalar(e, "Mul", energy, alpha),
                                         hr_attr_float(b->node, "bias", 1));
    hr_value *direct = hr_emit_binary(e, "Mul", dy, hr_emit_with_scalar(e, "Pow", base, -beta));
    /* Each x also lowers the outputs whose windows hold it: those of the mirrored window. */
    hr_value *pulls = hr_emit_binary(e, "Div", hr_emit_binary(e, "Mul", direct, x), base);
    hr_value *indirect = hr_emit_binary(e, "Mul", emit_window_mean(e, pulls, size, size / 2),
                                        hr_emit_with_scalar(e, "Mul", x, 2 * alpha * beta));
    b->in_grads[0] = hr_emit_binary(e, "Sub", direct, indirect);
}

const hr_op hr_lrn_ops[] = {
    {"LRN", "alpha:f beta:f bias:f size:i!", 1, 1, 1, HR_OP_KEEPS_ROWS | HR_OP_KEEPS_RANK,
     .infer = infer, .run = run, .gradient = gradient, .flops = flops},
    {0},
};
