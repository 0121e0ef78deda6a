/* Local response normalisation, across channels. */
#include <inttypes.h>
#include <tgmath.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/rules.h"

#define TEMPLATE "ops/nn/lrn.inc"
#include "ops/nn/each_float.inc"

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

const hr_op hr_lrn_ops[] = {{"LRN", "alpha:f beta:f bias:f size:i!", 1, 1, 1, HR_OP_KEEPS_ROWS,
                             .infer = infer, .run = run, .flops = flops},
                            {0}};
