/* Any group of elementwise nodes in one pass over memory. The tensors are cut into blocks that fit
 * in L1, and the group is interpreted on each. */
#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/plain.h"
#include "kernels/simd/simd.h"
#include "kernels/simd/tiling.h"

enum {
    MOST_OPS = 16,
    MOST_INPUTS = HR_WALK_OPERANDS - 1,
    LOOK_AHEAD = 32, /* nodes that are searched for the next of the group */
    BLOCK = 1024,
    NOWHERE = -1
};

/* A source is an input port, or MOST_INPUTS plus the index of an earlier operation. */
typedef struct operation {
    hr_post_kind kind;
    hr_activation activation;
    int sources[2];
    int block; /* of the temporary ones, that takes its result */
} operation;

typedef struct params {
    operation ops[MOST_OPS];
    int op_count, block_count;
    int results[MOST_OPS]; /* by node: the source that its output is */
} params;

typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    hr_tiling tiling;
    /* A lone sum of contiguous terms reads them all at once, which keeps more of memory busy. */
    int term_count, term_ports[MOST_INPUTS];
    float term_scales[MOST_INPUTS];
} state;

static int find_source(const hr_step *step, const hr_value *value) {
    for (int i = 0; i < step->node_count; i++)
        if (step->nodes[i]->outputs[0] == value) return ((const params *)step->params)->results[i];
    for (int i = 0; i < step->input_count; i++)
        if (step->inputs[i].value == value) return i;
    return NOWHERE;
}

static int source_of(hr_step *step, hr_value *value) {
    int source = value ? find_source(step, value) : NOWHERE;
    return value && source == NOWHERE ? hr_step_add_input(step, value) : source;
}

static int add_operation(params *p, operation op) {
    p->ops[p->op_count] = op;
    return MOST_INPUTS + p->op_count++;
}

static bool has_room(const hr_step *step, const hr_node *node, int ops) {
    int ports = step->input_count;
    for (int i = 0; i < node->input_count; i++)
        ports += node->inputs[i] && find_source(step, node->inputs[i]) == NOWHERE;
    return ports <= MOST_INPUTS && ((const params *)step->params)->op_count + ops <= MOST_OPS;
}

static int translate_sum(hr_step *step, const hr_node *node) {
    const double *scales;
    bool is_scaled = hr_attr_floats(node, "scales", &scales) > 0;
    if (node->input_count < 2 || !has_room(step, node, node->input_count * (is_scaled ? 2 : 1)))
        return NOWHERE;
    int total = NOWHERE;
    for (int i = 0; i < node->input_count; i++) {
        int term = source_of(step, node->inputs[i]);
        if (is_scaled && scales[i] != 1)
            term = add_operation(step->params, (operation){HR_POST_ACTIVATION,
                                                           {HR_ACT_LINEAR, (float)scales[i], -0.0f},
                                                           {term, NOWHERE}});
        total = i ? add_operation(step->params, (operation){HR_POST_ADD, .sources = {total, term}})
                  : term;
    }
    return total;
}

/* Restates a node as operations, adding the ports that they need. Returns the source of its result,
 * or NOWHERE with nothing added. */
static int translate(hr_step *step, const hr_node *node) {
    if (!(node->op->flags & HR_OP_ELEMENTWISE) || node->outputs[0]->tensor.dtype != HR_F32)
        return NOWHERE;
    if (hr_node_is(node, "Sum")) return translate_sum(step, node);
    bool starts_with_constant =
        node->input_count == 2 && node->inputs[0]->is_constant && node->inputs[1];
    hr_value *first = node->inputs[starts_with_constant ? 1 : 0];
    hr_post_op op;
    if (!hr_post_op_of(node, first, &op) || !has_room(step, node, 1)) return NOWHERE;

    int left = source_of(step, op.is_reversed ? op.operand : first),
        right = source_of(step, op.is_reversed ? first : op.operand);
    return add_operation(step->params, (operation){op.kind, op.activation, {left, right}});
}

/* Whether the node reads a result of the group, and is no larger, so that nothing is repeated. */
static bool continues(const hr_step *step, const hr_node *node) {
    const hr_shape *ours = &step->nodes[0]->outputs[0]->tensor.shape,
                   *its = &node->outputs[0]->tensor.shape;
    bool reads_group = false;
    for (int i = 0; i < node->input_count; i++)
        reads_group |= node->inputs[i] && find_source(step, node->inputs[i]) >= MOST_INPUTS;
    for (int axis = 0; reads_group && axis < ours->rank; axis++)
        if (ours->dims[axis] == 1 && its->dims[axis] != 1) return false;
    return reads_group && hr_shape_may_equal(ours, its);
}

/* Whether only the last result is used outside the group, as a step requires. */
static bool is_closed(const hr_step *step) {
    for (int i = 0; i + 1 < step->node_count; i++)
        for (const hr_use *use = step->nodes[i]->outputs[0]->uses; use; use = use->next)
            if (!use->node || find_source(step, use->node->outputs[0]) < MOST_INPUTS) return false;
    return true;
}

/* A result takes the first temporary block whose content has been read for the last time. */
static void assign_blocks(params *p) {
    int busy_until[MOST_OPS] = {0}, count = p->op_count;
    for (int i = 0; i + 1 < count; i++) {
        int block = 0;
        while (busy_until[block] > i) block++;
        for (int later = i + 1; later < count; later++)
            if (p->ops[later].sources[0] == MOST_INPUTS + i ||
                p->ops[later].sources[1] == MOST_INPUTS + i)
                busy_until[block] = later;
        p->ops[i].block = block;
        p->block_count = (int)hr_max(p->block_count, block + 1);
    }
}

static bool accepts(hr_step *step) {
    params *p = step->params;
    hr_node *node = step->nodes[0];
    if ((p->results[0] = translate(step, node)) == NOWHERE) return false;
    if (step->preferred_layout != HR_CHANNELS_LAST)
        return hr_step_decline(step, "a blocked layout is preferred");
    int closed_nodes = 1, closed_inputs = step->input_count, closed_ops = p->op_count;
    for (int skipped = 0; (node = node->next) && skipped < LOOK_AHEAD && p->op_count < MOST_OPS;
         skipped++) {
        if (!hr_step_may_join(step, node) || !continues(step, node)) continue;
        if ((p->results[step->node_count] = translate(step, node)) == NOWHERE) continue;
        hr_step_add_node(step, node);
        skipped = 0;
        if (!is_closed(step)) continue;
        closed_nodes = step->node_count;
        closed_inputs = step->input_count;
        closed_ops = p->op_count;
    }
    step->node_count = closed_nodes;
    step->input_count = closed_inputs;
    p->op_count = closed_ops;
    assign_blocks(p);
    return true;
}

/* With its axes in the result's order, every operand steps by 0 or 1 along a row. */
static void lay_out(hr_step *step) {
    hr_lay_out_elementwise(step);
    for (int i = 0; i < step->input_count; i++) {
        step->inputs[i].takes_gaps = true;
        hr_want_operand_format(step, i, step->outputs[0].format);
    }
    step->in_place = UINT32_MAX;
    step->outputs[0].leaves_gaps = true;
}

static size_t thread_bytes(const hr_binding *binding) {
    return (size_t)((const params *)binding->step->params)->block_count * BLOCK * sizeof(float);
}

static void find_terms(state *s, const hr_step *step) {
    const hr_node *sum = step->nodes[0];
    if (step->node_count > 1 || !hr_node_is(sum, "Sum") || sum->input_count > MOST_INPUTS ||
        s->tiling.walk.rank > 1)
        return;
    const double *scales;
    int scale_count = hr_attr_floats(sum, "scales", &scales);
    for (int i = 0; i < sum->input_count; i++) {
        s->term_ports[i] = find_source(step, sum->inputs[i]);
        s->term_scales[i] = scale_count ? (float)scales[i] : 1;
        if (hr_walk_step(&s->tiling.walk, 1 + s->term_ports[i]) != 1) return;
    }
    s->term_count = sum->input_count;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    s->simd = hr_simd_routines();
    s->binding = binding;
    /* A lone operation has no temporary blocks to keep in L1. */
    bool is_lone = ((const params *)binding->step->params)->op_count == 1;
    hr_tiling_init(&s->tiling, binding, is_lone ? 8 * BLOCK : BLOCK);
    find_terms(s, binding->step);
    binding->scratch_bytes = thread_bytes(binding) * (size_t)hr_thread_count();
    return HR_OK;
}

static void run_block(const state *s, hr_rows *sources, hr_rows result, float *blocks, int64_t rows,
                      int64_t columns) {
    static float one = 1;
    const params *p = s->binding->step->params;
    for (int i = 0; i < p->op_count; i++) {
        const operation *op = &p->ops[i];
        hr_rows y = i + 1 == p->op_count
                        ? result
                        : (hr_rows){blocks + (int64_t)op->block * BLOCK, columns, 1};
        hr_rows x = sources[op->sources[0]];
        if (op->kind != HR_POST_ACTIVATION) {
            s->simd->combine(op->kind, y, x, sources[op->sources[1]], rows, columns);
        } else {
            /* An operand that repeats one element is first spread along the row. */
            if (!x.step) s->simd->combine(HR_POST_MUL, y, x, (hr_rows){&one}, rows, columns);
            s->simd->activate(op->activation, y, x.step ? x : y, rows, columns);
        }
        sources[MOST_INPUTS + i] = y;
    }
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->binding;
    const hr_tiling *tiling = &s->tiling;
    float *blocks = hr_thread_scratch(binding, thread_bytes(binding), thread);
    for (int64_t task = begin; task < end; task++) {
        hr_tile tile;
        hr_find_tile(tiling, task, &tile);
        hr_rows operands[1 + MOST_INPUTS + MOST_OPS];
        for (int k = 0; k == 0 || k < tiling->walk.operand_count; k++) {
            float *data = (k ? binding->in[k - 1] : binding->out[0])->data;
            operands[k] = (hr_rows){data + tile.at.offsets[k], hr_tile_pitch(tiling, k),
                                    hr_walk_step(&tiling->walk, k)};
        }
        run_block(s, operands + 1, operands[0], blocks, tile.rows, tile.columns);
    }
}

static void add_terms(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const float *terms[MOST_INPUTS];
    for (int i = 0; i < s->term_count; i++)
        terms[i] = (const float *)s->binding->in[s->term_ports[i]]->data + begin;
    s->simd->blend((float *)s->binding->out[0]->data + begin, terms, s->term_scales, s->term_count,
                   end - begin);
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    if (s->term_count) {
        hr_parallel_for(s->tiling.length, s->term_count - 1, add_terms, s);
        return HR_OK;
    }
    hr_parallel_for(hr_tile_count(&s->tiling),
                    s->tiling.rows * s->tiling.columns * binding->step->node_count, run_tasks, s);
    return HR_OK;
}

const hr_kernel hr_simd_chain_kernel = {
    .name = "simd_elementwise",
    .provider = HR_PROVIDER_SIMD,
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
