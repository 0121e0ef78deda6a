/* MatMul and Gemm, in f32 or f64. A constant matrix on the right is packed once; any other on each
 * run. */
#include "kernels/simd/gemm.h"
#include "tensor/dtype.h"

typedef struct params {
    hr_eltwise epilogue;
    bool is_packed; /* otherwise the right operand is port 1 */
    bool transposes[2];
    bool is_one_product; /* of all rows of the left operand with one matrix */
    bool is_double;      /* then there is no epilogue, and a bias is the last port */
    bool swaps;          /* the result lies transposed, and is made as B'A' */
} params;

typedef struct state {
    hr_bound_eltwise epilogue;
    hr_gemm gemm;
    bool is_unpacked;
} state;

static bool is_vector_of(const hr_value *bias, int64_t columns) {
    const hr_shape *shape = &bias->tensor.shape;
    return shape->rank > 0 && columns > 0 && shape->dims[shape->rank - 1] == columns &&
           hr_shape_count(shape) == columns;
}

static bool accepts(hr_step *step) {
    params *p = step->params;
    hr_node *node = step->nodes[0];
    hr_value *bias = hr_node_input(node, 2);
    const hr_shape *result = &node->outputs[0]->tensor.shape;
    p->is_double = node->outputs[0]->tensor.dtype == HR_F64 && !hr_attr_int(node, "transA", 0);
    if (!p->is_double && !hr_simd_takes_type(step)) return false;
    if (node->inputs[0]->tensor.shape.rank < 2 || node->inputs[1]->tensor.shape.rank < 2)
        return hr_step_decline(step, "an operand is a vector");
    if (hr_attr_float(node, "alpha", 1) != 1) return hr_step_decline(step, "it takes no alpha");
    if (bias && (hr_attr_float(node, "beta", 1) != 1 || !is_vector_of(bias, result->dims[1])))
        return hr_step_decline(step, "C is not a bias per column");
    p->transposes[0] = hr_attr_int(node, "transA", 0);
    p->transposes[1] = hr_attr_int(node, "transB", 0);
    p->is_one_product = node->inputs[1]->tensor.shape.rank == 2;
    p->is_packed = node->inputs[1]->is_constant && p->is_one_product && !p->transposes[0];
    hr_step_add_input(step, node->inputs[0]);
    if (!p->is_packed) hr_step_add_input(step, node->inputs[1]);
    if (p->is_double && bias) hr_step_add_input(step, bias);
    if (p->is_double) return true;
    /* A weight gradient may be summed in parts, which an epilogue would forbid. */
    if (p->transposes[0]) step->may_join = NULL;
    hr_claim_epilogue(step, bias, result->rank - 1, HR_WHOLE_HEAD, &p->epilogue);
    return true;
}

/* A weight gradient or a stack of products that only a Transpose reads is written in the order of
 * that, as when heads are joined again. */
static bool lay_out_for_transpose(hr_step *step) {
    params *p = step->params;
    const hr_node *reader = hr_value_sole_user(hr_step_result(step));
    if (hr_node_is(reader, "Unbroadcast"))
        reader = hr_value_sole_user(reader->outputs[0]); /* most often a view */
    const int64_t *perm = (const int64_t[]){1, 0};
    int rank = hr_step_result(step)->tensor.shape.rank, order[HR_MAX_RANK];
    if ((p->is_one_product && !p->transposes[0]) || step->input_count > 2 ||
        !hr_node_is(reader, "Transpose") ||
        ((rank > 2 || hr_attrs_find(reader->attrs, "perm")) &&
         hr_attr_ints(reader, "perm", &perm) != rank) ||
        perm[rank - 1] < rank - 2)
        return false;
    for (int i = 0; i < rank; i++) {
        if (perm[i] < 0) return false;
        order[i] = (int)perm[i];
    }
    step->outputs[0].format = hr_format_of_order(order, rank);
    p->swaps = order[rank - 1] == rank - 2;
    return true;
}

static void lay_out(hr_step *step) {
    const params *p = step->params;
    for (int i = 0; p->is_double && i < step->input_count; i++)
        step->inputs[i].format = HR_ROW_MAJOR_FORMAT;
    if (p->is_double) return;
    if (!lay_out_for_transpose(step)) hr_lay_out_epilogue(step, &p->epilogue, HR_ROW_MAJOR_FORMAT);
    hr_step_port *left = &step->inputs[p->swaps];
    const int last = left->value->tensor.shape.rank - 1;
    if (p->is_packed || (p->is_one_product && last > 1))
        left->format = HR_ROW_MAJOR_FORMAT;
    else if (hr_format_axis(left->format, last) == last - 1)
        hr_want_unblocked(left);
    else
        hr_want_contiguous_rows(left);
    if (!p->is_packed) hr_want_unblocked(&step->inputs[!p->swaps]);
}

/* Weights that were widened from 16 bits, and perhaps transposed then, are packed from those. */
static const hr_value *narrow_source(const hr_value *weights, bool *is_transposed) {
    const hr_node *node = weights->producer;
    const int64_t *perm;
    bool turns = false;
    if (hr_node_is(node, "Transpose")) {
        turns = !hr_attr_ints(node, "perm", &perm) || perm[0] == 1;
        node = node->inputs[0]->producer;
    }
    if (!hr_node_is(node, "Cast") || !hr_dtype_is_half(node->inputs[0]->tensor.dtype))
        return weights;
    *is_transposed ^= turns;
    return node->inputs[0];
}

static hr_gemm_format format_of(hr_dtype dtype) {
    if (dtype == HR_F64) return HR_GEMM_F64;
    return dtype == HR_F16 ? HR_GEMM_F16 : dtype == HR_BF16 ? HR_GEMM_BF16 : HR_GEMM_F32;
}

/* The two axes of a matrix. */
typedef struct matrix {
    hr_view_axis down, across;
} matrix;

static matrix matrix_of(const hr_tensor *tensor, bool is_transposed) {
    const int down = tensor->shape.rank - 2 + is_transposed,
              across = tensor->shape.rank - 1 - is_transposed;
    return (matrix){{tensor->shape.dims[down], tensor->strides[down]},
                    {tensor->shape.dims[across], tensor->strides[across]}};
}

static hr_weights_view view_of(matrix b, bool is_double) {
    if (!is_double) return hr_matrix_view(b.down.size, b.down.step, b.across.size, b.across.step);
    hr_weights_view view = hr_matrix_view(b.down.size, 2 * b.down.step, 2 * b.across.size, 1);
    if (b.across.step == 1) return view;
    view.columns[HR_INNER - 1] = (hr_view_axis){b.across.size, 2 * b.across.step};
    view.columns[HR_INNER].size = 2;
    return view;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    const hr_value *constant = binding->step->nodes[0]->inputs[1];
    bool turns_right = p->transposes[!p->swaps] != p->swaps;
    if (p->is_packed && !p->is_double) constant = narrow_source(constant, &turns_right);
    const hr_tensor stored = hr_tensor_describe(
                        constant->tensor.dtype,
                        p->is_packed ? &constant->tensor.shape : &(hr_shape){0}, NULL),
                    *out = binding->out[0], *left = binding->in[p->swaps],
                    *right = p->is_packed ? &stored : binding->in[!p->swaps];
    if (!p->is_double) HR_TRY(hr_bind_epilogue(binding, &p->epilogue, &s->epilogue));
    const matrix a = matrix_of(left, p->transposes[p->swaps] != p->swaps),
                 b = matrix_of(right, turns_right), c = matrix_of(out, p->swaps);
    const int64_t all_rows = hr_shape_count(&out->shape) / c.across.size;
    const bool is_outer = a.across.size > 1 && a.across.step != 1,
               is_flat = p->is_one_product && out->shape.rank > 2;
    hr_gemm *g = &s->gemm;
    hr_describe_gemm(g, is_outer ? HR_GEMM_F32_OUTER : format_of(right->dtype),
                     is_flat ? all_rows : c.down.size, view_of(b, p->is_double));
    if (!is_flat) {
        g->count = all_rows / g->rows;
        g->whole.strip.a_pitch = (is_outer ? a.across.step : a.down.step) * g->element_size;
        g->whole.strip.c_pitch = c.down.step << p->is_double;
        hr_walk_matrices(&g->batch, (const hr_tensor *const[]){out, left, right}, 3);
        for (int axis = 0; p->is_double && axis < g->batch.rank; axis++) {
            g->batch.strides[HR_GEMM_B][axis] *= 2;
            g->batch.strides[HR_GEMM_C][axis] *= 2;
        }
    }
    if (p->epilogue.length) g->epilogue = &s->epilogue;
    if (p->is_packed) HR_TRY(hr_pack_constant(binding, g, constant));
    if (!(s->is_unpacked = hr_suits_unpacked(g))) hr_plan_gemm(g);
    binding->scratch_bytes = g->scratch_bytes;
    if (hr_is_widened(g->whole.b.format)) binding->implementation = "16-bit weights";
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    const params *p = binding->step->params;
    state *s = binding->state;
    hr_gemm *gemm = &s->gemm;
    const void *a = binding->in[p->swaps]->data,
               *b = p->is_packed ? NULL : binding->in[!p->swaps]->data;
    if (p->is_double && hr_node_input(binding->step->nodes[0], 2))
        gemm->whole.strip.head.bias = binding->in[binding->step->input_count - 1]->data;
    if (s->is_unpacked)
        hr_run_unpacked(gemm, a, b, binding->out[0]->data);
    else
        hr_run_gemm(gemm, a, b, binding->out[0]->data, binding->scratch);
    return HR_OK;
}

const hr_kernel hr_simd_matmul_kernel = {
    .name = "simd_matmul",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"MatMul", "Gemm", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
