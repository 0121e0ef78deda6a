#include "kernels/simd/integer/result.h"

#include "kernels/simd/product.h"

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

static void claim_floats(hr_step *step, int channel_axis, bool takes_residual,
                         hr_result_plan *plan) {
    hr_node *cast = hr_step_follower(step);
    plan->is_cast = hr_node_is(cast, "Cast") && cast->outputs[0]->tensor.dtype == HR_F32;
    if (!plan->is_cast) return;
    hr_step_add_node(step, cast);
    hr_post_op op;
    while (plan->affine_count < HR_MOST_AFFINE_OPS && is_affine(step, channel_axis, &op)) {
        op.port = claim_operand(step, &op);
        plan->affine[plan->affine_count++] = op;
    }
    hr_finish_claim(step, NULL, channel_axis, takes_residual, &plan->finish);
    /* Check mode follows a tie through one rounding only. */
    for (int i = 0; i < step->node_count; i++)
        if (hr_node_is(step->nodes[i], "Round")) return;
    plan->is_quantised = hr_claim_quantiser(step, &plan->grid);
}

bool hr_result_claim(hr_step *step, bool takes_residual) {
    hr_result_plan *plan = step->params;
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
    plan->finish.epilogue.channel_axis = channel_axis;
    claim_floats(step, channel_axis, takes_residual, plan);
    return true;
}

void hr_result_lay_out(hr_step *step, hr_format format) {
    const hr_result_plan *plan = step->params;
    step->outputs[0].format = format;
    for (int i = 1; i < step->input_count; i++)
        if (step->inputs[i].format.block) step->inputs[i].format = HR_ROW_MAJOR_FORMAT;
    if (plan->is_cast) hr_finish_lay_out(step, &plan->finish, format);
    if (plan->is_quantised) step->in_place = 0;
}

static int64_t step_of(const hr_tensor *operand) {
    return hr_shape_count(&operand->shape) > 1;
}

static void find_initial_sums(hr_result *r, const hr_result_plan *plan) {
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

static void find_factors(const hr_result *r, const hr_result_plan *plan) {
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

static void find_terms(hr_result *r) {
    find_initial_sums(r, r->binding->step->params);
    find_factors(r, r->binding->step->params);
}

/* Restates the factors in steps of the result, unless some sum could then exceed 32 bits. */
static void try_direct(hr_result *r) {
    const float step = r->grid.scale;
    for (int64_t c = 0; c < r->columns; c++)
        if (!(fabsf(r->scales[c]) + fabsf(r->shifts[c]) / (float)INT32_MAX < 0.9f * step)) return;
    for (int64_t c = 0; c < r->columns; c++) {
        r->scales[c] /= step;
        r->shifts[c] /= step;
    }
    if (r->finish.clamp.clamps) hr_grid_clamp(&r->grid, r->finish.clamp.low, r->finish.clamp.high);
    r->is_direct = true;
}

static bool is_variable(const hr_step *step, int port) {
    return port != HR_NO_PORT && !step->inputs[port].value->is_constant;
}

hr_status hr_result_prepare(const hr_binding *binding, const hr_column_totals *totals,
                            hr_result *r) {
    const hr_step *step = binding->step;
    const hr_result_plan *plan = step->params;
    *r = (hr_result){.binding = binding,
                     .simd = hr_simd_routines(),
                     .columns =
                         binding->calls[0].out[0]->shape.dims[plan->finish.epilogue.channel_axis],
                     .totals = totals,
                     .grid = plan->grid,
                     .flip = hr_flip_of(binding->in[0]->dtype)};
    if (plan->is_cast) HR_TRY(hr_finish_prepare(binding, &plan->finish, &r->finish));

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
    if (plan->is_quantised && !hr_finish_has_rest(&r->finish) &&
        r->finish.bias_port == HR_NO_PORT && r->finish.residual_port == HR_NO_PORT)
        try_direct(r);
    return HR_OK;
}

void hr_result_update(hr_result *result) {
    if (result->varies) find_terms(result);
}

/* As many floats follow the sums. */
size_t hr_result_block_bytes(const hr_simd *simd, int64_t rows, int64_t columns) {
    return hr_align((size_t)hr_packed_size(simd, rows, columns) *
                    (sizeof(int32_t) + sizeof(float)));
}

static void store_integers(const hr_result *r, const hr_scaled_sums *block, int32_t *y) {
    const int64_t panel = hr_panel_width(r->simd);
    for (int64_t column = 0; column < block->columns; column += panel)
        for (int64_t row = 0; row < block->rows; row++)
            memcpy(y + row * r->columns + column, block->sums + column * block->rows + row * panel,
                   (size_t)hr_min(panel, block->columns - column) * sizeof *y);
}

void hr_result_store(const hr_result *r, int32_t *sums, int64_t row, int64_t rows, int64_t column,
                     int64_t columns) {
    const hr_result_plan *plan = r->binding->step->params;
    const hr_integer_routines *routines = r->simd->integer;
    const hr_scaled_sums block = {sums, rows, columns, r->scales + column, r->shifts + column};
    const int64_t corner = row * r->columns + column;
    void *y = r->binding->out[0]->data;
    if (r->is_direct) {
        routines->requantise(&block, &r->grid, (uint8_t *)y + corner, r->columns);
        return;
    }
    if (!plan->is_cast) {
        store_integers(r, &block, (int32_t *)y + corner);
        return;
    }
    const hr_store store = hr_finish_store(&r->finish, row, column);
    const hr_rows floats =
        plan->is_quantised
            ? (hr_rows){(float *)sums + hr_packed_size(r->simd, rows, columns), columns, 1}
            : (hr_rows){(float *)y + corner, r->columns, 1};
    routines->rescale(&block, &store, r->columns, floats);
    hr_finish_block(&r->finish, floats, row, rows, column, columns);
    const int64_t joined = columns == r->columns ? rows : 1;
    for (int64_t i = 0; plan->is_quantised && i < rows; i += joined)
        routines->quantise((uint8_t *)y + corner + i * r->columns, floats.data + i * columns,
                           joined * columns, &r->grid);
}
