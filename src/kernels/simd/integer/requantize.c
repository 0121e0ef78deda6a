#include "kernels/simd/integer/requantize.h"

enum { X, W, X_ZERO, W_ZEROS };

static bool has_one_element(const hr_value *value) {
    return hr_shape_count(&value->tensor.shape) == 1;
}

/* Whether the follower adds or multiplies one number per channel, or one for all. */
static bool is_affine(const hr_step *step, int channel_axis, hr_post_op *out_op) {
    const hr_node *node = hr_step_follower(step);
    const hr_value *result = hr_step_result(step);
    if (!hr_node_is(node, "Add") && !hr_node_is(node, "Mul")) return false;
    *out_op = (hr_post_op){hr_node_is(node, "Add") ? HR_POST_ADD : HR_POST_MUL,
                           .operand = node->inputs[node->inputs[0] == result]};
    const hr_shape *shape = &out_op->operand->tensor.shape;
    return shape->rank <= result->tensor.shape.rank &&
           (has_one_element(out_op->operand) ||
            hr_span_of(shape, &result->tensor.shape, channel_axis) == HR_SPAN_CHANNEL);
}

static int claim_operand(hr_step *step, const hr_post_op *op) {
    hr_step_add_node(step, hr_step_follower(step));
    return hr_step_add_input(step, op->operand);
}

static void claim_floats(hr_step *step, int channel_axis, unsigned head_abilities,
                         hr_requantization *plan) {
    hr_node *cast = hr_step_follower(step);
    plan->is_cast = hr_node_is(cast, "Cast") && cast->outputs[0]->tensor.dtype == HR_F32;
    if (!plan->is_cast) return;
    hr_step_add_node(step, cast);
    hr_post_op op;
    while (plan->affine_count < HR_MOST_AFFINE_OPS && is_affine(step, channel_axis, &op)) {
        op.port = claim_operand(step, &op);
        plan->affine[plan->affine_count++] = op;
    }
    hr_claim_epilogue(step, NULL, channel_axis, head_abilities | HR_MAY_QUANTIZE, &plan->epilogue);
}

bool hr_claim_requantization(hr_step *step, unsigned head_abilities) {
    hr_requantization *plan = step->params;
    const hr_node *node = step->nodes[0];
    hr_value *zero = hr_node_input(node, X_ZERO), *zeros = hr_node_input(node, W_ZEROS);
    if (!node->inputs[W]->is_constant || (zeros && !zeros->is_constant))
        return hr_step_decline(step, "the weights are not constant");
    if (zero && !has_one_element(zero))
        return hr_step_decline(step, "the activations have several zero points");
    int channel_axis =
        hr_node_is(node, "ConvInteger") ? 1 : node->outputs[0]->tensor.shape.rank - 1;
    hr_step_add_input(step, node->inputs[X]);
    plan->zero_port = zero ? hr_step_add_input(step, zero) : HR_NO_PORT;
    hr_post_op op;
    plan->bias_port = is_affine(step, channel_axis, &op) && op.kind == HR_POST_ADD
                          ? claim_operand(step, &op)
                          : HR_NO_PORT;
    plan->epilogue.channel_axis = channel_axis;
    claim_floats(step, channel_axis, head_abilities, plan);
    return true;
}

void hr_lay_out_requantization(hr_step *step, hr_format format) {
    const hr_requantization *plan = step->params;
    step->outputs[0].format = format;
    for (int i = 1; i < step->input_count; i++)
        if (step->inputs[i].format.block) step->inputs[i].format = HR_ROW_MAJOR_FORMAT;
    if (plan->is_cast) hr_lay_out_epilogue(step, &plan->epilogue, format);
}

static int64_t step_of(const hr_tensor *operand) {
    return hr_shape_count(&operand->shape) > 1;
}

static void find_initial_sums(hr_requantizer *r, const hr_requantization *plan) {
    hr_tensor *const *in = r->binding->in;
    r->zero = r->flip;
    if (plan->zero_port != HR_NO_PORT) r->zero ^= *(const uint8_t *)in[plan->zero_port]->data;
    uint32_t *initial = (uint32_t *)r->initial, zero = r->zero;
    for (int64_t c = 0; c < r->columns; c++)
        initial[c] = 0 - zero * r->totals[c].weights - r->totals[c].excess;
    if (plan->bias_port == HR_NO_PORT) return;
    const uint32_t *bias = in[plan->bias_port]->data;
    for (int64_t c = 0, step = step_of(in[plan->bias_port]); c < r->columns; c++)
        initial[c] += bias[c * step];
}

static void find_factors(const hr_requantizer *r, const hr_requantization *plan) {
    float *restrict scales = r->scales, *restrict shifts = r->shifts;
    const int64_t columns = r->columns;
    for (int64_t c = 0; c < columns; c++) {
        scales[c] = 1;
        shifts[c] = 0;
    }
    for (int i = 0; i < plan->affine_count; i++) {
        const hr_tensor *operand = r->binding->in[plan->affine[i].port];
        const hr_rows terms = {operand->data, 0, step_of(operand)}, scale_row = {scales, 0, 1},
                      shift_row = {shifts, 0, 1};
        hr_post_kind kind = plan->affine[i].kind;
        if (kind == HR_POST_MUL) r->simd->combine(kind, scale_row, scale_row, terms, 1, columns);
        if (kind == HR_POST_ADD || i > 0)
            r->simd->combine(kind, shift_row, shift_row, terms, 1, columns);
    }
}

static void find_terms(hr_requantizer *r) {
    find_initial_sums(r, r->binding->step->params);
    find_factors(r, r->binding->step->params);
}

/* Restates the factors in steps of the result, unless some sum could then exceed 32 bits. */
static void try_direct(hr_requantizer *r) {
    r->grid = r->epilogue.program->code[0].quantization;
    const float step = r->grid.scale;
    for (int64_t c = 0; c < r->columns; c++)
        if (!(fabsf(r->scales[c]) + fabsf(r->shifts[c]) / (float)INT32_MAX < 0.9f * step)) return;
    for (int64_t c = 0; c < r->columns; c++) {
        r->scales[c] /= step;
        r->shifts[c] /= step;
    }
    r->is_direct = true;
}

static bool is_variable(const hr_step *step, int port) {
    return port != HR_NO_PORT && !step->inputs[port].value->is_constant;
}

hr_status hr_bind_requantization(const hr_binding *binding, const hr_column_totals *totals,
                                 hr_requantizer *r) {
    const hr_step *step = binding->step;
    const hr_requantization *plan = step->params;
    *r = (hr_requantizer){.binding = binding,
                          .simd = hr_cpu_descriptor(),
                          .columns =
                              binding->calls[0].out[0]->shape.dims[plan->epilogue.channel_axis],
                          .totals = totals,
                          .flip = hr_flip_of(binding->in[0]->dtype)};
    if (plan->is_cast) HR_TRY(hr_bind_epilogue(binding, &plan->epilogue, &r->epilogue));

    size_t room = (size_t)r->columns + HR_WIDEST_PANEL;
    r->initial = hr_pool_alloc(binding->pool, room, sizeof *r->initial);
    r->scales = hr_pool_alloc(binding->pool, room, sizeof *r->scales);
    r->shifts = hr_pool_alloc(binding->pool, room, sizeof *r->shifts);
    if (!r->initial || !r->scales || !r->shifts) return HR_NO_MEMORY;
    r->varies = is_variable(step, plan->zero_port) || is_variable(step, plan->bias_port);
    for (int i = 0; i < plan->affine_count; i++)
        r->varies |= is_variable(step, plan->affine[i].port);
    if (r->varies) return HR_OK;
    find_terms(r);
    if (plan->epilogue.length == 1 && plan->epilogue.code[0].opcode == HR_QUANTIZE) try_direct(r);
    return HR_OK;
}

void hr_update_requantizer(hr_requantizer *result) {
    if (result->varies) find_terms(result);
}

void hr_requantize(const hr_requantizer *r, int32_t *sums, int64_t pitch, hr_region region) {
    const hr_tensor *out = r->binding->out[0];
    const int64_t corner = region.row * r->columns + region.column;
    const hr_scaled_sums block = {sums,
                                  pitch,
                                  region.rows,
                                  region.columns,
                                  r->scales + region.column,
                                  r->shifts + region.column};
    const hr_rows y = {(float *)((char *)out->data + corner * (int64_t)hr_dtype_size(out->dtype)),
                       r->columns, 1};
    if (r->is_direct) {
        r->simd->integer->requantize(&block, &r->grid, (uint8_t *)y.data, y.pitch);
    } else if (out->dtype == HR_I32) {
        for (int64_t row = 0; row < region.rows; row++)
            memcpy(y.data + row * y.pitch, sums + row * pitch,
                   (size_t)region.columns * sizeof *sums);
    } else {
        const hr_epilogue_head head = hr_epilogue_head_at(&r->epilogue, region.row, region.column);
        const hr_rows floats = out->dtype == HR_F32 ? y
                                                    : (hr_rows){(float *)sums + region.rows * pitch,
                                                                region.columns, 1};
        r->simd->integer->rescale(&block, &head, floats);
        hr_run_eltwise(&r->epilogue, floats, y, region);
    }
}
