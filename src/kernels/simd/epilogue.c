#include "kernels/simd/epilogue.h"

/* The source that the first `length` instructions leave in the sums' place. */
static int sums_after(int length) {
    return length ? HR_FIRST_RESULT + length - 1 : HR_SUMS;
}

/* Instruction `index`, if it alone reads what those before it left. */
static const hr_instruction *next_in_line(const hr_eltwise *p, int index, hr_opcode opcode) {
    if (index == p->length || !(p->abilities & HR_HEAD_CLAMPS)) return NULL;
    const hr_instruction *next = &p->code[index];
    const bool reads_sums =
        next->sources[0] == sums_after(index) || next->sources[1] == sums_after(index);
    return next->opcode == opcode && reads_sums && hr_eltwise_readers(p, sums_after(index)) == 1
               ? next
               : NULL;
}

/* The port of an operand with this span that instruction `index` adds to the sums. */
static int added_port(const hr_step *step, const hr_eltwise *p, int index, hr_span span) {
    const hr_instruction *add = next_in_line(p, index, HR_COMBINE);
    if (!add || add->kind != HR_POST_ADD) return HR_NO_PORT;
    const int operand = add->sources[add->sources[0] == sums_after(index)];
    if (operand >= HR_SUMS || hr_eltwise_readers(p, operand) > 1) return HR_NO_PORT;
    const hr_span own =
        index == 0 && p->has_bias
            ? HR_SPAN_CHANNEL
            : hr_span_of(&step->inputs[p->ports[operand]].value->tensor.shape,
                         &step->nodes[p->node]->outputs[0]->tensor.shape, p->channel_axis);
    return own == span ? p->ports[operand] : HR_NO_PORT;
}

static int residual_port(const hr_step *step, const hr_eltwise *p) {
    const bool adds_bias = added_port(step, p, 0, HR_SPAN_CHANNEL) != HR_NO_PORT;
    return p->abilities & HR_HEAD_RESIDUAL ? added_port(step, p, adds_bias, HR_SPAN_FULL)
                                           : HR_NO_PORT;
}

void hr_lay_out_eltwise(hr_step *step, const hr_eltwise *program, hr_format format) {
    if (program->has_bias) step->inputs[program->ports[0]].format = HR_ROW_MAJOR_FORMAT;
    for (int i = program->has_bias; i < program->operand_count; i++)
        hr_want_operand_format(step, program->ports[i], format);
}

void hr_lay_out_epilogue(hr_step *step, const hr_eltwise *program, hr_format format) {
    const int residual = residual_port(step, program);
    hr_lay_out_eltwise(step, program, format);
    if (residual != HR_NO_PORT && residual < 32) step->in_place = 1u << residual;
}

void hr_lay_out_channels_last(hr_step *step) {
    step->inputs[0].format = step->outputs[0].format = hr_channels_last(step->outputs[0].value);
    hr_lay_out_epilogue(step, step->params, step->outputs[0].format);
}

hr_status hr_bind_epilogue(const hr_binding *binding, const hr_eltwise *p, hr_bound_eltwise *e) {
    const hr_step *step = binding->step;
    const int end = p->node + p->node_count;
    const hr_shape *result = &binding->calls[p->node].out[0]->shape;
    HR_TRY(hr_epilogue_check_shapes(result, &binding->calls[end - 1].out[0]->shape));
    hr_bind_eltwise(binding, p, result, p->channel_axis, e);
    if (step->outputs[0].leaves_gaps && end == step->node_count)
        e->pitch = binding->out[0]->strides[result->rank - 1];

    e->bias_port = added_port(step, p, 0, HR_SPAN_CHANNEL);
    const int residual = residual_port(step, p);
    if (residual != HR_NO_PORT && hr_shape_equal(&binding->in[residual]->shape, result))
        e->residual_port = residual;
    e->first = (e->bias_port != HR_NO_PORT) + (e->residual_port != HR_NO_PORT);
    const hr_instruction *clamp = next_in_line(p, e->first, HR_ACTIVATE);
    if (clamp) e->clamp = hr_clamp_of(clamp->activation);
    e->first += e->clamp.clamps;
    return HR_OK;
}

hr_epilogue_head hr_epilogue_head_at(const hr_bound_eltwise *e, int64_t row, int64_t column) {
    hr_epilogue_head head = e->clamp;
    if (e->bias_port != HR_NO_PORT) head.bias = e->binding->in[e->bias_port]->data;
    if (e->residual_port != HR_NO_PORT) head.residual = e->binding->in[e->residual_port]->data;
    head.residual_pitch = e->columns;
    return hr_move_head(head, row, column);
}
