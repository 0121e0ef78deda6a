#include "kernels/onednn/post_ops.h"

/* The rest of a chain is room for Gemm's factors and sum. */
enum { MOST_NODES = 8 };

static hr_dnnl_post_op post_op_of(const hr_post_op *op) {
    return op->operand ? (hr_dnnl_post_op){hr_dnnl_binary_algorithm(op->kind)}
                       : hr_dnnl_activation_op(op->activation);
}

static bool is_supported(const hr_post_op *op) {
    if (!op->operand) return hr_dnnl_has_activation(op->activation);
    return !op->is_reversed && post_op_of(op).algorithm != dnnl_alg_kind_undef;
}

static bool may_enlarge(const hr_tensor *operand, const hr_shape *result) {
    if (operand->kind != HR_DENSE || operand->shape.rank > result->rank) return true;
    const int64_t *dims = result->dims + result->rank - operand->shape.rank;
    for (int axis = 0; axis < operand->shape.rank; axis++)
        if (dims[axis] == 1 && operand->shape.dims[axis] != 1) return true;
    return false;
}

void hr_dnnl_chain_claim(hr_step *step, int channel_axis, hr_dnnl_chain *out_chain) {
    *out_chain = (hr_dnnl_chain){.channel_axis = channel_axis, .own_channel_axis = channel_axis};
    while (out_chain->count < MOST_NODES) {
        hr_node *node = hr_step_follower(step);
        const hr_value *result = hr_step_result(step);
        hr_post_op op;
        if (!node || !hr_post_op_of(node, result, &op)) return;
        if (op.operand) {
            if (may_enlarge(&op.operand->tensor, &result->tensor.shape)) return;
            op.span = hr_span_of(&op.operand->tensor.shape, &result->tensor.shape, channel_axis);
        }
        if (!is_supported(&op)) return;
        if (op.operand) op.port = hr_step_add_input(step, op.operand);
        hr_step_add_node(step, node);
        out_chain->ops[out_chain->count++] = op;
    }
}

void hr_dnnl_chain_lay_out(hr_step *step, const hr_dnnl_chain *chain) {
    for (int i = 0; i < chain->count; i++) {
        const hr_post_op *op = &chain->ops[i];
        if (op->operand)
            step->inputs[op->port].format =
                op->span == HR_SPAN_FULL ? step->outputs[0].format : HR_ROW_MAJOR_FORMAT;
    }
}

hr_status hr_dnnl_chain_check(const hr_binding *binding, const hr_dnnl_chain *chain) {
    const hr_call *own = &binding->calls[binding->step->node_count - 1 - chain->count];
    return hr_epilogue_check_shapes(&own->out[0]->shape, &binding->out[0]->shape);
}

hr_dnnl_tensor hr_dnnl_per_channel(const hr_dnnl_tensor *result, int channel_axis, int64_t count) {
    hr_dnnl_tensor operand = {result->type, result->rank};
    for (int axis = 0; axis < result->rank; axis++)
        operand.dims[axis] = axis == channel_axis ? count : 1;
    return hr_dnnl_relaid(&operand, HR_ROW_MAJOR);
}

/* False for a broadcast other than per channel: oneDNN's support for those varies by kernel. */
static bool add_operand(hr_dnnl_job *job, const hr_dnnl_tensor *result, const hr_dnnl_chain *chain,
                        int index) {
    int port = chain->ops[index].port, argument = hr_dnnl_post_argument(index);
    const hr_tensor *operand = job->binding->in[port], *output = job->binding->out[0];
    int64_t count = hr_shape_count(&operand->shape);
    if (count == 1 ||
        hr_span_of(&operand->shape, &output->shape, chain->channel_axis) == HR_SPAN_CHANNEL) {
        hr_dnnl_add(job, argument, 0, hr_dnnl_input(port),
                    hr_dnnl_per_channel(result, chain->own_channel_axis, count));
        return true;
    }
    if (!hr_shape_equal(&operand->shape, &output->shape) || !hr_tensor_same_layout(operand, output))
        return false;
    hr_dnnl_add(job, argument, HR_DNNL_ACTIVATION, hr_dnnl_input(port), *result);
    return true;
}

hr_status hr_dnnl_submit_chain(hr_dnnl_job *job, const hr_dnnl_chain *chain) {
    hr_binding *binding = job->binding;
    hr_dnnl_problem *problem = &job->problem;
    int own_operands = job->operand_count, fused = 0;
    for (; fused < chain->count; fused++) {
        if (chain->ops[fused].operand
                ? !add_operand(job, &job->operands[own_operands - 1].tensor, chain, fused)
                : !hr_dnnl_fuses_activation(chain->ops[fused].activation))
            break;
        problem->post_ops[fused] = post_op_of(&chain->ops[fused]);
    }
    problem->post_op_count = fused;
    hr_status status = hr_dnnl_submit(job);
    if (status == HR_UNSUPPORTED && fused && !binding->implementation) {
        memset(problem->post_ops, 0, sizeof problem->post_ops);
        problem->post_op_count = fused = 0;
        job->operand_count = own_operands;
        status = hr_dnnl_submit(job);
    }
    for (const hr_post_op *op = chain->ops + fused;
         status == HR_OK && op < chain->ops + chain->count; op++)
        status = op->operand ? hr_dnnl_apply_binary(binding, op->kind, hr_dnnl_output(0), op->port)
                             : hr_dnnl_apply_activation(binding, op->activation, hr_dnnl_output(0));
    return status;
}
