/* MatMulInteger. All rows of A are centred first; each thread centres a panel of B's columns. */
#include "base/parallel.h"
#include "ops/common/carve.h"
#include "ops/quant/centred.h"
#include "ops/rules.h"

enum { A, B, A_ZEROS, B_ZEROS };
enum { PANEL_COLUMNS = 32, BLOCK_ROWS = 128 };

/* Vectors count as matrices of one row (A) or column (B). */
typedef struct job {
    const hr_call *call;
    hr_shape shapes[2], zero_shapes[2];
    hr_shape batch;
    int64_t rows, depth, columns, length;
    int16_t *centred_rows, *panels;
} job;

static hr_shape batch_of(const hr_shape *matrices) {
    hr_shape batch = *matrices;
    batch.rank -= 2;
    return batch;
}

/* The index into `part` of element `index` of the shape that it broadcasts to. */
static int64_t broadcast_index(const hr_shape *part, const hr_shape *whole, int64_t index) {
    int64_t result = 0, stride = 1;
    for (int own = part->rank - 1, axis = whole->rank - 1; own >= 0; own--, axis--) {
        if (part->dims[own] > 1) result += index % part->dims[own] * stride;
        index /= whole->dims[axis];
        stride *= part->dims[own];
    }
    return result;
}

/* The shape of an operand's vectors: with size 1 on the axis that is multiplied. */
static hr_shape vectors_of(const job *j, int operand) {
    hr_shape shape = j->shapes[operand];
    shape.dims[shape.rank - 1 - operand] = 1;
    return shape;
}

static hr_status read_operand(job *j, int operand) {
    HR_TRY(hr_expect_rank(j->call, operand, 1, HR_MAX_RANK));
    hr_shape *shape = &j->shapes[operand], vectors;
    *shape = j->call->in[operand]->shape;
    if (shape->rank == 1)
        *shape =
            operand == A ? (hr_shape){2, {1, shape->dims[0]}} : (hr_shape){2, {shape->dims[0], 1}};
    const hr_tensor *zeros = hr_call_input(j->call, A_ZEROS + operand);
    if (!zeros) return HR_OK;
    j->zero_shapes[operand] = zeros->shape;
    vectors = vectors_of(j, operand);
    if (operand == A && zeros->shape.rank == 1) {
        j->zero_shapes[A] = (hr_shape){2, {zeros->shape.dims[0], 1}};
        vectors.rank--;
    }
    return hr_expect_broadcast(j->call, A_ZEROS + operand, &vectors);
}

static hr_status read_job(const hr_call *call, job *j) {
    *j = (job){call};
    HR_TRY(read_operand(j, A));
    HR_TRY(read_operand(j, B));
    const hr_shape *a = &j->shapes[A], *b = &j->shapes[B];
    j->rows = a->dims[a->rank - 2];
    j->depth = a->dims[a->rank - 1];
    j->columns = b->dims[b->rank - 1];
    if (!hr_dim_may_equal(j->depth, b->dims[b->rank - 2]))
        return hr_fail(HR_INVALID,
                       "the operands are %s and %s; expected as many columns in the first as rows "
                       "in the second",
                       hr_shape_show(a).text, hr_shape_show(b).text);
    hr_shape a_batch = batch_of(a), b_batch = batch_of(b);
    return hr_shape_broadcast(&a_batch, &b_batch, &j->batch);
}

static int64_t count_rows(const job *j) {
    return hr_shape_product(&j->shapes[A], 0, j->shapes[A].rank - 1);
}

static size_t lay_out(job *j) {
    hr_carver carver = {j->call->scratch};
    j->length = hr_centred_length(j->depth);
    j->centred_rows = hr_carve(&carver, count_rows(j), j->length, sizeof(int16_t));
    j->panels = hr_carve(&carver, hr_thread_count(), PANEL_COLUMNS * j->length, sizeof(int16_t));
    return carver.used;
}

static hr_status infer_matmul_integer(hr_call *call) {
    job j;
    HR_TRY(hr_expect_byte_operands(call));
    HR_TRY(read_job(call, &j));
    hr_shape y = j.batch;
    if (call->in[A]->shape.rank > 1) y.dims[y.rank++] = j.rows;
    if (call->in[B]->shape.rank > 1) y.dims[y.rank++] = j.columns;
    hr_set_output(call, 0, HR_I32, &y);
    if (hr_shape_is_known(&j.shapes[A])) call->scratch_bytes = lay_out(&j);
    return HR_OK;
}

/* Rows of A, or columns of B, counted through all of its matrices. */
static void centre_vectors(const job *j, int operand, int64_t begin, int64_t end, int16_t *to) {
    hr_shape vectors = vectors_of(j, operand);
    int64_t step = operand == A ? 1 : j->columns;
    for (int64_t v = begin; v < end; v++, to += j->length) {
        hr_centre(to, j->call->in[operand], v / step * step * j->depth + v % step, step, j->depth,
                  hr_call_input(j->call, A_ZEROS + operand),
                  broadcast_index(&j->zero_shapes[operand], &vectors, v));
        memset(to + j->depth, 0, (j->length - j->depth) * sizeof *to);
    }
}

static void centre_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    centre_vectors(j, A, begin, end, j->centred_rows + begin * j->length);
}

/* Tasks are ordered by panel, so that a thread seldom needs a new one. */
static void multiply_blocks(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    hr_shape a_batch = batch_of(&j->shapes[A]), b_batch = batch_of(&j->shapes[B]);
    int64_t blocks = hr_ceil_div(j->rows, BLOCK_ROWS), items = hr_shape_count(&j->batch), held = -1;
    int16_t *panel = j->panels + j->length * PANEL_COLUMNS * thread;
    for (int64_t task = begin; task < end; task++) {
        int64_t row = task % blocks * BLOCK_ROWS, item = task / blocks % items,
                column = task / blocks / items * PANEL_COLUMNS;
        int64_t width = hr_min(PANEL_COLUMNS, j->columns - column);
        int64_t first = broadcast_index(&b_batch, &j->batch, item) * j->columns + column;
        if (first != held) centre_vectors(j, B, first, first + width, panel);
        held = first;
        hr_centred_product(
            j->centred_rows +
                (broadcast_index(&a_batch, &j->batch, item) * j->rows + row) * j->length,
            hr_min(BLOCK_ROWS, j->rows - row), panel, width, j->length,
            (uint32_t *)j->call->out[0]->data + (item * j->rows + row) * j->columns + column,
            j->columns);
    }
}

static hr_status run_matmul_integer(const hr_call *call) {
    job j;
    HR_TRY(read_job(call, &j));
    if (j.depth == 0) {
        memset(call->out[0]->data, 0, hr_tensor_bytes(call->out[0]));
        return HR_OK;
    }
    lay_out(&j);
    hr_parallel_for(count_rows(&j), j.depth, centre_rows, &j);
    int64_t tasks = hr_shape_count(&j.batch) * hr_ceil_div(j.rows, BLOCK_ROWS) *
                    hr_ceil_div(j.columns, PANEL_COLUMNS);
    hr_parallel_for(tasks, (hr_min(j.rows, BLOCK_ROWS) / 4 + 1) * PANEL_COLUMNS * j.depth,
                    multiply_blocks, &j);
    return HR_OK;
}

static double count_operations(const hr_call *call) {
    const hr_shape *a = &call->in[A]->shape;
    return 2 * (double)hr_shape_count(&call->out[0]->shape) * (double)a->dims[a->rank - 1];
}

const hr_op hr_matmul_integer_ops[] = {
    {"MatMulInteger", "", 2, 4, .flags = HR_OP_KEEPS_ROWS | HR_OP_GEMM_LIKE,
     .infer = infer_matmul_integer, .run = run_matmul_integer, .flops = count_operations},
    {0},
};
