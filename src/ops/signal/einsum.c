/* Einsum: operands are contracted from left to right, each pair by a batch of matrix products. */
#include "ops/signal/einsum.h"

#include "base/parallel.h"
#include "ops/common/carve.h"
#include "ops/nn/gemm.h"
#include "ops/rules.h"
#include "tensor/copy.h"

/* A strided tensor by label. It lacks the labels that it has with size 1, so that
 * they broadcast. */
typedef struct operand {
    void *data;
    hr_labels labels;
    int64_t strides[HR_EINSUM_LABELS];
} operand;

/* The same code runs twice: for the shape rule it only measures the scratch. */
typedef struct job {
    hr_einsum einsum;
    hr_dtype dtype; /* of the arithmetic */
    hr_carver carver;
    bool computes;
} job;

typedef struct batched {
    const job *j;
    const operand *a, *b;
    hr_labels batch;
    hr_gemm gemm;
} batched;

static int last_label(hr_labels labels) {
    return HR_EINSUM_LABELS - 1 - __builtin_clzll(labels);
}

/* For labels that lie in one tensor. */
static int64_t size_of(const job *j, hr_labels labels) {
    int64_t size = 1;
    for (; labels; labels &= labels - 1) size *= j->einsum.sizes[hr_first_label(labels)];
    return size;
}

static hr_tensor tensor_of(const job *j, const operand *x, hr_labels labels) {
    hr_tensor tensor = {.data = x->data, .dtype = j->dtype};
    for (; labels; labels &= labels - 1) {
        tensor.strides[tensor.shape.rank] = x->strides[hr_first_label(labels)];
        tensor.shape.dims[tensor.shape.rank++] = j->einsum.sizes[hr_first_label(labels)];
    }
    return tensor;
}

static void copy_operand(const job *j, const operand *to, const operand *from) {
    hr_tensor target = tensor_of(j, to, to->labels), source = tensor_of(j, from, to->labels);
    if (j->computes) hr_tensor_copy(&target, &source);
}

/* Row-major as [batch, rows, columns], without memory. */
static operand dense(const job *j, hr_labels batch, hr_labels rows, hr_labels columns) {
    operand x = {.labels = batch | rows | columns};
    hr_labels groups[] = {columns, rows, batch};
    int64_t stride = 1;
    for (int g = 0; g < 3; g++)
        while (groups[g]) {
            int label = last_label(groups[g]);
            x.strides[label] = stride;
            stride *= j->einsum.sizes[label];
            groups[g] ^= hr_label(label);
        }
    return x;
}

static void allocate(job *j, operand *x) {
    x->data = hr_carve(&j->carver, 1, size_of(j, x->labels), hr_dtype_size(j->dtype));
}

static int64_t stride_of(const operand *x, hr_labels group) {
    return group ? x->strides[last_label(group)] : 1;
}

static bool acts_as_one_axis(const job *j, const operand *x, hr_labels group) {
    for (hr_labels rest = group; rest; rest &= rest - 1)
        if (x->strides[hr_first_label(rest)] != stride_of(x, group) * size_of(j, rest & (rest - 1)))
            return false;
    return true;
}

/* Copies the operand only where its strides do not already make it a batch of matrices. */
static hr_matrix as_matrices(job *j, operand *x, hr_labels batch, hr_labels rows,
                             hr_labels columns) {
    if (!acts_as_one_axis(j, x, rows) || !acts_as_one_axis(j, x, columns)) {
        operand copy = dense(j, batch, rows, columns);
        allocate(j, &copy);
        copy_operand(j, &copy, x);
        *x = copy;
    }
    return (hr_matrix){x->data, stride_of(x, rows), stride_of(x, columns)};
}

static void multiply_batches(void *argument, int64_t begin, int64_t end, int thread) {
    const batched *all = argument;
    int64_t size = (int64_t)hr_dtype_size(all->gemm.dtype);
    for (int64_t item = begin; item < end; item++) {
        hr_gemm gemm = all->gemm;
        int64_t rest = item;
        for (hr_labels batch = all->batch; batch; batch ^= hr_label(last_label(batch))) {
            int label = last_label(batch);
            int64_t offset = rest % all->j->einsum.sizes[label] * size;
            rest /= all->j->einsum.sizes[label];
            gemm.a.data = (const char *)gemm.a.data + offset * all->a->strides[label];
            gemm.b.data = (const char *)gemm.b.data + offset * all->b->strides[label];
        }
        gemm.c = (char *)gemm.c + item * gemm.m * gemm.n * size;
        hr_gemm_run(&gemm);
    }
}

/* a = a b, summed over the shared labels that are not kept. Every other label is kept. */
static hr_status contract(job *j, operand *a, operand *b, hr_labels kept) {
    hr_labels shared = a->labels & b->labels, batch = shared & kept, depth = shared & ~kept;
    hr_labels rows = a->labels & ~shared, columns = b->labels & ~shared,
              all = batch | rows | columns;
    if (__builtin_popcountll(all) > HR_MAX_RANK ||
        (double)size_of(j, batch | rows) * (double)size_of(j, columns) > (double)HR_MAX_ELEMENTS)
        return hr_fail(HR_UNSUPPORTED, "an intermediate product has too many axes or elements");
    operand product = dense(j, batch, rows, columns);
    allocate(j, &product);
    batched work = {j,
                    a,
                    b,
                    batch,
                    {j->dtype, size_of(j, rows), size_of(j, columns), size_of(j, depth),
                     .c = product.data, .c_stride = size_of(j, columns)}};
    work.gemm.a = as_matrices(j, a, batch, rows, depth);
    work.gemm.b = as_matrices(j, b, batch, depth, columns);
    int64_t count = j->computes ? size_of(j, batch) : 0;
    double cost = (double)(work.gemm.m * work.gemm.n) * (double)work.gemm.k;
    if (count < 4 * (int64_t)hr_thread_count())
        multiply_batches(&work, 0, count, 0);
    else
        hr_parallel_for(count, cost < INT32_MAX ? (int64_t)cost : INT32_MAX, multiply_batches,
                        &work);
    *a = product;
    return HR_OK;
}

/* A sum is a product with ones. */
static hr_status sum_all_but(job *j, operand *x, hr_labels kept) {
    if (!(x->labels & ~kept)) return HR_OK;
    operand ones = {hr_carve(&j->carver, 1, 1, hr_dtype_size(j->dtype)), x->labels & ~kept};
    if (j->computes) hr_convert(ones.data, j->dtype, &(int32_t){1}, HR_I32, 1);
    return contract(j, x, &ones, kept);
}

/* The strides of a repeated label add up, which walks the diagonal. */
static operand load(job *j, const hr_tensor *input, const hr_einsum_term *term) {
    operand x = {input->data};
    int64_t stride = 1;
    for (int axis = term->rank - 1; axis >= 0; axis--) {
        if (input->shape.dims[axis] == 1) continue;
        x.labels |= hr_label(term->labels[axis]);
        x.strides[term->labels[axis]] += stride;
        stride *= input->shape.dims[axis];
    }
    if (input->dtype == j->dtype) return x;
    x.data = hr_carve(&j->carver, 1, stride, hr_dtype_size(j->dtype));
    if (j->computes) hr_convert_parallel(x.data, j->dtype, input->data, input->dtype, stride);
    return x;
}

static hr_status evaluate(job *j, const hr_call *call) {
    const hr_einsum *einsum = &j->einsum;
    hr_tensor *y = call->out[0];
    j->dtype = y->dtype;
    if (hr_dtype_size(y->dtype) < sizeof(float))
        j->dtype = hr_dtype_is_float(y->dtype) ? HR_F32 : HR_I32;
    operand result = load(j, call->in[0], &einsum->terms[0]);
    for (int i = 1; i < call->in_count; i++) {
        operand next = load(j, call->in[i], &einsum->terms[i]);
        hr_labels kept = hr_einsum_needed(einsum, i + 1);
        HR_TRY(sum_all_but(j, &result, kept | next.labels));
        HR_TRY(sum_all_but(j, &next, kept | result.labels));
        HR_TRY(contract(j, &result, &next, kept));
    }
    hr_labels output = hr_einsum_needed(einsum, call->in_count);
    HR_TRY(sum_all_but(j, &result, output));
    operand arranged = dense(j, output, 0, 0);
    arranged.data = y->data;
    if (y->dtype != j->dtype) allocate(j, &arranged);
    copy_operand(j, &arranged, &result);
    if (j->computes && y->dtype != j->dtype)
        hr_convert_parallel(y->data, y->dtype, arranged.data, j->dtype, size_of(j, output));
    return HR_OK;
}

static bool all_have_elements(const hr_call *call) {
    for (int i = 0; i < call->in_count; i++)
        if (hr_shape_count(&call->in[i]->shape) <= 0) return false;
    return true;
}

static hr_status infer_einsum(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_NUMBERS));
    HR_TRY(hr_expect_same_type(call, 0, call->in_count));
    job j = {0};
    HR_TRY(hr_einsum_of(call->node, call->in, &j.einsum));
    hr_set_output(call, 0, call->in[0]->dtype, &j.einsum.output);
    if (all_have_elements(call) && hr_shape_fits(&j.einsum.output)) HR_TRY(evaluate(&j, call));
    call->scratch_bytes = j.carver.used;
    return HR_OK;
}

static hr_status run_einsum(const hr_call *call) {
    if (!all_have_elements(call)) {
        memset(call->out[0]->data, 0, hr_tensor_bytes(call->out[0]));
        return HR_OK;
    }
    job j = {.carver = {call->scratch}, .computes = true};
    HR_TRY(hr_einsum_of(call->node, call->in, &j.einsum));
    return evaluate(&j, call);
}

const hr_op hr_einsum_ops[] = {
    {"Einsum", "equation:s!", 1, HR_VARIADIC, .flags = HR_OP_GEMM_LIKE, .infer = infer_einsum,
     .run = run_einsum, .roles = "w"},
    {0},
};
