/* MatMul and Gemm. A Gemm with constant weights is oneDNN's inner product, and all else its matmul.
 * A product of depth 0, which oneDNN would leave unwritten, never gets here: it has empty
 * inputs. */
#include "base/integer.h"
#include "kernels/onednn/post_ops.h"

typedef struct params {
    hr_dnnl_chain chain;
    int b_port, c_port; /* -1 for a matrix that is packed, and for nothing to add */
} params;

static dnnl_status_t describe_matmul(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    return hr_dnnl.matmul_primitive_desc_create(
        out, r->engine, hr_dnnl_argument(r, DNNL_ARG_SRC), hr_dnnl_argument(r, DNNL_ARG_WEIGHTS),
        hr_dnnl_argument(r, DNNL_ARG_BIAS), hr_dnnl_argument(r, DNNL_ARG_DST), r->attributes);
}

static dnnl_status_t describe_inner_product(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    return hr_dnnl.inner_product_forward_primitive_desc_create(
        out, r->engine, dnnl_forward_inference, hr_dnnl_argument(r, DNNL_ARG_SRC),
        hr_dnnl_argument(r, DNNL_ARG_WEIGHTS), hr_dnnl_argument(r, DNNL_ARG_BIAS),
        hr_dnnl_argument(r, DNNL_ARG_DST), r->attributes);
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    params *p = step->params;
    hr_value *b = node->inputs[1];
    if (!hr_dnnl_accepts_type(step, node->input_count)) return false;
    if (b->tensor.shape.rank == 1) return hr_step_decline(step, "the second operand is a vector");
    hr_step_add_input(step, node->inputs[0]);
    p->b_port = b->is_constant && b->tensor.shape.rank == 2 ? -1 : hr_step_add_input(step, b);
    p->c_port = node->input_count > 2 && hr_attr_float(node, "beta", 1) != 0
                    ? hr_step_add_input(step, node->inputs[2])
                    : -1;
    hr_dnnl_chain_claim(step, node->outputs[0]->tensor.shape.rank - 1, &p->chain);
    return true;
}

static hr_format transposed_format(int rank) {
    int order[HR_MAX_RANK];
    for (int i = 0; i < rank; i++) order[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    return hr_format_of_order(order, rank);
}

/* oneDNN reads in place a batch of transposed matrices, and the heads of attention. It accepts
 * other orders too, but gives wrong results for some. */
static hr_format operand_format(const hr_step_port *port) {
    int rank = port->value->tensor.shape.rank;
    const hr_format safe[] = {transposed_format(rank), hr_format_of_order((int[]){0, 2, 1, 3}, 4),
                              hr_format_of_order((int[]){0, 3, 1, 2}, 4)};
    for (int i = 0; port->format.is_permuted && i < HR_COUNT_OF(safe); i++)
        if (hr_format_equal(port->format, safe[i])) return port->format;
    return HR_ROW_MAJOR_FORMAT;
}

static void lay_out(hr_step *step) {
    const params *p = step->params;
    for (int i = 0; i < step->input_count; i++)
        step->inputs[i].format =
            i == 0 || i == p->b_port ? operand_format(&step->inputs[i]) : HR_ROW_MAJOR_FORMAT;
}

/* Axes of size 1 can make formats equivalent, and oneDNN is then told of the simplest. */
static hr_dnnl_tensor matrices_of(const hr_binding *binding, int input, int port) {
    const hr_tensor *tensor = binding->calls[0].in[input];
    hr_shape shape = tensor->shape;
    hr_format format = port < 0 ? HR_ROW_MAJOR_FORMAT : binding->step->inputs[port].format;
    if (hr_attr_int(binding->step->nodes[0], input ? "transB" : "transA", 0)) {
        shape = (hr_shape){2, {shape.dims[1], shape.dims[0]}};
        format = format.is_permuted ? HR_ROW_MAJOR_FORMAT : transposed_format(2);
    }
    if (hr_format_equivalent(format, HR_ROW_MAJOR_FORMAT, &shape))
        format = HR_ROW_MAJOR_FORMAT;
    else if (hr_format_equivalent(format, transposed_format(shape.rank), &shape))
        format = transposed_format(shape.rank);
    return hr_dnnl_tensor_of(tensor->dtype, &shape, format);
}

static bool is_row_major(const hr_dnnl_tensor *tensor) {
    hr_dnnl_tensor row_major = hr_dnnl_relaid(tensor, HR_ROW_MAJOR);
    return memcmp(tensor, &row_major, sizeof row_major) == 0;
}

/* Gives both operands one rank, and returns the product. With one matrix b, a batch is more
 * rows. */
static hr_dnnl_tensor align_operands(hr_dnnl_tensor *a, hr_dnnl_tensor *b) {
    if (b->rank == 2 && a->rank > 2 && is_row_major(a)) {
        int64_t depth = b->dims[0], rows = a->dims[0] * a->strides[0] / depth;
        *a = (hr_dnnl_tensor){a->type, 2, .dims = {rows, depth}, .strides = {depth, 1}};
    }
    int rank = (int)hr_max(a->rank, b->rank);
    hr_dnnl_raise_rank(a, rank);
    hr_dnnl_raise_rank(b, rank);
    hr_dnnl_tensor y = *a;
    for (int axis = 0; axis < rank - 2; axis++) y.dims[axis] = hr_max(a->dims[axis], b->dims[axis]);
    y.dims[rank - 1] = b->dims[rank - 1];
    return hr_dnnl_relaid(&y, HR_ROW_MAJOR);
}

static void chain_factor(hr_dnnl_chain *chain, double factor) {
    if (factor != 1)
        chain->ops[chain->count++] =
            (hr_post_op){HR_POST_ACTIVATION, {HR_ACT_LINEAR, (float)factor, 0}};
}

/* Gemm's alpha ab + beta c comes first, as beta (alpha / beta ab + c). */
static hr_dnnl_chain chain_of(const hr_step *step) {
    const params *p = step->params;
    double beta = p->c_port < 0 ? 1 : hr_attr_float(step->nodes[0], "beta", 1);
    hr_dnnl_chain chain = {.channel_axis = p->chain.channel_axis};
    chain_factor(&chain, hr_attr_float(step->nodes[0], "alpha", 1) / beta);
    if (p->c_port >= 0)
        chain.ops[chain.count++] =
            (hr_post_op){HR_POST_ADD, .operand = step->inputs[p->c_port].value, .port = p->c_port};
    chain_factor(&chain, beta);
    for (int i = 0; i < p->chain.count; i++) chain.ops[chain.count++] = p->chain.ops[i];
    return chain;
}

/* Takes a leading sum per column off the chain, and returns its port; or -1. */
static int take_bias(const hr_binding *binding, hr_dnnl_chain *chain) {
    hr_post_op first = chain->ops[0];
    if (!chain->count || first.kind != HR_POST_ADD ||
        hr_span_of(&binding->in[first.port]->shape, &binding->out[0]->shape, chain->channel_axis) !=
            HR_SPAN_CHANNEL)
        return -1;
    memmove(chain->ops, chain->ops + 1, (size_t)--chain->count * sizeof first);
    return first.port;
}

static hr_status reshape(hr_binding *binding) {
    const hr_step *step = binding->step;
    const hr_node *node = step->nodes[0];
    const params *p = step->params;
    HR_TRY(hr_dnnl_chain_check(binding, &p->chain));
    hr_dnnl_tensor a = matrices_of(binding, 0, 0), b = matrices_of(binding, 1, p->b_port),
                   y = align_operands(&a, &b);
    hr_dnnl_chain chain = chain_of(step);
    chain.own_channel_axis = y.rank - 1;
    hr_dnnl_tensor bias = hr_dnnl_per_channel(&y, y.rank - 1, y.dims[y.rank - 1]);
    bool is_inner_product = hr_node_is(node, "Gemm") && p->b_port < 0 && is_row_major(&a);
    if (is_inner_product) {
        hr_dnnl_swap_axes(&b, 0, 1);
        bias = hr_dnnl_vector(binding->out[0]->dtype, y.dims[1]);
    }

    hr_dnnl_job job;
    /* Reading the weights bounds a product of few rows. */
    double cost = node->op->flops(&binding->calls[0]) / HR_DNNL_FLOPS_PER_COST +
                  (double)hr_shape_count(&binding->calls[0].in[1]->shape) / 4;
    hr_dnnl_start(&job, binding, is_inner_product ? describe_inner_product : describe_matmul, cost);
    job.stand_in = HR_ROW_MAJOR;
    job.problem.kilobytes = HR_DNNL_MATMUL_KILOBYTES;
    hr_dnnl_add(&job, DNNL_ARG_SRC, HR_DNNL_ACTIVATION, hr_dnnl_input(0), a);
    hr_dnnl_add(&job, DNNL_ARG_WEIGHTS, p->b_port < 0 ? HR_DNNL_WEIGHTS : HR_DNNL_ACTIVATION,
                hr_dnnl_input(p->b_port), b)
        ->constant = p->b_port < 0 ? node->inputs[1] : NULL;
    int bias_port = take_bias(binding, &chain);
    if (bias_port >= 0) hr_dnnl_add(&job, DNNL_ARG_BIAS, 0, hr_dnnl_input(bias_port), bias);
    hr_dnnl_add(&job, DNNL_ARG_DST, HR_DNNL_WRITTEN, hr_dnnl_output(0), y);
    return hr_dnnl_submit_chain(&job, &chain);
}

const hr_kernel hr_dnnl_matmul = {
    HR_DNNL_KERNEL("matmul"),
    .ops = (const char *const[]){"MatMul", "Gemm", NULL},
    .params_size = sizeof(params),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = hr_dnnl_run,
};
