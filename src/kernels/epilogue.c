#include "kernels/epilogue.h"

static bool may_enlarge(const hr_tensor *operand, const hr_shape *result) {
    if (operand->kind != HR_DENSE || operand->shape.rank > result->rank) return true;
    const int64_t *dims = result->dims + result->rank - operand->shape.rank;
    for (int axis = 0; axis < operand->shape.rank; axis++)
        if (dims[axis] == 1 && operand->shape.dims[axis] != 1) return true;
    return false;
}

void hr_epilogue_claim(hr_step *step, int channel_axis, hr_post_op_filter *filter,
                       hr_epilogue *out_epilogue) {
    *out_epilogue = (hr_epilogue){.channel_axis = channel_axis};
    while (out_epilogue->count < HR_EPILOGUE_OPS) {
        hr_node *node = hr_step_follower(step);
        const hr_value *result = hr_step_result(step);
        hr_post_op op;
        if (!node || !hr_post_op_of(node, result, &op)) return;
        if (op.operand) {
            if (may_enlarge(&op.operand->tensor, &result->tensor.shape)) return;
            op.span = hr_span_of(&op.operand->tensor.shape, &result->tensor.shape, channel_axis);
        }
        if (filter && !filter(&op)) return;
        if (op.operand) op.port = hr_step_add_input(step, op.operand);
        hr_step_add_node(step, node);
        out_epilogue->ops[out_epilogue->count++] = op;
    }
}

void hr_epilogue_lay_out(hr_step *step, const hr_epilogue *epilogue) {
    for (int i = 0; i < epilogue->count; i++) {
        const hr_post_op *op = &epilogue->ops[i];
        if (op->operand)
            step->inputs[op->port].format =
                op->span == HR_SPAN_FULL ? step->outputs[0].format : HR_ROW_MAJOR_FORMAT;
    }
}

hr_status hr_epilogue_check(const hr_binding *binding, const hr_epilogue *epilogue) {
    const hr_call *own = &binding->calls[binding->step->node_count - 1 - epilogue->count];
    return hr_epilogue_check_shapes(&own->out[0]->shape, &binding->out[0]->shape);
}
