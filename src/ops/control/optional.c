/* ONNX's optionals. One is its value itself, or a tensor of the kind HR_ABSENT. */
#include "ops/rules.h"
#include "tensor/copy.h"

static bool has_element(const hr_call *call) {
    return hr_call_input(call, 0) && call->in[0]->kind != HR_ABSENT;
}

static hr_status infer_optional(hr_call *call) {
    static const hr_tensor absent = {.kind = HR_ABSENT};
    const hr_tensor *value = has_element(call) ? call->in[0] : &absent;
    hr_set_output(call, 0, value->dtype, &value->shape);
    call->out[0]->kind = value->kind;
    call->is_dynamic = value->kind != HR_DENSE;
    return HR_OK;
}

static hr_status run_optional(const hr_call *call) {
    if (!has_element(call)) return hr_tensor_resize_items(call->out[0], HR_ABSENT, HR_NO_DTYPE, 0);
    if (call->is_dynamic) return hr_tensor_assign(call->out[0], call->in[0]);
    hr_tensor_copy(call->out[0], call->in[0]);
    return HR_OK;
}

/* An absent value is an error only in a run: the node may lie in a branch that is not taken. */
static hr_status infer_get_element(hr_call *call) {
    if (has_element(call)) return infer_optional(call);
    hr_set_output(call, 0, HR_NO_DTYPE, &(hr_shape){HR_UNKNOWN});
    call->is_dynamic = true;
    return HR_OK;
}

static hr_status run_get_element(const hr_call *call) {
    return has_element(call) ? run_optional(call) : hr_fail(HR_INVALID, "the value is absent");
}

static hr_status infer_has_element(hr_call *call) {
    hr_set_output(call, 0, HR_BOOL, &(hr_shape){0});
    return HR_OK;
}

static hr_status run_has_element(const hr_call *call) {
    *(bool *)call->out[0]->data = has_element(call);
    return HR_OK;
}

enum { ON_ANYTHING = HR_OP_TAKES_HALF | HR_OP_TAKES_ANY_KIND };

const hr_op hr_optional_ops[] = {
    {"Optional", "", 0, 1, .flags = ON_ANYTHING, .infer = infer_optional, .run = run_optional},
    {"OptionalGetElement", "", 1, 1, .flags = ON_ANYTHING, .infer = infer_get_element,
     .run = run_get_element},
    {"OptionalHasElement", "", 0, 1, .flags = ON_ANYTHING, .infer = infer_has_element,
     .run = run_has_element},
    {0},
};
