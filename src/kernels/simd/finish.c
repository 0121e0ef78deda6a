#include "kernels/simd/finish.h"

#include <math.h>

#include "base/integer.h"

void hr_finish_claim(hr_step *step, hr_value *bias, int channel_axis, bool takes_residual,
                     hr_finish_plan *out_plan) {
    out_plan->node = step->node_count - 1;
    out_plan->bias_port = bias ? hr_step_add_input(step, bias) : HR_NO_PORT;
    out_plan->takes_residual = takes_residual;
    hr_epilogue_claim(step, channel_axis, NULL, &out_plan->epilogue);
}

static bool adds(const hr_epilogue *epilogue, int index, hr_span span) {
    return index < epilogue->count && epilogue->ops[index].kind == HR_POST_ADD &&
           epilogue->ops[index].span == span;
}

/* How many of the epilogue's first operations are the bias. */
static int bias_ops(const hr_finish_plan *plan) {
    return plan->bias_port == HR_NO_PORT && adds(&plan->epilogue, 0, HR_SPAN_CHANNEL);
}

void hr_finish_lay_out(hr_step *step, const hr_finish_plan *plan, hr_format format) {
    const hr_epilogue *epilogue = &plan->epilogue;
    if (plan->bias_port != HR_NO_PORT) step->inputs[plan->bias_port].format = HR_ROW_MAJOR_FORMAT;
    for (int i = 0; i < epilogue->count; i++)
        if (epilogue->ops[i].operand) hr_want_operand_format(step, epilogue->ops[i].port, format);
    if (plan->takes_residual && adds(epilogue, bias_ops(plan), HR_SPAN_FULL))
        step->in_place = 1u << epilogue->ops[bias_ops(plan)].port;
}

void hr_lay_out_channels_last(hr_step *step) {
    step->inputs[0].format = step->outputs[0].format = hr_channels_last(step->outputs[0].value);
    hr_finish_lay_out(step, step->params, step->outputs[0].format);
}

static int64_t broadcast_step(const hr_tensor *result, int axis, const hr_tensor *operand) {
    int own = axis - (result->shape.rank - operand->shape.rank);
    return own < 0 || operand->shape.dims[own] == 1 ? 0 : operand->strides[own];
}

void hr_broadcast_map_init(hr_broadcast_map *map, const hr_tensor *result, int column_axis,
                           const hr_tensor *operand) {
    *map = (hr_broadcast_map){1, {1}, .column_step = broadcast_step(result, column_axis, operand)};
    for (int axis = result->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = result->shape.dims[axis], step = broadcast_step(result, axis, operand);
        int last = map->rank - 1;
        if (axis == column_axis || size == 1) continue;
        /* An axis that carries on evenly from the one inside it merges with that. */
        if (map->dims[last] == 1) {
            map->steps[last] = step;
        } else if (step != map->steps[last] * map->dims[last]) {
            last = map->rank++;
            map->dims[last] = 1;
            map->steps[last] = step;
        }
        map->dims[last] *= size;
    }
}

int64_t hr_broadcast_map_offset(const hr_broadcast_map *map, int64_t row) {
    int64_t offset = 0;
    for (int i = 0; i + 1 < map->rank; row /= map->dims[i++])
        offset += row % map->dims[i] * map->steps[i];
    return offset + row * map->steps[map->rank - 1];
}

hr_status hr_finish_prepare(const hr_binding *binding, const hr_finish_plan *plan,
                            hr_finish *out_finish) {
    const hr_epilogue *epilogue = &plan->epilogue;
    const hr_tensor *result = binding->calls[plan->node].out[0];
    HR_TRY(hr_epilogue_check_shapes(&result->shape,
                                    &binding->calls[plan->node + epilogue->count].out[0]->shape));
    int next = bias_ops(plan);
    const int64_t columns = result->shape.dims[epilogue->channel_axis],
                  *result_strides = binding->out[0]->strides;
    const bool has_gaps = binding->step->outputs[0].leaves_gaps &&
                          plan->node + epilogue->count + 1 == binding->step->node_count;
    hr_finish f = {.simd = hr_simd_routines(),
                   .binding = binding,
                   .epilogue = epilogue,
                   .columns = columns,
                   .gap = has_gaps ? result_strides[result->shape.rank - 1] - columns : 0,
                   .bias_port = next ? epilogue->ops[0].port : plan->bias_port,
                   .residual_port = HR_NO_PORT};
    if (plan->takes_residual && adds(epilogue, next, HR_SPAN_FULL) &&
        hr_shape_equal(&binding->in[epilogue->ops[next].port]->shape, &result->shape))
        f.residual_port = epilogue->ops[next++].port;
    if (next < epilogue->count && epilogue->ops[next].kind == HR_POST_ACTIVATION) {
        hr_activation activation = epilogue->ops[next].activation;
        if (activation.kind == HR_ACT_RELU)
            f.clamp = (hr_store){.clamps = true, .low = 0, .high = INFINITY};
        if (activation.kind == HR_ACT_CLIP)
            f.clamp = (hr_store){.clamps = true, .low = activation.alpha, .high = activation.beta};
        next += f.clamp.clamps;
    }
    f.first_op = next;
    for (int i = next; i < epilogue->count; i++) {
        if (!epilogue->ops[i].operand) continue;
        if (!(f.maps[i] = hr_pool_alloc(binding->pool, 1, sizeof(hr_broadcast_map))))
            return HR_NO_MEMORY;
        hr_broadcast_map_init(f.maps[i], result, epilogue->channel_axis,
                              binding->in[epilogue->ops[i].port]);
    }
    *out_finish = f;
    return HR_OK;
}

static float *port_data(const hr_finish *finish, int port) {
    return finish->binding->in[port]->data;
}

hr_store hr_finish_store(const hr_finish *finish, int64_t row, int64_t column) {
    hr_store store = finish->clamp;
    if (finish->bias_port != HR_NO_PORT) store.bias = port_data(finish, finish->bias_port) + column;
    if (finish->residual_port != HR_NO_PORT)
        store.residual = port_data(finish, finish->residual_port) + row * finish->columns + column;
    return store;
}

static void combine_block(const hr_finish *finish, int index, hr_rows block, int64_t row,
                          int64_t rows, int64_t column, int64_t columns) {
    const hr_post_op *op = &finish->epilogue->ops[index];
    const hr_broadcast_map *map = finish->maps[index];
    for (int64_t done = 0, run; done < rows; done += run) {
        run =
            map->rank == 1 ? rows : hr_min(rows - done, map->dims[0] - (row + done) % map->dims[0]);
        hr_rows part = {block.data + done * block.pitch, block.pitch, 1};
        hr_rows operand = {port_data(finish, op->port) + hr_broadcast_map_offset(map, row + done) +
                               column * map->column_step,
                           map->steps[0], map->column_step};
        finish->simd->combine(op->kind, part, op->is_reversed ? operand : part,
                              op->is_reversed ? part : operand, run, columns);
    }
}

void hr_finish_block(const hr_finish *finish, hr_rows block, int64_t row, int64_t rows,
                     int64_t column, int64_t columns) {
    for (int i = finish->first_op; i < finish->epilogue->count; i++) {
        if (finish->maps[i])
            combine_block(finish, i, block, row, rows, column, columns);
        else
            finish->simd->activate(finish->epilogue->ops[i].activation, block, block, rows,
                                   columns);
    }
}

void hr_finish_unstored(const hr_finish *finish, hr_rows block, int64_t row, int64_t rows) {
    hr_store store = hr_finish_store(finish, row, 0);
    if (store.bias)
        finish->simd->combine(HR_POST_ADD, block, block, (hr_rows){(float *)store.bias, 0, 1}, rows,
                              finish->columns);
    if (store.clamps)
        finish->simd->activate((hr_activation){HR_ACT_CLIP, store.low, store.high}, block, block,
                               rows, finish->columns);
    hr_finish_block(finish, block, row, rows, 0, finish->columns);
}
