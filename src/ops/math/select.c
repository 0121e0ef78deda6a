/* The elementwise operators that pick one of their inputs: Min, Max, Clip and Where. */
#include <math.h>

#include "ops/common/gradient.h"
#include "ops/math/activation_grad.h"
#include "ops/math/elementwise.h"

static hr_status infer_one_type(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_NUMBERS));
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    return hr_infer_broadcast(call, call->in[0]->dtype);
}

static hr_status infer_extreme(hr_call *call) {
    HR_TRY(infer_one_type(call));
    call->scratch_bytes = hr_chain_scratch_bytes(call->in_count, call->out[0]);
    return HR_OK;
}

static hr_status run_extreme(const hr_call *call) {
    const hr_formula *formula = call->node->op->variant;
    hr_chain chain;
    hr_chain_begin(&chain, *formula, call->out[0], call->scratch);
    for (int i = 0; i < call->in_count; i++) hr_chain_add(&chain, call->in[i], 1);
    hr_chain_end(&chain);
    return HR_OK;
}

/* Each element of dy goes to the first input that equals the output, counting from the last or
 * from the first. */
static void route_gradient(hr_backward *backward, bool from_last) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    hr_value *rest = backward->out_grads[0], *zero = hr_emit_scalar_like(e, rest, 0);
    for (int k = 0; k < node->input_count; k++) {
        int i = from_last ? node->input_count - 1 - k : k;
        if (!node->inputs[i]) continue;
        hr_value *share = rest;
        if (k < node->input_count - 1) {
            hr_value *is_chosen = hr_emit_binary(e, "Equal", node->inputs[i], node->outputs[0]);
            share = hr_emit_where(e, is_chosen, rest, zero);
            rest = hr_emit_where(e, is_chosen, zero, rest);
        }
        if (backward->is_wanted[i])
            backward->in_grads[i] = hr_emit_unbroadcast(e, share, node->inputs[i]);
    }
}

static void extreme_gradient(hr_backward *backward) {
    route_gradient(backward, false);
}

static hr_status run_clip(const hr_call *call) {
    const hr_tensor *low = hr_call_input(call, 1), *high = hr_call_input(call, 2);
    hr_elementwise job = hr_elementwise_of(call, HR_FN_COPY, 1);
    if (low) {
        job.formula = HR_FN_MAX;
        job.in[job.in_count++] = low;
    }
    if (high) {
        job.formula = low ? HR_FN_CLIP : HR_FN_MIN;
        job.in[job.in_count++] = high;
    }
    hr_elementwise_run(&job);
    return HR_OK;
}

static bool is_fixed_bound(const hr_backward *backward, int index, double *bound) {
    const hr_value *value = hr_node_input(backward->node, index);
    return !value || (!backward->is_wanted[index] && hr_value_scalar(value, bound));
}

static void clip_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    double low = -INFINITY, high = INFINITY;
    if (!is_fixed_bound(backward, 1, &low) || !is_fixed_bound(backward, 2, &high) ||
        !(low <= high)) {
        route_gradient(backward, true);
        return;
    }
    hr_value *dx =
        hr_emit_activation_grad(e, backward->out_grads[0], backward->node, HR_ACT_CLIP, low, high);
    backward->in_grads[0] = hr_emit_unbroadcast(e, dx, backward->node->inputs[0]);
}

static hr_status infer_where(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_TYPE(HR_BOOL)));
    HR_TRY(hr_expect_same_type(call, 1, 3));
    return hr_infer_broadcast(call, call->in[1]->dtype);
}

static hr_status run_where(const hr_call *call) {
    hr_elementwise job = hr_elementwise_of(call, HR_FN_WHERE, 3);
    hr_elementwise_run(&job);
    return HR_OK;
}

static void where_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    hr_value *const *in = backward->node->inputs;
    hr_value *dy = backward->out_grads[0], *zero = hr_emit_scalar_like(e, dy, 0);
    if (backward->is_wanted[1])
        backward->in_grads[1] = hr_emit_unbroadcast(e, hr_emit_where(e, in[0], dy, zero), in[1]);
    if (backward->is_wanted[2])
        backward->in_grads[2] = hr_emit_unbroadcast(e, hr_emit_where(e, in[0], zero, dy), in[2]);
}

const hr_op hr_select_ops[] = {
    {"Min", "", 1, HR_VARIADIC, .flags = HR_PER_ELEMENT | HR_OP_KEEPS_COUNTS,
     .variant = &(const hr_formula){HR_FN_MIN}, .infer = infer_extreme, .run = run_extreme,
     .gradient = extreme_gradient, .roles = "?"},
    {"Max", "", 1, HR_VARIADIC, .flags = HR_PER_ELEMENT | HR_OP_KEEPS_COUNTS,
     .variant = &(const hr_formula){HR_FN_MAX}, .infer = infer_extreme, .run = run_extreme,
     .gradient = extreme_gradient, .roles = "?"},
    {"Clip", "", 1, 3, .flags = HR_PER_ELEMENT | HR_OP_SUITS_BF16 | HR_OP_KEEPS_COUNTS,
     .infer = infer_one_type, .run = run_clip, .gradient = clip_gradient, .roles = "-?"},
    {"Where", "", 3, 3, .flags = HR_PER_ELEMENT | HR_OP_KEEPS_COUNTS, .infer = infer_where,
     .run = run_where, .gradient = where_gradient, .roles = "-?"},
    {0},
};
