#include "kernels/onednn/post_ops.h"

static hr_dnnl_post_op post_op_of(const hr_post_op *op) {
    return op->operand ? (hr_dnnl_post_op){hr_dnnl_binary_algorithm(op->kind)}
                       : hr_dnnl_activation_op(op->activation);
}

bool hr_dnnl_takes_post_op(const hr_post_op *op) {
    if (!op->operand) return hr_dnnl_has_activation(op->activation);
    return !op->is_reversed && post_op_of(op).algorithm != dnnl_alg_kind_undef;
}

void hr_dnnl_chain_extend(hr_dnnl_chain *chain, const hr_epilogue *epilogue) {
    for (int i = 0; i < epilogue->count; i++) chain->ops[chain->count++] = epilogue->ops[i];
    chain->channel_axis = chain->own_channel_axis = epilogue->channel_axis;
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
