/* Operators that run one subgraph once: If, and Call, which runs it on all its inputs. */
#include "ops/control/body.h"

static hr_status infer_if(hr_call *call) {
    HR_TRY(hr_expect_inputs_from(call, 0));
    HR_TRY(hr_expect_body(call, "then_branch", call->in_count - 1, call->out_count));
    return hr_expect_body(call, "else_branch", call->in_count - 1, call->out_count);
}

static hr_status run_if(const hr_call *call) {
    int64_t condition;
    HR_TRY(hr_read_control(call->in[0], "the condition", HR_BOOL, &condition));
    return hr_run_body(call, condition ? "then_branch" : "else_branch", call->in + 1, call->out);
}

static hr_status infer_call(hr_call *call) {
    HR_TRY(hr_expect_inputs_from(call, 0));
    return hr_expect_body(call, "body", call->in_count, call->out_count);
}

static hr_status run_call(const hr_call *call) {
    return hr_run_body(call, "body", call->in, call->out);
}

const hr_op hr_branch_ops[] = {
    {"If", "then_branch:g! else_branch:g! captures:i", 1, HR_VARIADIC, HR_VARIADIC,
     .flags = HR_OP_HAS_BODIES, .infer = infer_if, .run = run_if},
    {"Call", "body:g! captures:i", 0, HR_VARIADIC, HR_VARIADIC,
     .flags = HR_OP_HAS_BODIES | HR_OP_NOT_ONNX, .infer = infer_call, .run = run_call},
    {0},
};
