/* MatMul and Gemm. A constant matrix on the right is packed once; any other on each run. */
#include "base/parallel.h"
#include "kernels/simd/batch.h"
#include "kernels/simd/product.h"
#include "kernels/simd/training/routines.h"
#include "tensor/copy.h"

enum { DEEPEST_OUTER_PRODUCT = 512 };

typedef struct params {
    hr_finish_plan finish;
    bool is_packed; /* otherwise the right operand is port 1 */
    bool is_transposed;
    bool is_one_product; /* of all rows of the left operand with one matrix */
    bool swaps;          /* the result lies transposed, and is made as B'A' */
} params;

typedef struct state {
    hr_finish finish;
    hr_blocking blocking;
    hr_product product;
    hr_stack left, right, result;
    int64_t batch;
    const float *weights;
    /* A transposed left operand is read as it lies where nothing is added to the sums. Otherwise
     * each block of it is turned round in the cache. */
    bool is_outer, turns_left;
    size_t packed_bytes, thread_bytes; /* of a block of the right operand; with one of the left */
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
    if (!hr_simd_takes_type(step)) return false;
    if (node->inputs[0]->tensor.shape.rank < 2 || node->inputs[1]->tensor.shape.rank < 2)
        return hr_step_decline(step, "an operand is a vector");
    if (hr_attr_int(node, "transA", 0) || hr_attr_float(node, "alpha", 1) != 1)
        return hr_step_decline(step, "it takes no transA or alpha");
    if (bias && (hr_attr_float(node, "beta", 1) != 1 || !is_vector_of(bias, result->dims[1])))
        return hr_step_decline(step, "C is not a bias per column");
    p->is_one_product = node->inputs[1]->tensor.shape.rank == 2;
    p->is_packed = node->inputs[1]->is_constant && p->is_one_product;
    p->is_transposed = hr_attr_int(node, "transB", 0);
    hr_step_add_input(step, node->inputs[0]);
    if (!p->is_packed) hr_step_add_input(step, node->inputs[1]);
    hr_finish_claim(step, bias, result->rank - 1, true, &p->finish);
    return true;
}

/* A stack of products that only a Transpose reads is written in the order of that, as when heads
 * are joined again. */
static bool lay_out_for_transpose(hr_step *step) {
    params *p = step->params;
    const hr_node *reader = hr_value_sole_user(hr_step_result(step));
    if (hr_node_is(reader, "Unbroadcast"))
        reader = hr_value_sole_user(reader->outputs[0]); /* most often a view */
    const int64_t *perm;
    int rank = hr_step_result(step)->tensor.shape.rank, order[HR_MAX_RANK];
    if (p->is_one_product || step->input_count > 2 || !hr_node_is(reader, "Transpose") ||
        hr_attr_ints(reader, "perm", &perm) != rank || perm[rank - 1] < rank - 2)
        return false;
    for (int i = 0; i < rank; i++) {
        if (perm[i] < 0) return false;
        order[i] = (int)perm[i];
    }
    step->outputs[0].format = hr_format_of_order(order, rank);
    p->swaps = order[rank - 1] == rank - 2;
    for (int i = 0; i < 2; i++) hr_want_unblocked(&step->inputs[i]);
    return true;
}

static void lay_out(hr_step *step) {
    if (lay_out_for_transpose(step)) return;
    const params *p = step->params;
    hr_step_port *left = &step->inputs[0];
    int last = left->value->tensor.shape.rank - 1;
    if (p->is_packed || (p->is_one_product && last > 1))
        left->format = HR_ROW_MAJOR_FORMAT;
    else if (hr_format_axis(left->format, last) == last - 1)
        hr_want_unblocked(left);
    else
        hr_want_contiguous_rows(left);
    if (!p->is_packed) hr_want_unblocked(&step->inputs[1]);
    hr_finish_lay_out(step, &p->finish, HR_ROW_MAJOR_FORMAT);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const state *s = packing->argument;
    const params *p = s->finish.binding->step->params;
    int64_t depth = s->product.depth, columns = s->blocking.columns;
    hr_pack_matrix(s->finish.simd, sources[0]->data, depth, p->is_transposed ? 1 : columns, columns,
                   p->is_transposed ? depth : 1, packed);
    return HR_OK;
}

static void transpose(hr_stack *stack) {
    *stack =
        (hr_stack){stack->map, stack->columns, stack->rows, stack->column_step, stack->row_step};
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    const hr_tensor *out = binding->out[0];
    HR_TRY(hr_finish_prepare(binding, binding->step->params, &s->finish));
    hr_stack_init(&s->left, out, binding->in[p->swaps]);
    hr_stack_init(&s->result, out, out);
    if (p->swaps) {
        transpose(&s->left);
        transpose(&s->result);
    }
    int64_t columns = s->result.columns, depth = s->left.columns,
            all_rows = hr_shape_count(&out->shape) / columns;
    s->batch = p->is_one_product ? 1 : all_rows / s->left.rows;
    s->blocking = hr_plan_blocks(s->finish.simd, all_rows / s->batch, columns, depth, s->batch);
    s->product = hr_plain_product(0, columns, depth, hr_panel_width(s->finish.simd));
    if (p->is_packed) {
        hr_packing packing = {.name = p->is_transposed ? "simd transposed matrix" : "simd matrix",
                              .sources = {binding->step->nodes[0]->inputs[1]},
                              .bytes = (size_t)hr_packed_size(s->finish.simd, depth, columns) *
                                       sizeof(float),
                              .takes_unaligned = true,
                              .fill = pack,
                              .argument = s};
        return hr_binding_pack(binding, &packing, (const void **)&s->weights);
    }
    hr_stack_init(&s->right, out, binding->in[!p->swaps]);
    if (p->swaps || p->is_transposed) transpose(&s->right);
    if (!p->is_one_product) s->product.c_pitch = s->result.row_step;
    s->turns_left = depth > 1 && s->left.column_step != 1;
    if (!s->turns_left && s->left.rows > 1) s->product.a_pitch = s->left.row_step;
    s->is_outer = s->turns_left && s->left.row_step == 1 && s->left.rows % 2 == 0 &&
                  depth <= DEEPEST_OUTER_PRODUCT && s->finish.first_op == 0 &&
                  s->finish.bias_port == HR_NO_PORT;
    s->turns_left &= !s->is_outer;
    s->blocking.splits_columns = true; /* so that neighbouring tasks reuse what was packed */
    s->packed_bytes = hr_align(
        (size_t)hr_packed_size(s->finish.simd, depth, s->blocking.block_columns) * sizeof(float));
    s->thread_bytes =
        s->packed_bytes +
        (s->turns_left ? hr_align((size_t)(s->blocking.block_rows * depth) * sizeof(float)) : 0);
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
    return HR_OK;
}

static void pack_block(const state *s, const float *matrix, hr_block block, float *packed) {
    hr_pack_matrix(s->finish.simd, matrix + block.column * s->right.column_step, s->product.depth,
                   s->right.row_step, block.columns, s->right.column_step, packed);
}

static void multiply_outer(const state *s, const hr_product *p) {
    int64_t panel = hr_panel_width(s->finish.simd);
    for (int64_t column = 0; column < p->columns; column += panel)
        s->finish.simd->training->multiply_outer(
            &(hr_outer_product){.rows = p->rows,
                                .columns = hr_min(panel, p->columns - column),
                                .depth = p->depth,
                                .a = p->a,
                                .b = p->b + column * p->depth,
                                .c = p->c + column,
                                .a_pitch = s->left.column_step,
                                .b_pitch = panel,
                                .c_pitch = p->c_pitch});
}

static const float *left_block(const state *s, int64_t index, hr_block block, int thread) {
    const hr_binding *binding = s->finish.binding;
    const params *p = binding->step->params;
    float *matrix = hr_stack_matrix(&s->left, binding->in[p->swaps], index);
    if (s->is_outer) return matrix + block.row;
    if (!s->turns_left) return matrix + block.row * s->product.a_pitch;
    hr_tensor from = {.data = matrix + block.row * s->left.row_step,
                      .dtype = HR_F32,
                      .shape = {2, {block.rows, s->left.columns}},
                      .strides = {s->left.row_step, s->left.column_step}};
    hr_tensor to = hr_tensor_describe(HR_F32, &from.shape,
                                      hr_thread_scratch(binding, s->thread_bytes, thread) +
                                          s->packed_bytes / sizeof(float));
    hr_tensor_copy(&to, &from);
    return to.data;
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->finish.binding;
    const params *p = binding->step->params;
    const float *packed_matrix = NULL;
    int64_t tasks = hr_task_count(&s->blocking), packed_column = 0;
    hr_product product = s->product;
    for (int64_t task = begin; task < end; task++) {
        hr_block block = hr_block_of(&s->blocking, task % tasks);
        int64_t index = task / tasks, row = index * s->blocking.rows + block.row;
        if (s->weights) {
            hr_aim_at_block(s->finish.simd, &s->blocking, block, s->weights, &product);
        } else {
            float *packed = hr_thread_scratch(binding, s->thread_bytes, thread);
            const float *matrix = hr_stack_matrix(&s->right, binding->in[!p->swaps], index);
            if (matrix != packed_matrix || block.column != packed_column)
                pack_block(s, matrix, block, packed);
            packed_matrix = matrix;
            packed_column = block.column;
            product.rows = block.rows;
            product.columns = block.columns;
            product.b = packed;
        }
        product.a = left_block(s, index, block, thread);
        product.c = hr_stack_matrix(&s->result, binding->out[0], index) +
                    block.row * product.c_pitch + block.column;
        product.store = hr_finish_store(&s->finish, row, block.column);
        if (s->is_outer)
            multiply_outer(s, &product);
        else
            hr_multiply(s->finish.simd, &product);
        hr_finish_block(&s->finish, (hr_rows){product.c, product.c_pitch, 1}, row, block.rows,
                        block.column, block.columns);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    (s->weights ? hr_parallel_balanced : hr_parallel_for)(s->batch * hr_task_count(&s->blocking),
                                                          s->blocking.task_cost, run_tasks, s);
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
