/* ConvInteger and MatMulInteger with symmetric weights. The step is that of our own integer
 * product, which takes over any shape for which oneDNN has no fast and exact code. */
#include "kernels/onednn/integer.h"

#include "kernels/onednn/conv.h"
#include "kernels/onednn/kernels.h"
#include "kernels/simd/integer/requantize.h"

enum {
    FEW_CHANNELS = 4, /* first layers and depthwise ones stay on our own kernels */

    SCALES = DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS,
    ZERO_POINT = DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC
};

typedef struct state {
    hr_dnnl_sequence sequence;
    hr_requantizer result;
    float *bias;
    int32_t zero;
    hr_dnnl_place floats; /* of a result that is not direct */
} state;

bool hr_onednn_has_exact_bytes(void) {
    return hr_dnnl_has_isa(dnnl_cpu_isa_avx512_core_vnni) ||
           hr_dnnl_has_isa(dnnl_cpu_isa_avx2_vnni);
}

static bool is_conv(const hr_step *step) {
    return hr_node_is(step->nodes[0], "ConvInteger");
}

static bool are_zeros(const hr_value *zeros) {
    if (!zeros) return true;
    bool are_all = zeros->tensor.data != NULL;
    for (int64_t i = 0; are_all && i < hr_shape_count(&zeros->tensor.shape); i++)
        are_all = hr_tensor_int(&zeros->tensor, i) == 0;
    return are_all;
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_tensor *w = &node->inputs[1]->tensor;
    if (is_conv(step) ? w->shape.dims[1] <= FEW_CHANNELS : w->shape.rank != 2) return false;
    if (w->dtype != HR_I8 || !are_zeros(hr_node_input(node, 3)))
        return hr_step_decline(step, "the weights are not symmetric");
    return hr_claim_requantization(step, 0) && ((const hr_requantization *)step->params)->is_cast;
}

static void lay_out(hr_step *step) {
    hr_step_port *x = &step->inputs[0];
    x->format = is_conv(step) ? hr_channels_last(x->value) : HR_ROW_MAJOR_FORMAT;
    hr_lay_out_requantization(step, x->format);
}

/* The problem's flags are the axes of the weights along which their scale varies. */
static dnnl_status_t describe(const hr_dnnl_request *r, dnnl_primitive_desc_t *out) {
    const hr_dnnl_problem *p = r->problem;
    const_dnnl_memory_desc_t x = hr_dnnl_argument(r, DNNL_ARG_SRC),
                             w = hr_dnnl_argument(r, DNNL_ARG_WEIGHTS),
                             bias = hr_dnnl_argument(r, DNNL_ARG_BIAS),
                             y = hr_dnnl_argument(r, DNNL_ARG_DST);
    dnnl_status_t status =
        hr_dnnl.primitive_attr_set_scales_mask(r->attributes, DNNL_ARG_WEIGHTS, (int)p->flags);
    if (!status && hr_dnnl_argument(r, ZERO_POINT))
        status = hr_dnnl.primitive_attr_set_zero_points_mask(r->attributes, DNNL_ARG_SRC, 0);
    if (status) return status;
    if (p->algorithm != dnnl_convolution_direct)
        return hr_dnnl.matmul_primitive_desc_create(out, r->engine, x, w, bias, y, r->attributes);
    return hr_dnnl.convolution_forward_primitive_desc_create(
        out, r->engine, p->propagation, p->algorithm, x, w, bias, y, p->strides, p->gaps,
        p->pad_begin, p->pad_end, r->attributes);
}

/* Sets what differs between a convolution and a product of matrices. */
static hr_status state_product(const hr_binding *binding, hr_dnnl_problem *p,
                               hr_dnnl_tensor *out_weights) {
    const hr_call *call = &binding->calls[0];
    if (!is_conv(binding->step)) {
        p->kilobytes = HR_DNNL_MATMUL_KILOBYTES;
        p->flags = 1 << 1;
        *out_weights = hr_dnnl_tensor_of(HR_I8, &call->in[1]->shape, HR_ROW_MAJOR_FORMAT);
        return HR_OK;
    }
    hr_conv_problem conv;
    HR_TRY(hr_conv_problem_of(call, &conv));
    hr_dnnl_state_conv(&conv, p);
    p->flags = conv.groups > 1 ? 1 << 0 | 1 << 1 : 1 << 0;
    *out_weights = hr_dnnl_conv_weights(&conv, HR_I8);
    return HR_OK;
}

/* Of a product of matrices, all leading axes are rows. */
static hr_dnnl_tensor activations(const hr_step *step, hr_dtype dtype, const hr_shape *shape) {
    int64_t columns = shape->dims[shape->rank - 1];
    hr_shape matrix = {2, {hr_shape_count(shape) / columns, columns}};
    return hr_dnnl_tensor_of(dtype, is_conv(step) ? shape : &matrix, step->outputs[0].format);
}

static void add_terms(hr_dnnl_job *job, int argument, const void *data, hr_dnnl_tensor tensor) {
    hr_dnnl_add(job, argument, 0, (hr_dnnl_place){HR_DNNL_PACKED, .packed = data}, tensor);
}

/* The zero point of a direct result, in its own type. */
static int result_zero(const hr_requantizer *r) {
    return r->is_direct ? r->grid.zero - r->grid.flip : 0;
}

/* oneDNN's bias is f32, and takes the zero point of the result too. An odd one must wait until
 * after the rounding, or ties would go to the other side. */
static void find_terms(state *s) {
    const hr_requantizer *r = &s->result;
    const float zero = result_zero(r) % 2 ? 0 : (float)result_zero(r);
    for (int64_t c = 0; c < r->columns; c++)
        s->bias[c] = (float)r->initial[c] * r->scales[c] + r->shifts[c] + zero;
    s->zero = r->zero - r->flip;
}

static void add_post_op(hr_dnnl_problem *p, dnnl_alg_kind_t algorithm, int alpha, int beta) {
    p->post_ops[p->post_op_count++] = (hr_dnnl_post_op){algorithm, (float)alpha, (float)beta};
}

static void add_result(hr_dnnl_job *job, state *s) {
    hr_binding *binding = job->binding;
    const hr_requantizer *r = &s->result;
    const hr_tensor *y = binding->out[0];
    s->floats = r->is_direct || y->dtype == HR_F32
                    ? hr_dnnl_output(0)
                    : hr_dnnl_scratch(binding, (size_t)hr_shape_count(&y->shape) * sizeof(float));
    hr_dnnl_add(job, DNNL_ARG_DST, HR_DNNL_WRITTEN, s->floats,
                activations(binding->step, r->is_direct ? y->dtype : HR_F32, &y->shape));
    if (result_zero(r) % 2) {
        add_post_op(&job->problem, dnnl_eltwise_round, 0, 0);
        add_post_op(&job->problem, dnnl_eltwise_linear, 1, result_zero(r));
    }
    if (r->is_direct && (r->grid.low > 0 || r->grid.high < UINT8_MAX))
        add_post_op(&job->problem, dnnl_eltwise_clip_v2, r->grid.low - r->grid.flip,
                    r->grid.high - r->grid.flip);
}

static hr_status submit(hr_binding *binding) {
    state *s = binding->state;
    const hr_step *step = binding->step;
    const hr_call *call = &binding->calls[0];
    const hr_requantizer *r = &s->result;
    const hr_shape *w = &call->in[1]->shape;
    const int64_t columns = w->dims[is_conv(step) ? 0 : 1], depth = hr_shape_count(w) / columns;
    /* oneDNN takes the zero point off by itself. */
    const hr_column_totals *none = hr_pool_alloc(binding->pool, columns, sizeof *none);
    if (!none || !(s->bias = hr_pool_alloc(binding->pool, columns, sizeof(float))))
        return HR_NO_MEMORY;
    HR_TRY(hr_bind_requantization(binding, none, &s->result));
    find_terms(s);

    hr_dnnl_job job;
    hr_dnnl_start(&job, binding, describe,
                  (double)hr_shape_count(&binding->out[0]->shape) * (double)depth /
                      HR_DNNL_FLOPS_PER_COST);
    hr_dnnl_tensor weights;
    HR_TRY(state_product(binding, &job.problem, &weights));
    hr_dnnl_add(&job, DNNL_ARG_SRC, 0, hr_dnnl_input(0),
                activations(step, binding->in[0]->dtype, &binding->in[0]->shape));
    hr_dnnl_add(&job, DNNL_ARG_WEIGHTS, HR_DNNL_WEIGHTS, (hr_dnnl_place){0}, weights)->constant =
        call->node->inputs[1];
    hr_dnnl_tensor vector = hr_dnnl_vector(HR_F32, columns), bias = vector;
    if (!is_conv(step)) hr_dnnl_raise_rank(&bias, 2);
    add_terms(&job, DNNL_ARG_BIAS, s->bias, bias);
    add_terms(&job, SCALES, r->scales, vector);
    /* Packed weights end in a correction for signed activations, and in one for a zero point. Their
     * key tells only how many there are, so the first never comes alone. */
    if (r->varies || r->flip || s->zero)
        add_terms(&job, ZERO_POINT, &s->zero, hr_dnnl_vector(HR_I32, 1));
    add_result(&job, s);
    return hr_dnnl_submit(&job);
}

/* Even with VNNI, oneDNN may pick older code, whose sums saturate. */
static bool names_exact_code(const char *implementation) {
    return strstr(implementation, "vnni") || strstr(implementation, "amx") ||
           strstr(implementation, "avx10");
}

static hr_status reshape(hr_binding *binding) {
    hr_status status = submit(binding);
    bool may_saturate = status == HR_OK && hr_onednn_has_exact_bytes() &&
                        !names_exact_code(binding->implementation);
    if (status != HR_UNSUPPORTED && !may_saturate) return status;
    hr_binding_release(binding);
    binding->kernel = &hr_integer_gemm_kernel;
    binding->state = hr_pool_alloc(binding->pool, binding->kernel->state_size, 1);
    return binding->state ? binding->kernel->reshape(binding) : HR_NO_MEMORY;
}

static void run_epilogue(void *argument, int64_t begin, int64_t end, int thread) {
    enum { VALUES_AT_ONCE = 4096 };
    const state *s = argument;
    const hr_requantizer *r = &s->result;
    const hr_tensor *y = r->binding->out[0];
    float *floats =
        y->dtype == HR_F32 ? y->data : (void *)((char *)r->binding->scratch + s->floats.index);
    for (int64_t row = begin, rows; row < end; row += rows) {
        const int64_t first = row * r->columns;
        rows = hr_min(hr_ceil_div(VALUES_AT_ONCE, r->columns), end - row);
        hr_run_eltwise(
            &r->epilogue, (hr_rows){floats + first, r->columns, 1},
            (hr_rows){(float *)((char *)y->data + first * (int64_t)hr_dtype_size(y->dtype)),
                      r->columns, 1},
            (hr_region){row, rows, 0, r->columns});
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_requantizer *r = &s->result;
    hr_update_requantizer(&s->result);
    if (r->varies) find_terms(s);
    HR_TRY(hr_dnnl_run(binding));
    if (!r->is_direct && hr_has_more_than_head(&r->epilogue))
        hr_parallel_for(hr_shape_count(&binding->out[0]->shape) / r->columns, r->columns,
                        run_epilogue, s);
    return HR_OK;
}

const hr_kernel hr_onednn_integer_kernel = {
    HR_DNNL_KERNEL_WITH_STATE("integer_product", state),
    .ops = (const char *const[]){"ConvInteger", "MatMulInteger", NULL},
    .params_size = sizeof(hr_requantization),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
