/* MatMul and Gemm. */
#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/gradient.h"
#include "ops/nn/gemm.h"
#include "ops/rules.h"
#include "tensor/copy.h"

enum { PRODUCT_TYPES = HR_FLOATS | HR_INDICES | HR_TYPE(HR_U32) | HR_TYPE(HR_U64) };

static hr_status check_operands(const hr_call *call, int64_t a_depth, int64_t b_depth) {
    HR_TRY(hr_expect_type(call, 0, PRODUCT_TYPES));
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    if (hr_dim_may_equal(a_depth, b_depth)) return HR_OK;
    return hr_fail(
        HR_INVALID,
        "the operands are %s and %s; expected equal sizes on the axes that are multiplied",
        hr_shape_show(&call->in[0]->shape).text, hr_shape_show(&call->in[1]->shape).text);
}

/* ---- MatMul ---- */

static hr_shape batch_of(const hr_shape *operand) {
    hr_shape batch = *operand;
    batch.rank = (int)hr_max(operand->rank - 2, 0);
    return batch;
}

static hr_status infer_matmul(hr_call *call) {
    for (int i = 0; i < 2; i++) HR_TRY(hr_expect_rank(call, i, 1, HR_MAX_RANK));
    const hr_shape *a = &call->in[0]->shape, *b = &call->in[1]->shape;
    hr_shape y = batch_of(a), b_batch = batch_of(b);
    HR_TRY(check_operands(call, a->dims[a->rank - 1], b->dims[b_batch.rank]));
    HR_TRY(hr_shape_broadcast(&y, &b_batch, &y));
    if (a->rank > 1) y.dims[y.rank++] = a->dims[a->rank - 2];
    if (b->rank > 1) y.dims[y.rank++] = b->dims[b->rank - 1];
    hr_set_output(call, 0, call->in[0]->dtype, &y);
    return HR_OK;
}

typedef struct batches {
    const hr_call *call;
    hr_shape shape;
    hr_gemm first;
} batches;

static const void *matrix_at(const hr_tensor *operand, const hr_shape *batch, int64_t index) {
    int64_t offset = 0;
    for (int axis = batch->rank - 1, own = operand->shape.rank - 3; own >= 0; axis--, own--) {
        if (operand->shape.dims[own] > 1)
            offset += index % batch->dims[axis] * operand->strides[own];
        index /= batch->dims[axis];
    }
    return (const char *)operand->data + offset * (int64_t)hr_dtype_size(operand->dtype);
}

static void multiply_batches(void *argument, int64_t begin, int64_t end, int thread) {
    const batches *all = argument;
    hr_gemm gemm = all->first;
    for (int64_t i = begin; i < end; i++) {
        if (gemm.k > 0) {
            gemm.a.data = matrix_at(all->call->in[0], &all->shape, i);
            gemm.b.data = matrix_at(all->call->in[1], &all->shape, i);
        }
        gemm.c = (char *)all->first.c + i * gemm.m * gemm.n * (int64_t)hr_dtype_size(gemm.dtype);
        hr_gemm_run(&gemm);
    }
}

static hr_status run_matmul(const hr_call *call) {
    const hr_shape *a = &call->in[0]->shape, *b = &call->in[1]->shape;
    int64_t m = a->rank > 1 ? a->dims[a->rank - 2] : 1, k = a->dims[a->rank - 1],
            n = b->rank > 1 ? b->dims[b->rank - 1] : 1;
    const hr_tensor *y = call->out[0];
    hr_gemm first = {y->dtype,
                     .m = m,
                     .n = n,
                     .k = k,
                     .a = {call->in[0]->data, k, 1},
                     .b = {call->in[1]->data, n, 1},
                     .c = y->data,
                     .c_stride = n};
    batches all = {call, y->shape, first};
    all.shape.rank -= (a->rank > 1) + (b->rank > 1);
    int64_t count = hr_shape_count(&all.shape);
    if (hr_shape_product(b, 0, batch_of(b).rank) == 1) { /* the batch is more rows of one product */
        all.first.m *= count;
        hr_gemm_run(&all.first);
    } else if (count < hr_thread_count()) {
        multiply_batches(&all, 0, count, 0);
    } else {
        hr_parallel_for(count, m * n * (hr_min(k, 1 << 16) / 4 + 1), multiply_batches, &all);
    }
    return HR_OK;
}

static double matmul_flops(const hr_call *call) {
    const hr_shape *a = &call->in[0]->shape;
    return 2.0 * (double)hr_shape_count(&call->out[0]->shape) * (double)a->dims[a->rank - 1];
}

static hr_value *emit_gemm(hr_emitter *e, double alpha, hr_value *a, bool transposes_a, hr_value *b,
                           bool transposes_b) {
    return hr_emit(e, "Gemm", HR_IN(a, b),
                   HR_ATTRS(hr_float("alpha", alpha), hr_int("transA", transposes_a),
                            hr_int("transB", transposes_b)));
}

static hr_value *emit_transposed(hr_emitter *e, hr_value *matrices) {
    int rank = matrices->tensor.shape.rank;
    int64_t order[HR_MAX_RANK];
    for (int i = 0; i < rank; i++) order[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    return hr_emit(e, "Transpose", HR_IN(matrices),
                   HR_ATTRS(hr_ints("perm", order, rank < 0 ? 0 : rank)));
}

static hr_value *emit_rows(hr_emitter *e, hr_value *matrices) {
    return matrices->tensor.shape.rank == 2
               ? matrices
               : hr_emit(e, "Flatten", HR_IN(matrices), HR_ATTRS(hr_int("axis", -1)));
}

/* One matrix that serves the whole batch gets its sum from a single product. If it is the transpose
 * of a stored one, so is its gradient, and the two transposes cancel. */
static hr_value *emit_matrix_gradient(hr_emitter *e, hr_value *a, const hr_value *b, hr_value *dy) {
    if (hr_node_is(b->producer, "Transpose"))
        return emit_transposed(e, emit_gemm(e, 1, emit_rows(e, dy), true, emit_rows(e, a), false));
    return emit_gemm(e, 1, emit_rows(e, a), true, emit_rows(e, dy), false);
}

static void matmul_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    hr_value *a = backward->node->inputs[0], *b = backward->node->inputs[1],
             *dy = backward->out_grads[0];
    int a_rank = a->tensor.shape.rank, b_rank = b->tensor.shape.rank;
    if (a_rank < 0 || b_rank < 0) {
        hr_emit_failure(
            e, hr_fail(HR_UNSUPPORTED, "the gradient of MatMul needs operands of known rank"));
        return;
    }
    if (b_rank == 1) {
        b = hr_emit_binary(e, "Unsqueeze", b, HR_INTS(e, -1));
        dy = hr_emit_binary(e, "Unsqueeze", dy, HR_INTS(e, -1));
    }
    if (a_rank == 1) {
        a = hr_emit_binary(e, "Unsqueeze", a, HR_INTS(e, -2));
        dy = hr_emit_binary(e, "Unsqueeze", dy, HR_INTS(e, -2));
    }
    if (backward->is_wanted[0]) {
        hr_value *da = a_rank <= 2 && b_rank <= 2
                           ? emit_gemm(e, 1, dy, false, b, true)
                           : hr_emit_binary(e, "MatMul", dy, emit_transposed(e, b));
        if (b_rank > 2) da = hr_emit_unbroadcast(e, da, a);
        backward->in_grads[0] = a_rank == 1 ? hr_emit_binary(e, "Squeeze", da, HR_INTS(e, -2)) : da;
    }
    if (backward->is_wanted[1]) {
        hr_value *db =
            b_rank <= 2
                ? emit_matrix_gradient(e, a, b, dy)
                : hr_emit_unbroadcast(e, hr_emit_binary(e, "MatMul", emit_transposed(e, a), dy), b);
        backward->in_grads[1] = b_rank == 1 ? hr_emit_binary(e, "Squeeze", db, HR_INTS(e, -1)) : db;
    }
}

/* ---- Gemm ---- */

static bool is_transposed(const hr_node *node, int operand) {
    return hr_attr_int(node, operand ? "transB" : "transA", 0);
}

static int64_t gemm_depth(const hr_call *call) {
    return call->in[0]->shape.dims[!is_transposed(call->node, 0)];
}

static hr_status infer_gemm(hr_call *call) {
    for (int i = 0; i < 3; i++) HR_TRY(hr_expect_rank(call, i, i < 2 ? 2 : 0, 2));
    const int64_t *a = call->in[0]->shape.dims, *b = call->in[1]->shape.dims;
    bool transposes_b = is_transposed(call->node, 1);
    HR_TRY(check_operands(call, gemm_depth(call), b[transposes_b]));
    hr_shape y = {2, {a[is_transposed(call->node, 0)], b[!transposes_b]}};
    hr_set_output(call, 0, call->in[0]->dtype, &y);
    return hr_expect_broadcast(call, 2, &y);
}

static hr_matrix matrix_of(const hr_call *call, int operand) {
    const hr_tensor *tensor = call->in[operand];
    int64_t columns = tensor->shape.dims[1];
    return is_transposed(call->node, operand) ? (hr_matrix){tensor->data, 1, columns}
                                              : (hr_matrix){tensor->data, columns, 1};
}

/* `c` is NULL where there is nothing to add. */
typedef struct scaling {
    const hr_tensor *y, *c;
    double alpha, beta;
} scaling;

/* y = alpha y + beta c, worked out in f64 so that one loop serves every type. */
static void scale_rows(void *argument, int64_t begin, int64_t end, int thread) {
    enum { PART = 256 };
    const scaling *s = argument;
    hr_dtype dtype = s->y->dtype;
    int64_t size = (int64_t)hr_dtype_size(dtype), n = s->y->shape.dims[1];
    int c_rank = s->c ? s->c->shape.rank : 0;
    int64_t c_columns = c_rank ? s->c->shape.dims[c_rank - 1] : 1, c_step = c_columns > 1;
    int64_t c_stride = c_rank == 2 && s->c->shape.dims[0] > 1 ? c_columns : 0;
    for (int64_t row = begin; row < end; row++)
        for (int64_t first = 0; first < n; first += PART) {
            int64_t count = hr_min(PART, n - first);
            char *part = (char *)s->y->data + (row * n + first) * size;
            double y[PART], c[PART];
            hr_convert(y, HR_F64, part, dtype, count);
            for (int64_t i = 0; i < count; i++) y[i] *= s->alpha;
            if (s->c) {
                hr_convert(c, HR_F64,
                           (const char *)s->c->data + (row * c_stride + first * c_step) * size,
                           dtype, c_step ? count : 1);
                for (int64_t i = 0; i < count; i++) y[i] += s->beta * c[i * c_step];
            }
            hr_convert(part, dtype, y, HR_F64, count);
        }
}

static hr_status run_gemm(const hr_call *call) {
    const hr_tensor *y = call->out[0];
    scaling s = {y, NULL, hr_attr_float(call->node, "alpha", 1),
                 hr_attr_float(call->node, "beta", 1)};
    if (s.beta != 0) s.c = hr_call_input(call, 2);
    bool needs_scaling = s.alpha != 1 || (s.c && s.beta != 1),
         starts_from_c = s.c && !needs_scaling;
    int64_t m = y->shape.dims[0], n = y->shape.dims[1];
    if (starts_from_c) hr_tensor_copy(y, s.c);
    hr_gemm_run(&(hr_gemm){y->dtype, .m = m, .n = n, .k = gemm_depth(call), .a = matrix_of(call, 0),
                           .b = matrix_of(call, 1), .c = y->data, .c_stride = n,
                           .accumulates = starts_from_c});
    if (needs_scaling) hr_parallel_for(m, 2 * n, scale_rows, &s);
    return HR_OK;
}

static double gemm_flops(const hr_call *call) {
    return 2.0 * (double)hr_shape_count(&call->out[0]->shape) * (double)gemm_depth(call);
}

static void gemm_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    hr_value *a = node->inputs[0], *b = node->inputs[1], *c = hr_node_input(node, 2),
             *dy = backward->out_grads[0];
    bool transposes_a = is_transposed(node, 0), transposes_b = is_transposed(node, 1);
    double alpha = hr_attr_float(node, "alpha", 1), beta = hr_attr_float(node, "beta", 1);
    if (backward->is_wanted[0])
        backward->in_grads[0] = transposes_a ? emit_gemm(e, alpha, b, transposes_b, dy, true)
                                             : emit_gemm(e, alpha, dy, false, b, !transposes_b);
    if (backward->is_wanted[1])
        backward->in_grads[1] = transposes_b ? emit_gemm(e, alpha, dy, true, a, transposes_a)
                                             : emit_gemm(e, alpha, a, !transposes_a, dy, false);
    if (!c || !backward->is_wanted[2]) return;
    hr_value *dc = hr_emit_unbroadcast(e, dy, c);
    backward->in_grads[2] =
        beta == 1 ? dc : hr_emit_binary(e, "Mul", dc, hr_emit_scalar_like(e, c, beta));
}

const hr_op hr_matmul_ops[] = {
    {"MatMul", "", 2, 2, 1, HR_OP_KEEPS_ROWS | HR_OP_GEMM_LIKE | HR_OP_MATMUL,
     .infer = infer_matmul, .run = run_matmul, .gradient = matmul_gradient, .flops = matmul_flops,
     .roles = "w"},
    {"Gemm", "alpha:f beta:f transA:i transB:i", 2, 3, 1,
     HR_OP_KEEPS_ROWS | HR_OP_GEMM_LIKE | HR_OP_MATMUL, .infer = infer_gemm, .run = run_gemm,
     .gradient = gemm_gradient, .flops = gemm_flops, .roles = "wwb"},
    {0},
};
