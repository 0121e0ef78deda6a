/* Arithmetic on two tensors, of which the second may be broadcast. */
#include "kernels/onednn/elementwise.h"

/* Not the minimum and the maximum, in which oneDNN loses NaN. */
dnnl_alg_kind_t hr_dnnl_binary_algorithm(hr_post_kind kind) {
    static const dnnl_alg_kind_t algorithms[] = {[HR_POST_ADD] = dnnl_binary_add,
                                                 [HR_POST_SUB] = dnnl_binary_sub,
                                                 [HR_POST_MUL] = dnnl_binary_mul,
                                                 [HR_POST_DIV] = dnnl_binary_div,
                                                 [HR_POST_PRELU] = dnnl_alg_kind_undef};
    return algorithms[kind];
}

static dnnl_status_t describe(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    return hr_dnnl.binary_primitive_desc_create(
        out, r->engine, r->problem->algorithm, hr_dnnl_argument(r, DNNL_ARG_SRC_0),
        hr_dnnl_argument(r, DNNL_ARG_SRC_1), hr_dnnl_argument(r, DNNL_ARG_DST), r->attributes);
}

static void see_as_vectors(hr_dnnl_job *job, hr_dnnl_tensor vector) {
    for (int i = 0; i < job->operand_count; i++) {
        job->operands[i].tensor = vector;
        job->operands[i].roles &= ~HR_DNNL_ACTIVATION;
    }
}

/* oneDNN broadcasts correctly only in these, but accepts some others. */
static bool has_usual_layout(const hr_tensor *tensor) {
    return tensor->block || hr_tensor_is_row_major(tensor) ||
           hr_tensor_has_format(tensor, hr_format_of_layout(HR_CHANNELS_LAST, tensor->shape.rank));
}

hr_status hr_dnnl_apply_binary(hr_binding *binding, hr_post_kind kind, hr_dnnl_place source,
                               int port) {
    const hr_tensor *result = binding->out[0], *operand = binding->in[port];
    hr_dnnl_job job;
    hr_dnnl_start(&job, binding, describe, (double)hr_shape_count(&result->shape));
    job.problem.algorithm = hr_dnnl_binary_algorithm(kind);
    job.needs_stand_in = !has_usual_layout(result);
    /* After another primitive, declining would make the whole step plain. */
    job.takes_reference_at_last = source.area == HR_DNNL_OUTPUT;
    hr_dnnl_tensor whole = hr_dnnl_add_port(&job, DNNL_ARG_DST, hr_dnnl_output(0))->tensor;
    hr_dnnl_add(&job, DNNL_ARG_SRC_0, HR_DNNL_ACTIVATION, source, whole);
    hr_dnnl_tensor *second = &hr_dnnl_add_port(&job, DNNL_ARG_SRC_1, hr_dnnl_input(port))->tensor;
    hr_dnnl_raise_rank(second, whole.rank);
    if (hr_shape_equal(&operand->shape, &result->shape) && hr_tensor_same_layout(operand, result)) {
        see_as_vectors(&job, hr_dnnl_flat(result));
    } else if (hr_shape_count(&operand->shape) == 1) {
        see_as_vectors(&job, hr_dnnl_flat(result));
        *second = hr_dnnl_vector(operand->dtype, 1);
    }
    return hr_dnnl_submit(&job);
}

static bool commutes(hr_post_kind kind) {
    return kind != HR_POST_SUB && kind != HR_POST_DIV;
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    hr_post_kind *kind = step->params;
    *kind = hr_binary_kind_of(node);
    if (node->input_count != 2) return hr_step_decline(step, "it has other than two operands");
    if (!hr_dnnl_may_be_full(node->inputs[0], node->outputs[0]) &&
        !(commutes(*kind) && hr_dnnl_may_be_full(node->inputs[1], node->outputs[0])))
        return hr_step_decline(step, "oneDNN is slow where the first operand is broadcast");
    return hr_dnnl_accepts_inputs(step, 2);
}

/* A broadcast operand is row-major, unless it has the result's format already. */
static void lay_out(hr_step *step) {
    const hr_value *result = step->outputs[0].value;
    int rank = result->tensor.shape.rank;
    hr_format format = HR_ROW_MAJOR_FORMAT;
    for (int i = 1; i >= 0; i--) {
        const hr_step_port *port = &step->inputs[i];
        if (hr_dnnl_may_be_full(port->value, result) && !hr_format_is_row_major(port->format) &&
            hr_dnnl_knows_format(port->format, rank))
            format = port->format;
    }
    step->outputs[0].format = format;
    for (int i = 0; i < 2; i++) {
        hr_step_port *port = &step->inputs[i];
        if (hr_dnnl_may_be_full(port->value, result))
            port->format = format;
        else if (port->value->tensor.shape.rank != rank || !hr_format_equal(port->format, format))
            port->format = HR_ROW_MAJOR_FORMAT;
    }
    /* An operand of the result's shape is read one element at a time. */
    step->in_place = 1 << 0 | 1 << 1;
}

static hr_status reshape(hr_binding *binding) {
    hr_post_kind kind = *(const hr_post_kind *)binding->step->params;
    const hr_tensor *result = binding->out[0];
    for (int first = 0; first <= commutes(kind); first++)
        if (hr_shape_equal(&binding->in[first]->shape, &result->shape) &&
            hr_tensor_same_layout(binding->in[first], result))
            return hr_dnnl_apply_binary(binding, kind, hr_dnnl_input(first), !first);
    return hr_fail(HR_UNSUPPORTED, "oneDNN is slow where the first operand is broadcast");
}

const hr_kernel hr_dnnl_binary = {
    HR_DNNL_KERNEL("binary"),
    .ops = (const char *const[]){"Add", "Sub", "Mul", "Div", NULL},
    .params_size = sizeof(hr_post_kind),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = hr_dnnl_run,
};
