/* Quantisers and dequantisers, with at most a binary operation, another with a constant, and an
 * activation between them. Floats exist only a block at a time, and not at all in the sum of two
 * tensors of bytes. */
#include "kernels/simd/integer/kernels.h"
#include "kernels/simd/tiling.h"

enum {
    BLOCK = 2048,
    SHORTEST_DIRECT_SUM = 256,
    LARGEST_RATIO =
        256 /* of the terms' scales to that of a direct sum, which bounds its rounding */
};

/* Port i is operand i. */
typedef struct params {
    hr_grid grids[3]; /* of those of the operands and the result that are bytes */
    hr_post_op binary, with_constant;
    bool activates;
    hr_activation activation;
} params;

typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    hr_tiling tiling;
    bool adds_directly;
} state;

static void claim_binary(hr_step *step, params *p) {
    hr_node *node = hr_step_follower(step);
    hr_post_op op;
    if (!node || !hr_post_op_of(node, hr_step_result(step), &op) || !op.operand ||
        op.operand->tensor.dtype != HR_F32)
        return;
    p->binary = op;
    hr_node *other = op.operand->producer;
    if (hr_dequantises_bytes(other) && hr_value_sole_user(op.operand) &&
        hr_step_may_join(step, other)) {
        hr_step_add_node(step, other);
        p->grids[1] = hr_grid_of(other);
        op.operand = other->inputs[0];
    }
    hr_step_add_input(step, op.operand);
    hr_step_add_node(step, node);
}

/* Such as the shift of a batch normalisation, after its scale. */
static void claim_constant(hr_step *step, params *p) {
    hr_node *node = hr_step_follower(step);
    hr_post_op op;
    if (!node || !hr_post_op_of(node, hr_step_result(step), &op) || !op.operand ||
        !op.operand->is_constant || op.operand->tensor.dtype != HR_F32)
        return;
    p->with_constant = op;
    hr_step_add_input(step, op.operand);
    hr_step_add_node(step, node);
}

static void claim_activation(hr_step *step, params *p) {
    hr_node *node = hr_step_follower(step);
    hr_post_op op;
    if (!node || !hr_post_op_of(node, hr_step_result(step), &op) || op.operand ||
        op.activation.kind == HR_ACT_ROUND)
        return;
    hr_step_add_node(step, node);
    p->activates = true;
    p->activation = op.activation;
}

static bool accepts(hr_step *step) {
    params *p = step->params;
    const hr_node *node = step->nodes[0];
    if (!hr_quantises_to_bytes(node) && !hr_dequantises_bytes(node))
        return hr_step_decline(step, "it takes 8 bits, f32 and one constant scale");
    hr_step_add_input(step, node->inputs[0]);
    if (hr_holds_bytes(node->outputs[0])) {
        p->grids[2] = hr_grid_of(node);
        return true;
    }
    p->grids[0] = hr_grid_of(node);
    claim_binary(step, p);
    if (p->binary.operand) claim_constant(step, p);
    claim_activation(step, p);
    if (!hr_claim_quantiser(step, &p->grids[2]) || !p->activates) return true;
    if (p->activation.kind == HR_ACT_RELU)
        p->activation = (hr_activation){HR_ACT_CLIP, 0, INFINITY};
    p->activates = p->activation.kind != HR_ACT_CLIP;
    if (!p->activates) hr_grid_clamp(&p->grids[2], p->activation.alpha, p->activation.beta);
    return true;
}

/* The result takes the first format of its rank that is not row-major. */
static void lay_out(hr_step *step) {
    const hr_value *result = step->outputs[0].value;
    const int rank = result->tensor.shape.rank;
    for (int i = step->input_count - 1; i >= 0; i--) {
        const hr_step_port *port = &step->inputs[i];
        if (port->value->tensor.shape.rank == rank && !hr_format_is_row_major(port->format))
            step->outputs[0].format = port->format.block ? hr_channels_last(result) : port->format;
    }
    for (int i = 0; i < step->input_count; i++) {
        const hr_step_port *port = &step->inputs[i];
        hr_want_operand_format(step, i, step->outputs[0].format);
        if (hr_dtype_size(port->value->tensor.dtype) == hr_dtype_size(result->tensor.dtype))
            step->in_place |= 1u << i;
    }
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    s->simd = hr_simd_routines();
    s->binding = binding;
    hr_tiling_init(&s->tiling, binding, BLOCK);
    s->adds_directly = p->binary.kind == HR_POST_ADD && !p->with_constant.operand &&
                       !p->activates && s->tiling.length >= SHORTEST_DIRECT_SUM &&
                       hr_walk_step(&s->tiling.walk, 1) && hr_walk_step(&s->tiling.walk, 2) &&
                       binding->in[1]->dtype != HR_F32 && binding->out[0]->dtype != HR_F32 &&
                       p->grids[0].scale + p->grids[1].scale < LARGEST_RATIO * p->grids[2].scale;
    return HR_OK;
}

/* An operand has no gaps, so its part of a block is one run. */
static hr_rows read_block(const state *s, int operand, int64_t offset, int64_t rows,
                          int64_t columns, float *room) {
    const hr_tensor *x = s->binding->in[operand];
    hr_rows block = {room, hr_tile_pitch(&s->tiling, 1 + operand),
                     hr_walk_step(&s->tiling.walk, 1 + operand) != 0};
    if (x->dtype == HR_F32)
        block.data = (float *)x->data + offset;
    else
        s->simd->integer->dequantise(room, (const uint8_t *)x->data + offset,
                                     (rows - 1) * block.pitch + (block.step ? columns : 1),
                                     &((const params *)s->binding->step->params)->grids[operand]);
    return block;
}

/* `at` are the offsets of the result and of the operands. */
static void compute_block(const state *s, const int64_t *at, int64_t rows, int64_t columns) {
    const params *p = s->binding->step->params;
    const hr_tensor *y = s->binding->out[0];
    _Alignas(64) float room[3][BLOCK];
    float *floats = y->dtype == HR_F32 ? (float *)y->data + at[0] : room[2];
    hr_rows result = read_block(s, 0, at[1], rows, columns, p->binary.operand ? room[0] : floats);
    for (int i = 1; i < s->binding->step->input_count; i++) {
        const hr_post_op *op = i == 1 ? &p->binary : &p->with_constant;
        hr_rows own = result, other = read_block(s, i, at[1 + i], rows, columns, room[1]);
        result = (hr_rows){floats, columns, 1};
        s->simd->combine(op->kind, result, op->is_reversed ? other : own,
                         op->is_reversed ? own : other, rows, columns);
    }
    result = (hr_rows){result.data, 0, 1};
    if (p->activates) s->simd->activate(p->activation, result, result, 1, rows * columns);
    if (y->dtype != HR_F32)
        s->simd->integer->quantise((uint8_t *)y->data + at[0], result.data, rows * columns,
                                   &p->grids[2]);
}

static void add_block(const state *s, const int64_t *at, int64_t rows, int64_t columns) {
    const hr_binding *b = s->binding;
    for (int64_t row = 0; row < rows; row++)
        s->simd->integer->add(
            (uint8_t *)b->out[0]->data + at[0] + row * columns,
            (const uint8_t *)b->in[0]->data + at[1] + row * hr_tile_pitch(&s->tiling, 1),
            (const uint8_t *)b->in[1]->data + at[2] + row * hr_tile_pitch(&s->tiling, 2), columns,
            ((const params *)b->step->params)->grids);
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    for (int64_t task = begin; task < end; task++) {
        hr_tile tile;
        hr_find_tile(&s->tiling, task, &tile);
        if (s->adds_directly)
            add_block(s, tile.at.offsets, tile.rows, tile.columns);
        else
            compute_block(s, tile.at.offsets, tile.rows, tile.columns);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    int64_t tasks = hr_tile_count(&s->tiling);
    hr_parallel_for(tasks, hr_shape_count(&binding->out[0]->shape) / tasks, run_tasks, s);
    return HR_OK;
}

const hr_kernel hr_integer_elementwise_kernel = {
    .name = "simd_integer_elementwise",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"QuantizeLinear", "DequantizeLinear", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
