#include "ops/math/activation_grad.h"

#include <inttypes.h>

#include "ops/math/elementwise.h"

/* Whether the output alone gives the slope, so that the input need not be kept. */
static bool slope_follows_from_output(hr_activation_kind kind, double alpha) {
    if (kind == HR_ACT_LEAKY_RELU || kind == HR_ACT_ELU) return alpha >= 0;
    return kind == HR_ACT_RELU || kind == HR_ACT_CLIP || kind == HR_ACT_SIGMOID ||
           kind == HR_ACT_TANH || kind == HR_ACT_EXP || kind == HR_ACT_SQRT;
}

hr_value *hr_emit_activation_grad(hr_emitter *e, hr_value *dy, const hr_node *forward,
                                  hr_activation_kind kind, double alpha, double beta) {
    bool from_output = slope_follows_from_output(kind, alpha);
    return hr_emit(e, "ActivationGrad",
                   HR_IN(dy, from_output ? forward->outputs[0] : forward->inputs[0]),
                   HR_ATTRS(hr_int("kind", kind), hr_float("alpha", alpha), hr_float("beta", beta),
                            hr_int("from_output", from_output)));
}

static hr_status infer_activation_grad(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_same_type(call, 0, 2));
    HR_TRY(hr_expect_shape(call, 0, &call->in[1]->shape));
    int64_t kind = hr_attr_int(call->node, "kind", 0);
    if (kind < 0 || kind >= HR_ACT_WITH_SLOPES)
        return hr_fail(HR_INVALID, "attribute 'kind' is %" PRId64 "; expected 0 to %d", kind,
                       HR_ACT_WITH_SLOPES - 1);
    if (hr_attr_int(call->node, "from_output", 0) &&
        !slope_follows_from_output((hr_activation_kind)kind, hr_attr_float(call->node, "alpha", 0)))
        return hr_fail(HR_INVALID,
                       "the slope of activation %" PRId64 " does not follow from its output", kind);
    hr_set_output(call, 0, call->in[0]->dtype, &call->in[1]->shape);
    return HR_OK;
}

static hr_status run_activation_grad(const hr_call *call) {
    const hr_node *node = call->node;
    int first = hr_attr_int(node, "from_output", 0) ? HR_FN_SLOPE_AT_OUTPUT : HR_FN_SLOPE_AT_INPUT;
    hr_elementwise job =
        hr_elementwise_of(call, (hr_formula)(first + hr_attr_int(node, "kind", 0)), 2);
    job.parameters[0] = hr_attr_float(node, "alpha", 0);
    job.parameters[1] = hr_attr_float(node, "beta", 0);
    hr_elementwise_run(&job);
    return HR_OK;
}

const hr_op hr_activation_grad_ops[] = {
    {"ActivationGrad", "kind:i! alpha:f beta:f from_output:i", 2, 2,
     .flags = HR_PER_ELEMENT | HR_OP_NOT_ONNX, .infer = infer_activation_grad,
     .run = run_activation_grad, .is_gradient = true},
    {0},
};
