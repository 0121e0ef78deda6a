/* RNN, GRU and LSTM. One product projects the inputs of all steps; each step adds the state's. */
#include <math.h>

#include "base/parallel.h"
#include "ops/math/formula.h"
#include "ops/nn/gemm.h"
#include "ops/rules.h"
#include "ops/signal/sweep.h"

enum { ACTIVATION_COST = 16 };

static const hr_formula formulas[] = {
    [HR_GATE_SIGMOID] = HR_FN_SIGMOID,
    [HR_GATE_TANH] = HR_FN_TANH,
    [HR_GATE_RELU] = HR_FN_RELU,
    [HR_GATE_LEAKY_RELU] = HR_FN_LEAKY_RELU,
    [HR_GATE_THRESHOLDED_RELU] = HR_FN_THRESHOLDED_RELU,
    [HR_GATE_SCALED_TANH] = HR_FN_TANH,
    [HR_GATE_HARD_SIGMOID] = HR_FN_HARD_SIGMOID,
    [HR_GATE_ELU] = HR_FN_ELU,
    [HR_GATE_SOFTSIGN] = HR_FN_SOFTSIGN,
    [HR_GATE_SOFTPLUS] = HR_FN_SOFTPLUS,
};

#define TEMPLATE "ops/signal/recurrent_cell.inc"
#include "ops/common/each_float.inc"

void hr_sweep_activate(const sweep *s, const hr_gate_function *function, void *values,
                       int64_t count) {
    if (s->dtype == HR_F32)
        activate_f32(function, INFINITY, values, count);
    else
        activate_f64(function, INFINITY, values, count);
}

void hr_sweep_carve(sweep *s, hr_carver *carver) {
    const hr_recurrent *layer = &s->layer;
    s->dtype = s->call->in[HR_RNN_X]->dtype == HR_F64 ? HR_F64 : HR_F32;
    s->element_size = (int64_t)hr_dtype_size(s->dtype);
    s->sums = hr_carve(carver, layer->steps * layer->batch, layer->gates * layer->hidden_size,
                       s->element_size);
    s->hidden = hr_carve(carver, layer->batch, layer->hidden_size, s->element_size);
    s->extra = hr_carve(carver, layer->batch, layer->hidden_size, s->element_size);
}

static hr_status read_layer(const hr_call *call, hr_recurrent *layer) {
    return hr_recurrent_of(call->node, &call->in[HR_RNN_X]->shape, &call->in[HR_RNN_R]->shape,
                           layer);
}

static int64_t times(int64_t factor, int64_t size) {
    return size < 0 ? HR_UNKNOWN : factor * size;
}

hr_status hr_sweep_infer(hr_call *call, sweep *s) {
    hr_dtype dtype = call->in[HR_RNN_X]->dtype;
    HR_TRY(hr_expect_type(call, HR_RNN_X, HR_FLOATS));
    for (int i = HR_RNN_W; i < call->in_count; i++)
        HR_TRY(hr_expect_type(call, i, i == HR_RNN_LENGTHS ? HR_INDICES : HR_TYPE(dtype)));
    HR_TRY(hr_expect_rank(call, HR_RNN_X, 3, 3));
    HR_TRY(hr_expect_rank(call, HR_RNN_R, 3, 3));
    s->call = call;
    HR_TRY(read_layer(call, &s->layer));
    int64_t ways = s->layer.directions, steps = s->layer.steps, batch = s->layer.batch;
    int64_t hidden = s->layer.hidden_size, width = times(s->layer.gates, hidden);
    hr_shape state = {3, {ways, batch, hidden}}, y = {4, {steps, ways, batch, hidden}};
    if (s->layer.is_batch_major) {
        state = (hr_shape){3, {batch, ways, hidden}};
        y = (hr_shape){4, {batch, steps, ways, hidden}};
    }
    HR_TRY(hr_expect_shape(call, HR_RNN_W, &(hr_shape){3, {ways, width, s->layer.input_size}}));
    HR_TRY(hr_expect_shape(call, HR_RNN_R, &(hr_shape){3, {ways, width, hidden}}));
    HR_TRY(hr_expect_shape(call, HR_RNN_BIAS, &(hr_shape){2, {ways, times(2, width)}}));
    HR_TRY(hr_expect_shape(call, HR_RNN_LENGTHS, &(hr_shape){1, {batch}}));
    HR_TRY(hr_expect_shape(call, HR_RNN_INITIAL_H, &state));
    HR_TRY(hr_expect_shape(call, HR_RNN_INITIAL_C, &state));
    HR_TRY(hr_expect_shape(call, HR_RNN_PEEPHOLES, &(hr_shape){2, {ways, times(3, hidden)}}));
    hr_set_output(call, Y, dtype, &y);
    hr_set_output(call, FINAL_H, dtype, &state);
    hr_set_output(call, FINAL_C, dtype, &state);
    hr_set_output(call, CELLS, dtype, &y);
    return HR_OK;
}

static hr_status infer_recurrent(hr_call *call) {
    sweep s = {0};
    hr_carver carver = {0};
    HR_TRY(hr_sweep_infer(call, &s));
    if (hr_shape_is_known(&call->out[Y]->shape)) hr_sweep_carve(&s, &carver);
    call->scratch_bytes = carver.used;
    return HR_OK;
}

static void load_state(const sweep *s, void *state, int input) {
    const hr_tensor *initial = hr_call_input(s->call, input);
    for (int64_t row = 0; row < s->layer.batch; row++)
        copy_vector(s, state, row, initial ? initial->data : NULL, place_of(s, row, 1, 0));
}

static void store_state(const sweep *s, const void *state, int output) {
    const hr_tensor *final = hr_call_output(s->call, output);
    for (int64_t row = 0; final && row < s->layer.batch; row++)
        copy_vector(s, final->data, place_of(s, row, 1, 0), length_of(s, row) ? state : NULL, row);
}

static void store_step(const sweep *s, const void *state, int output) {
    const hr_tensor *steps = hr_call_output(s->call, output);
    for (int64_t row = 0; steps && row < s->layer.batch; row++)
        copy_vector(s, steps->data, place_of(s, row, s->layer.steps, s->step),
                    s->step < length_of(s, row) ? state : NULL, row);
}

static void visit_range(void *argument, int64_t begin, int64_t end, int thread) {
    const sweep *s = argument;
    for (int64_t row = begin; row < end; row++)
        if (s->step < length_of(s, row)) s->visit(s, row);
}

static void visit_rows(sweep *s, row_function *visit) {
    s->visit = visit;
    hr_parallel_for(s->layer.batch, s->layer.hidden_size * s->layer.gates * ACTIVATION_COST,
                    visit_range, s);
}

/* Adds `state` times the recurrence weights to the sums of `count` gates from `first` on. */
static hr_gemm recurrence_of(const sweep *s, const void *state, int first, int count) {
    int64_t size = s->layer.hidden_size, offset = first * size * s->element_size;
    return (hr_gemm){s->dtype,
                     .m = s->layer.batch,
                     .n = count * size,
                     .k = size,
                     .a = {state, size, 1},
                     .b = {(const char *)s->recurrence + offset * size, 1, size},
                     .c = (char *)s->step_sums + offset,
                     .c_stride = s->sums_stride,
                     .accumulates = true};
}

static void run_step(sweep *s) {
    const hr_recurrent *layer = &s->layer;
    bool is_gru = layer->cell == HR_CELL_GRU;
    hr_gemm product = recurrence_of(s, s->hidden, 0, is_gru ? 2 : layer->gates);
    hr_gemm_run(&product);
    if (is_gru) {
        visit_rows(s, FOR_FLOAT(s->dtype, open_gru));
        product = recurrence_of(s, layer->linear_before_reset ? s->hidden : s->extra, 2, 1);
        if (layer->linear_before_reset) {
            product.c = s->extra;
            product.c_stride = layer->hidden_size;
            product.accumulates = false;
        }
        hr_gemm_run(&product);
    }
    visit_rows(s, FOR_FLOAT(s->dtype, updates)[layer->cell]);
    store_step(s, s->hidden, Y);
    store_step(s, s->extra, CELLS);
}

static void record(const sweep *s, char *history, const char *state) {
    for (int64_t row = 0; history && row < s->layer.batch; row++)
        copy_vector(s, history, row_in_x(s, row), state, row);
}

void hr_sweep_run_direction(sweep *s) {
    const hr_recurrent *layer = &s->layer;
    int64_t width = layer->gates * layer->hidden_size, depth = layer->input_size;
    s->functions = layer->functions[s->direction];
    s->recurrence = weight_of(s, HR_RNN_R);
    s->bias = weight_of(s, HR_RNN_BIAS);
    s->peepholes = weight_of(s, HR_RNN_PEEPHOLES);
    s->sums_stride = layer->is_batch_major ? layer->steps * width : width;
    hr_gemm_run(&(hr_gemm){s->dtype, .m = layer->steps * layer->batch, .n = width, .k = depth,
                           .a = {s->call->in[HR_RNN_X]->data, depth, 1},
                           .b = {weight_of(s, HR_RNN_W), 1, depth}, .c = s->sums,
                           .c_stride = width});
    load_state(s, s->hidden, HR_RNN_INITIAL_H);
    load_state(s, s->extra, HR_RNN_INITIAL_C);
    for (int64_t i = 0; i < layer->steps; i++) {
        go_to_step(s, i);
        record(s, s->hidden_before, s->hidden);
        record(s, s->extra_before, s->extra);
        run_step(s);
        record(s, s->extra_after, s->extra);
    }
    store_state(s, s->hidden, FINAL_H);
    store_state(s, s->extra, FINAL_C);
}

static hr_status run_recurrent(const hr_call *call) {
    sweep s = {call};
    HR_TRY(read_layer(call, &s.layer));
    HR_TRY(hr_recurrent_check_lengths(&s.layer, hr_call_input(call, HR_RNN_LENGTHS)));
    hr_sweep_carve(&s, &(hr_carver){call->scratch});
    for (; s.direction < s.layer.directions; s.direction++) hr_sweep_run_direction(&s);
    return HR_OK;
}

static double recurrent_flops(const hr_call *call) {
    const hr_shape *x = &call->in[HR_RNN_X]->shape;
    int64_t weights =
        hr_shape_count(&call->in[HR_RNN_W]->shape) + hr_shape_count(&call->in[HR_RNN_R]->shape);
    return 2 * (double)hr_shape_product(x, 0, 2) * (double)weights;
}

const hr_op hr_recurrent_ops[] = {
    {"RNN", SHARED_ATTRIBUTES, 3, 6, 2, .flags = HR_OP_GEMM_LIKE | HR_OP_RECURRENT,
     .variant = &(const hr_cell){HR_CELL_RNN}, .infer = infer_recurrent, .run = run_recurrent,
     .gradient = hr_recurrent_gradient, .flops = recurrent_flops, .roles = "-wwb-"},
    {"GRU", SHARED_ATTRIBUTES " linear_before_reset:i", 3, 6, 2,
     .flags = HR_OP_GEMM_LIKE | HR_OP_RECURRENT, .variant = &(const hr_cell){HR_CELL_GRU},
     .infer = infer_recurrent, .run = run_recurrent, .gradient = hr_recurrent_gradient,
     .flops = recurrent_flops, .roles = "-wwb-"},
    {"LSTM", SHARED_ATTRIBUTES " input_forget:i", 3, 8, 3,
     .flags = HR_OP_GEMM_LIKE | HR_OP_RECURRENT, .variant = &(const hr_cell){HR_CELL_LSTM},
     .infer = infer_recurrent, .run = run_recurrent, .gradient = hr_recurrent_gradient,
     .flops = recurrent_flops, .roles = "-wwb---b"},
    /* An LSTM with a fourth output, shaped like Y: the cell state after every step. */
    {"LSTMWithCells", SHARED_ATTRIBUTES " input_forget:i", 3, 8, 4,
     HR_OP_NOT_ONNX | HR_OP_GEMM_LIKE | HR_OP_RECURRENT, .variant = &(const hr_cell){HR_CELL_LSTM},
     .infer = infer_recurrent, .run = run_recurrent, .gradient = hr_recurrent_gradient,
     .flops = recurrent_flops, .roles = "-wwb---b"},
    {0},
};
