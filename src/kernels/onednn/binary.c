/* Binary arithmetic, sums and concatenation: the kernels that join tensors in one format. */
#include "kernels/onednn/elementwise.h"

/* ---- Binary ---- */

dnnl_alg_kind_t hr_dnnl_binary_algorithm(hr_post_kind kind) {
    static const dnnl_alg_kind_t algorithms[] = {
        [HR_POST_ADD] = dnnl_binary_add,      [HR_POST_SUB] = dnnl_binary_sub,
        [HR_POST_MUL] = dnnl_binary_mul,      [HR_POST_DIV] = dnnl_binary_div,
        [HR_POST_MIN] = dnnl_binary_min,      [HR_POST_MAX] = dnnl_binary_max,
        [HR_POST_PRELU] = dnnl_alg_kind_undef};
    return algorithms[kind];
}

static dnnl_status_t describe_binary(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    return dnnl_binary_primitive_desc_create(
        out, r->engine, r->problem->algorithm, hr_dnnl_argument(r, DNNL_ARG_SRC_0),
        hr_dnnl_argument(r, DNNL_ARG_SRC_1), hr_dnnl_argument(r, DNNL_ARG_DST), r->attributes);
}

static void see_as_vectors(hr_dnnl_job *job, hr_dnnl_tensor vector) {
    for (int i = 0; i < job->operand_count; i++) {
        job->operands[i].tensor = vector;
        job->operands[i].roles &= ~HR_DNNL_ACTIVATION;
    }
}

hr_status hr_dnnl_apply_binary(hr_binding *binding, hr_post_kind kind, hr_dnnl_place source,
                               int port) {
    const hr_tensor *result = binding->out[0], *operand = binding->in[port];
    hr_dnnl_job job;
    hr_dnnl_start(&job, binding, describe_binary, (double)hr_shape_count(&result->shape));
    job.problem.algorithm = hr_dnnl_binary_algorithm(kind);
    job.takes_reference_at_last =
        source.area == HR_DNNL_OUTPUT; /* or the whole step would be plain */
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

static bool may_be_full(const hr_value *operand, const hr_value *result) {
    const hr_shape *shape = &result->tensor.shape;
    return operand->tensor.shape.rank == shape->rank &&
           hr_span_of(&operand->tensor.shape, shape, -1) != HR_SPAN_BROADCAST;
}

static bool commutes(hr_post_kind kind) {
    return kind != HR_POST_SUB && kind != HR_POST_DIV;
}

static bool accepts_binary(hr_step *step) {
    static const char *const names[] = {
        [HR_POST_ADD] = "Add", [HR_POST_SUB] = "Sub", [HR_POST_MUL] = "Mul",
        [HR_POST_DIV] = "Div", [HR_POST_MIN] = "Min", [HR_POST_MAX] = "Max"};
    const hr_node *node = step->nodes[0];
    hr_post_kind *kind = step->params;
    for (*kind = HR_POST_ADD; !hr_node_is(node, names[*kind]);) ++*kind;
    if (node->input_count != 2) return hr_step_decline(step, "it has other than two operands");
    if (!may_be_full(node->inputs[0], node->outputs[0]) &&
        !(commutes(*kind) && may_be_full(node->inputs[1], node->outputs[0])))
        return hr_step_decline(step, "oneDNN is slow where the first operand is broadcast");
    return hr_dnnl_accepts_inputs(step, 2);
}

/* A broadcast operand is row-major, unless it has the result's format already. */
static void lay_out_binary(hr_step *step) {
    const hr_value *result = step->outputs[0].value;
    int rank = result->tensor.shape.rank;
    hr_format format = HR_ROW_MAJOR_FORMAT;
    for (int i = 1; i >= 0; i--) {
        const hr_step_port *port = &step->inputs[i];
        if (may_be_full(port->value, result) && !hr_format_is_row_major(port->format) &&
            hr_dnnl_knows_format(port->format, rank))
            format = port->format;
    }
    step->outputs[0].format = format;
    for (int i = 0; i < 2; i++) {
        hr_step_port *port = &step->inputs[i];
        if (may_be_full(port->value, result))
            port->format = format;
        else if (port->value->tensor.shape.rank != rank || !hr_format_equal(port->format, format))
            port->format = HR_ROW_MAJOR_FORMAT;
    }
    step->in_place = 3; /* an operand of the result's shape is read one element at a time */
}

static hr_status reshape_binary(hr_binding *binding) {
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
    .ops = (const char *const[]){"Add", "Sub", "Mul", "Div", "Min", "Max", NULL},
    .params_size = sizeof(hr_post_kind),
    .accepts = accepts_binary,
    .lay_out = lay_out_binary,
    .reshape = reshape_binary,
    .run = hr_dnnl_run};

/* ---- Sum and concatenation: the result is the last operand of the problem ---- */

static bool accepts_many(hr_step *step) {
    int count = step->nodes[0]->input_count;
    if (count >= HR_DNNL_OPERANDS) return hr_step_decline(step, "it has too many operands");
    return hr_dnnl_accepts_inputs(step, count);
}

static void lay_out_many(hr_step *step) {
    hr_dnnl_use_format(step, step->input_count, hr_dnnl_arriving_format(step, step->input_count));
}

static dnnl_status_t describe_sum(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    int count = (int)r->problem->operand_count - 1;
    float scales[HR_DNNL_OPERANDS] = {0};
    for (int i = 0; i < count; i++) scales[i] = r->problem->operands[i].scale;
    return dnnl_sum_primitive_desc_create(out, r->engine, r->descriptors[count], count, scales,
                                          (const const_dnnl_memory_desc_t *)r->descriptors,
                                          r->attributes);
}

hr_status hr_dnnl_apply_sum(hr_binding *binding, const hr_dnnl_place *terms, const double *scales,
                            int count, int result) {
    hr_dnnl_tensor vector = hr_dnnl_flat(binding->out[result]);
    hr_dnnl_job job;
    hr_dnnl_start(&job, binding, describe_sum, (double)vector.dims[0] * count);
    for (int i = 0; i < count; i++)
        hr_dnnl_add(&job, DNNL_ARG_MULTIPLE_SRC + i, 0, terms[i], vector)->scale =
            scales ? (float)scales[i] : 1;
    hr_dnnl_add(&job, DNNL_ARG_DST, HR_DNNL_WRITTEN, hr_dnnl_output(result), vector);
    return hr_dnnl_submit(&job);
}

/* oneDNN overwrites the result with the first term before it reads the others. */
static bool accepts_sum(hr_step *step) {
    const hr_node *node = step->nodes[0];
    step->in_place = 1;
    for (int i = 0; i < node->input_count; i++) {
        if (!may_be_full(node->inputs[i], node->outputs[0]))
            return hr_step_decline(step, "a term is broadcast or empty");
        if (i > 0 && node->inputs[i] == node->inputs[0]) step->in_place = 0;
    }
    return accepts_many(step);
}

static hr_status reshape_sum(hr_binding *binding) {
    const hr_step *step = binding->step;
    hr_dnnl_place terms[HR_DNNL_OPERANDS];
    for (int i = 0; i < step->input_count; i++) {
        if (!hr_shape_equal(&binding->in[i]->shape, &binding->out[0]->shape))
            return hr_fail(HR_UNSUPPORTED, "a term is broadcast");
        terms[i] = hr_dnnl_input(i);
    }
    const double *scales;
    if (!hr_attr_floats(step->nodes[0], "scales", &scales)) scales = NULL;
    return hr_dnnl_apply_sum(binding, terms, scales, step->input_count, 0);
}

const hr_kernel hr_dnnl_sum = {HR_DNNL_KERNEL("sum"),  .ops = (const char *const[]){"Sum", NULL},
                               .accepts = accepts_sum, .lay_out = lay_out_many,
                               .reshape = reshape_sum, .run = hr_dnnl_run};

static dnnl_status_t describe_concat(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    int count = (int)r->problem->operand_count - 1;
    return dnnl_concat_primitive_desc_create(
        out, r->engine, r->descriptors[count], count, r->problem->axis,
        (const const_dnnl_memory_desc_t *)r->descriptors, r->attributes);
}

static hr_status reshape_concat(hr_binding *binding) {
    const hr_shape *shape = &binding->out[0]->shape;
    hr_dnnl_job job;
    hr_dnnl_start(&job, binding, describe_concat, (double)hr_shape_count(shape));
    HR_TRY(hr_resolve_axis(hr_attr_int(binding->step->nodes[0], "axis", 0), shape->rank,
                           &job.problem.axis));
    job.problem.allows_reference = true; /* which is a generated reorder for each input */
    for (int i = 0; i < binding->step->input_count; i++)
        hr_dnnl_add_port(&job, DNNL_ARG_MULTIPLE_SRC + i, hr_dnnl_input(i));
    hr_dnnl_add_port(&job, DNNL_ARG_DST, hr_dnnl_output(0));
    return hr_dnnl_submit(&job);
}

const hr_kernel hr_dnnl_concat = {
    HR_DNNL_KERNEL("concat"),  .ops = (const char *const[]){"Concat", NULL},
    .accepts = accepts_many,   .lay_out = lay_out_many,
    .reshape = reshape_concat, .run = hr_dnnl_run};
