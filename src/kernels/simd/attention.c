/* MatMul, any scaling and masking, Softmax and MatMul in one step. The scores exist a block of
 * queries at a time, so memory is linear in the length, and heads are read where they lie. */
#include "base/parallel.h"
#include "kernels/simd/batch.h"
#include "kernels/simd/product.h"

enum { QUERIES, KEYS };
enum { BLOCK_ROWS = 48 };

typedef struct params {
    hr_finish_plan scores;
    int values_port;
    bool zeroes_nan; /* as PyTorch does, for a query whose keys are all masked */
} params;

typedef struct state {
    hr_finish finish;
    hr_stack queries, keys, values, result;
    int64_t heads, block_rows, blocks;
    int64_t keys_size, values_size; /* packed */
    size_t thread_bytes;
} state;

/* Adds Where(IsNaN(p), 0, p) if that is all that reads the step's result p. */
static bool claim_nan_guard(hr_step *step) {
    const hr_value *weights = hr_step_result(step);
    const hr_use *first = weights->uses, *second = first ? first->next : NULL;
    if (!second || second->next) return false;
    hr_node *test = hr_node_is(first->node, "IsNaN") ? first->node : second->node,
            *where = test == first->node ? second->node : first->node;
    double replacement;
    if (!hr_node_is(test, "IsNaN") || !hr_node_is(where, "Where") ||
        hr_value_sole_user(test->outputs[0]) != where)
        return false;
    if (!hr_value_scalar(where->inputs[1], &replacement) || replacement != 0 ||
        where->inputs[2] != weights)
        return false;
    if (!hr_step_may_join(step, test) || !hr_step_may_join(step, where)) return false;
    hr_step_add_node(step, test);
    hr_step_add_node(step, where);
    return true;
}

static bool accepts(hr_step *step) {
    params *p = step->params;
    hr_node *node = step->nodes[0];
    int rank = node->outputs[0]->tensor.shape.rank;
    if (node->inputs[0]->tensor.dtype != HR_F32 || node->inputs[1]->is_constant || rank < 2)
        return false;
    if (node->inputs[0]->tensor.shape.rank != rank || node->inputs[1]->tensor.shape.rank != rank)
        return false;
    hr_step_add_input(step, node->inputs[0]);
    hr_step_add_input(step, node->inputs[1]);
    hr_finish_claim(step, NULL, rank - 1, false, &p->scores);
    hr_node *softmax = hr_step_follower(step);
    if (!hr_node_is(softmax, "Softmax") || (hr_attr_int(softmax, "axis", -1) + 1) % rank != 0)
        return false;
    hr_step_add_node(step, softmax);
    p->zeroes_nan = claim_nan_guard(step);
    hr_node *mix = hr_step_follower(step);
    if (!hr_node_is(mix, "MatMul") || mix->inputs[0] != hr_step_result(step) ||
        mix->inputs[1]->tensor.shape.rank != rank)
        return hr_step_decline(step, "the softmax does not go into one product alone");
    p->values_port = hr_step_add_input(step, mix->inputs[1]);
    hr_step_add_node(step, mix);
    return true;
}

/* The result takes the format of the queries, which undoes the split into heads for free. */
static void lay_out(hr_step *step) {
    const params *p = step->params;
    hr_want_contiguous_rows(&step->inputs[QUERIES]);
    hr_want_unblocked(&step->inputs[KEYS]);
    hr_want_unblocked(&step->inputs[p->values_port]);
    hr_finish_lay_out(step, &p->scores, HR_ROW_MAJOR_FORMAT);
    step->outputs[0].format = step->inputs[QUERIES].format;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    const hr_tensor *scores = binding->calls[0].out[0], *out = binding->out[0];
    int rank = out->shape.rank;
    s->heads = hr_shape_product(&out->shape, 0, rank - 2);
    if (s->heads != hr_shape_product(&scores->shape, 0, rank - 2))
        return hr_fail(HR_UNSUPPORTED, "the mask or the values broadcast the scores");
    HR_TRY(hr_finish_prepare(binding, &p->scores, &s->finish));
    hr_stack_init(&s->queries, out, binding->in[QUERIES]);
    hr_stack_init(&s->keys, out, binding->in[KEYS]);
    hr_stack_init(&s->values, out, binding->in[p->values_port]);
    hr_stack_init(&s->result, out, out);
    s->block_rows = hr_round_up(hr_even_part(s->queries.rows, BLOCK_ROWS), HR_TILE_ROWS);
    s->blocks = hr_ceil_div(s->queries.rows, s->block_rows);
    s->keys_size = hr_packed_size(s->finish.simd, s->keys.rows, s->keys.columns);
    s->values_size = hr_packed_size(s->finish.simd, s->values.rows, s->values.columns);
    s->thread_bytes = hr_align(
        (size_t)(s->keys_size + s->values_size + s->block_rows * s->keys.columns) * sizeof(float));
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
    return HR_OK;
}

static void pack_head(const state *s, const hr_stack *stack, int port, int64_t head,
                      float *packed) {
    hr_pack_matrix(s->finish.simd, hr_stack_matrix(stack, s->finish.binding->in[port], head),
                   stack->rows, stack->row_step, stack->columns, stack->column_step, packed);
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->finish.binding;
    const params *p = binding->step->params;
    const hr_simd *simd = s->finish.simd;
    const int64_t length = s->keys.columns;
    float *keys = hr_thread_scratch(binding, s->thread_bytes, thread),
          *values = keys + s->keys_size, *scores = values + s->values_size;
    for (int64_t task = begin; task < end; task++) {
        int64_t head = task / s->blocks, first = task % s->blocks * s->block_rows,
                rows = hr_min(s->block_rows, s->queries.rows - first);
        if (task == begin || first == 0) {
            pack_head(s, &s->keys, KEYS, head, keys);
            pack_head(s, &s->values, p->values_port, head, values);
        }
        hr_product product = hr_plain_product(rows, length, s->keys.rows, hr_panel_width(simd));
        product.a_pitch = s->queries.row_step;
        product.a =
            hr_stack_matrix(&s->queries, binding->in[QUERIES], head) + first * product.a_pitch;
        product.b = keys;
        product.c = scores;
        product.store = hr_finish_store(&s->finish, 0, 0);
        hr_multiply(simd, &product);
        hr_finish_block(&s->finish, (hr_rows){scores, length, 1}, head * s->queries.rows + first,
                        rows, 0, length);
        simd->softmax(scores, scores, rows, length);
        for (int64_t r = 0; p->zeroes_nan && r < rows; r++) /* one NaN makes its whole row NaN */
            if (__builtin_isnan(scores[r * length]))
                memset(scores + r * length, 0, (size_t)length * sizeof(float));

        product = hr_plain_product(rows, s->values.columns, length, hr_panel_width(simd));
        product.a = scores;
        product.b = values;
        product.c_pitch = s->result.row_step;
        product.c = hr_stack_matrix(&s->result, binding->out[0], head) + first * product.c_pitch;
        hr_multiply(simd, &product);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(s->heads * s->blocks,
                    hr_cost_of_products(s->block_rows * (s->keys_size + s->values_size)), run_tasks,
                    s);
    return HR_OK;
}

const hr_kernel hr_simd_attention_kernel = {
    .name = "simd_attention",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"MatMul", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
