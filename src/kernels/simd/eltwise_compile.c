/* From nodes to an elementwise program. */
#include "kernels/simd/eltwise.h"
#include "kernels/simd/integer/kernels.h"

enum { LOOK_AHEAD = 32 }; /* nodes that are searched for the next of the group */

typedef struct compiler {
    hr_step *step;
    hr_eltwise *program;
    int first_node;             /* of the group; an epilogue's kernel node counts as that */
    int results[HR_STEP_NODES]; /* by node of the step: the source that its output is */
    bool has_failed;
} compiler;

/* Enough to undo what was added since. */
typedef struct mark {
    int nodes, ports, operands, length;
} mark;

static mark mark_of(const compiler *c) {
    return (mark){c->step->node_count, c->step->input_count, c->program->operand_count,
                  c->program->length};
}

static void go_back(compiler *c, mark to) {
    c->step->node_count = to.nodes;
    c->step->input_count = to.ports;
    c->program->operand_count = to.operands;
    c->program->length = to.length;
    c->has_failed = false;
}

static int find_result(const compiler *c, const hr_value *value) {
    for (int i = c->first_node; i < c->step->node_count; i++)
        if (c->step->nodes[i]->outputs[0] == value) return c->results[i];
    return HR_NO_SOURCE;
}

static int emit(compiler *c, hr_instruction instruction, int first, int second, int third) {
    hr_eltwise *p = c->program;
    if ((c->has_failed |= p->length == HR_ELTWISE_LENGTH)) return HR_NO_SOURCE;
    memcpy(instruction.sources, (int[]){first, second, third}, sizeof instruction.sources);
    p->code[p->length] = instruction;
    return HR_FIRST_RESULT + p->length++;
}

static int emit_unary(compiler *c, hr_instruction instruction, int x) {
    return emit(c, instruction, x, HR_NO_SOURCE, HR_NO_SOURCE);
}

static int emit_binary(compiler *c, hr_post_kind kind, int a, int b) {
    return emit(c, (hr_instruction){HR_COMBINE, .kind = kind}, a, b, HR_NO_SOURCE);
}

static int operand_of(compiler *c, hr_value *value) {
    hr_eltwise *p = c->program;
    for (int i = p->has_bias; i < p->operand_count; i++)
        if (c->step->inputs[p->ports[i]].value == value) return i;
    if ((c->has_failed |= p->operand_count == HR_ELTWISE_OPERANDS)) return HR_NO_SOURCE;
    p->ports[p->operand_count] = hr_step_add_input(c->step, value);
    return p->operand_count++;
}

static int dequantize(compiler *c, hr_value *bytes, hr_quantization quantization) {
    return emit_unary(c, (hr_instruction){HR_DEQUANTIZE, .quantization = quantization},
                      operand_of(c, bytes));
}

static void add_node(compiler *c, hr_node *node, int result) {
    if ((c->has_failed |= !hr_step_may_join(c->step, node))) return;
    c->results[c->step->node_count] = result;
    hr_step_add_node(c->step, node);
}

/* An operand's own dequantizer joins the group. */
static int source_of(compiler *c, hr_value *value) {
    int source = find_result(c, value);
    if (source != HR_NO_SOURCE) return source;
    hr_node *producer = value->producer;
    if (!hr_dequantizes_bytes(producer) || !hr_value_sole_user(value) ||
        !hr_step_may_join(c->step, producer))
        return operand_of(c, value);
    source = dequantize(c, producer->inputs[0], hr_quantization_of(producer));
    add_node(c, producer, source);
    return source;
}

static int translate_sum(compiler *c, const hr_node *node) {
    const double *scales;
    const bool is_scaled = hr_attr_floats(node, "scales", &scales) > 0;
    int total = HR_NO_SOURCE;
    for (int i = 0; i < node->input_count && !c->has_failed; i++) {
        int term = source_of(c, node->inputs[i]);
        if (is_scaled && scales[i] != 1)
            term =
                emit_unary(c,
                           (hr_instruction){HR_ACTIVATE,
                                            .activation = {HR_ACT_LINEAR, (float)scales[i], -0.0f}},
                           term);
        total = i ? emit_binary(c, HR_POST_ADD, total, term) : term;
    }
    return total;
}

static int translate_where(compiler *c, const hr_node *node) {
    const int condition = dequantize(c, node->inputs[0], (hr_quantization){.scale = 1}),
              yes = source_of(c, node->inputs[1]), no = source_of(c, node->inputs[2]);
    return emit(c, (hr_instruction){HR_SELECT}, condition, yes, no);
}

/* Returns the source of the node's result. */
static int translate(compiler *c, const hr_node *node) {
    if ((c->program->abilities & HR_MAY_QUANTIZE) && hr_quantizes_to_bytes(node))
        return emit_unary(c,
                          (hr_instruction){HR_QUANTIZE, .quantization = hr_quantization_of(node)},
                          source_of(c, node->inputs[0]));
    if (hr_dequantizes_bytes(node)) return dequantize(c, node->inputs[0], hr_quantization_of(node));
    if (!(node->op->flags & HR_OP_ELEMENTWISE) || node->outputs[0]->tensor.dtype != HR_F32)
        return HR_NO_SOURCE;
    if (hr_node_is(node, "Sum") && node->input_count > 1) return translate_sum(c, node);
    if (hr_node_is(node, "Where")) return translate_where(c, node);
    const bool starts_with_constant =
        node->input_count == 2 && node->inputs[0]->is_constant && node->inputs[1];
    hr_value *first = node->inputs[starts_with_constant];
    hr_post_op op;
    if (!hr_post_op_of(node, first, &op)) return HR_NO_SOURCE;
    /* Check mode follows the ties of Round, but no other jump after an inexact value. */
    if (!op.operand && (node->op->flags & HR_OP_DISCONTINUOUS) &&
        op.activation.kind != HR_ACT_ROUND && node != c->step->nodes[0])
        return HR_NO_SOURCE;
    const int x = source_of(c, first);
    if (!op.operand)
        return emit_unary(c, (hr_instruction){HR_ACTIVATE, .activation = op.activation}, x);
    const int other = source_of(c, op.operand);
    return emit_binary(c, op.kind, op.is_reversed ? other : x, op.is_reversed ? x : other);
}

static bool rounds(const hr_eltwise *p) {
    for (const hr_instruction *i = p->code; i < p->code + p->length; i++)
        if (i->opcode == HR_QUANTIZE ||
            (i->opcode == HR_ACTIVATE && i->activation.kind == HR_ACT_ROUND))
            return true;
    return false;
}

/* Whether the node reads a result of the group, and is no larger, so that nothing is repeated. */
static bool continues(const compiler *c, const hr_node *node) {
    const hr_shape *ours = &c->step->nodes[c->first_node]->outputs[0]->tensor.shape,
                   *its = &node->outputs[0]->tensor.shape;
    bool reads_group = false;
    for (int i = 0; i < node->input_count; i++)
        reads_group |= node->inputs[i] && find_result(c, node->inputs[i]) != HR_NO_SOURCE;
    if (!reads_group || !hr_shape_may_equal(ours, its)) return false;
    for (int axis = 0; axis < ours->rank; axis++)
        if (ours->dims[axis] == 1 && its->dims[axis] != 1) return false;
    return !hr_holds_bytes(node->outputs[0]) || !rounds(c->program);
}

static bool try_to_add(compiler *c, hr_node *node) {
    const mark before = mark_of(c);
    if (!hr_step_may_join(c->step, node) || !continues(c, node)) return false;
    const int result = translate(c, node);
    if (result != HR_NO_SOURCE) add_node(c, node, result);
    if (result != HR_NO_SOURCE && !c->has_failed) return true;
    go_back(c, before);
    return false;
}

/* Whether only the last result is used outside the group, as a step requires. */
static bool is_closed(const compiler *c) {
    for (int i = c->first_node; i + 1 < c->step->node_count; i++)
        for (const hr_use *use = c->step->nodes[i]->outputs[0]->uses; use; use = use->next)
            if (!use->node || find_result(c, use->node->outputs[0]) < HR_FIRST_RESULT) return false;
    return true;
}

/* Adds nodes in the graph's order, and keeps as many as leave the group closed. */
static void grow(compiler *c) {
    mark closed = mark_of(c);
    for (;;) {
        const hr_value *last = hr_step_result(c->step);
        hr_node *node = closed.nodes == c->step->node_count ? hr_value_sole_user(last) : NULL;
        int tries = node ? 1 : LOOK_AHEAD;
        if (!node) node = last->producer->next;
        while (node && !try_to_add(c, node)) node = --tries ? node->next : NULL;
        if (node && is_closed(c)) closed = mark_of(c);
        if (!node || hr_holds_bytes(node->outputs[0])) break;
    }
    go_back(c, closed);
}

int hr_eltwise_readers(const hr_eltwise *p, int source) {
    int count = 0;
    for (int i = 0; i < 3 * p->length; i++) count += p->code[i / 3].sources[i % 3] == source;
    return count;
}

/* A clamp before the quantizer narrows its bounds instead. */
static void fold_clamp(hr_eltwise *p) {
    if (p->length < 2) return;
    hr_instruction *clamp = &p->code[p->length - 2], last = clamp[1];
    if (last.opcode != HR_QUANTIZE || clamp->opcode != HR_ACTIVATE ||
        last.sources[0] != HR_FIRST_RESULT + p->length - 2)
        return;
    const hr_epilogue_head bounds = hr_clamp_of(clamp->activation);
    if (!bounds.clamps) return;
    hr_quantization_clamp(&last.quantization, bounds.low, bounds.high);
    last.sources[0] = clamp->sources[0];
    *clamp = last;
    p->length--;
}

/* A result takes the first temporary block whose content has been read for the last time. That of a
 * dequantizer may be smaller than the others, so it is not overwritten while it is read. */
static void assign_blocks(hr_eltwise *p) {
    int free_from[HR_ELTWISE_LENGTH] = {0};
    for (int i = 0; i + 1 < p->length; i++) {
        int block = 0;
        while (free_from[block] > i) block++;
        for (int later = 3 * (i + 1); later < 3 * p->length; later++)
            if (p->code[later / 3].sources[later % 3] == HR_FIRST_RESULT + i)
                free_from[block] = later / 3 + (p->code[i].opcode == HR_DEQUANTIZE);
        p->code[i].block = block;
        p->block_count = (int)hr_max(p->block_count, block + 1);
    }
}

static void complete(compiler *c) {
    grow(c);
    fold_clamp(c->program);
    assign_blocks(c->program);
    c->program->node_count = c->step->node_count - c->first_node;
    c->program->rounds = rounds(c->program);
}

bool hr_claim_eltwise(hr_step *step, unsigned abilities, hr_eltwise *out_program) {
    *out_program = (hr_eltwise){.abilities = abilities};
    compiler c = {step, out_program, .results = {HR_NO_SOURCE}};
    /* With no leave to join, no dequantizer comes in after the node that reads it. */
    const bool *may_join = step->may_join;
    step->may_join = NULL;
    c.results[0] = translate(&c, step->nodes[0]);
    step->may_join = may_join;
    if (c.results[0] == HR_NO_SOURCE || c.has_failed) return false;
    if (hr_holds_bytes(hr_step_result(step))) step->may_join = NULL;
    complete(&c);
    return true;
}

void hr_claim_epilogue(hr_step *step, hr_value *bias, int channel_axis, unsigned abilities,
                       hr_eltwise *out_program) {
    const int node = step->node_count - 1;
    *out_program = (hr_eltwise){.node = node, .channel_axis = channel_axis, .abilities = abilities};
    compiler c = {step, out_program, node};
    c.results[node] = bias ? emit_binary(&c, HR_POST_ADD, HR_SUMS, operand_of(&c, bias)) : HR_SUMS;
    out_program->has_bias = bias != NULL;
    complete(&c);
}
