#include "ops/control/body.h"

hr_status hr_expect_body(const hr_call *call, const char *attribute, int input_count,
                         int output_count) {
    const hr_graph *body = hr_attr_graph(call->node, attribute);
    if (body->input_count == input_count && body->output_count == output_count) return HR_OK;
    return hr_fail(HR_INVALID, "%s has %d inputs and %d outputs; expected %d and %d", attribute,
                   body->input_count, body->output_count, input_count, output_count);
}

hr_status hr_expect_inputs_from(const hr_call *call, int first) {
    for (int i = first; i < call->in_count; i++)
        if (!call->in[i]) return hr_fail(HR_INVALID, "input %d is missing", i);
    return HR_OK;
}

hr_status hr_read_control(const hr_tensor *tensor, const char *what, hr_dtype dtype,
                          int64_t *out_value) {
    if (tensor->kind != HR_DENSE)
        return hr_fail(HR_INVALID, "%s is %s; expected one %s", what, hr_kind_name(tensor->kind),
                       hr_dtype_name(dtype));
    if (tensor->dtype != dtype || hr_shape_count(&tensor->shape) != 1)
        return hr_fail(HR_INVALID, "%s is %s%s; expected one %s", what,
                       hr_dtype_name(tensor->dtype), hr_shape_show(&tensor->shape).text,
                       hr_dtype_name(dtype));
    *out_value = hr_tensor_int(tensor, 0);
    return HR_OK;
}
