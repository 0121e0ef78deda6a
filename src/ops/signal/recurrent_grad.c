/* RNNGrad, GRUGrad and LSTMGrad take the eight inputs of an LSTM and then the gradients of its four
 * outputs, of which any may be left out. They run the layer again, keeping every step, and then go
 * back through it. They give the gradients of all inputs but the lengths. */
#include <math.h>

#include "base/integer.h"
#include "ops/emit.h"
#include "ops/nn/gemm.h"
#include "ops/rules.h"
#include "ops/signal/sweep.h"

enum { FIRST_GRAD = HR_RNN_PEEPHOLES + 1, INPUT_COUNT = FIRST_GRAD + CELLS + 1 };
enum { D_X, D_W, D_R, D_BIAS, D_INITIAL_H, D_INITIAL_C, D_PEEPHOLES, OUTPUT_COUNT };

/* A sweep that has run forward, with what the way back through its steps needs. */
typedef struct unwinding {
    const hr_call *call;
    hr_call forward; /* without outputs */
    sweep s;
    char *dh, *dc, *work; /* [batch, hidden] */
} unwinding;

/* Where the function gave `y`. */
static double slope(const hr_gate_function *function, double y) {
    double alpha = function->alpha;
    switch (function->kind) {
    case HR_GATE_SIGMOID:
        return y * (1 - y);
    case HR_GATE_TANH:
        return 1 - y * y;
    case HR_GATE_RELU:
        return y > 0;
    case HR_GATE_AFFINE:
        return alpha;
    case HR_GATE_LEAKY_RELU:
        return y > 0 ? 1 : alpha;
    case HR_GATE_THRESHOLDED_RELU:
        return y != 0;
    case HR_GATE_SCALED_TANH:
        return alpha == 0 ? 0 : function->beta * (alpha - y * y / alpha);
    case HR_GATE_HARD_SIGMOID:
        return y > 0 && y < 1 ? alpha : 0;
    case HR_GATE_ELU:
        return y > 0 ? 1 : y + alpha;
    case HR_GATE_SOFTSIGN:
        return (1 - fabs(y)) * (1 - fabs(y));
    default:
        return -expm1(-y); /* softplus */
    }
}

#define TEMPLATE "ops/signal/recurrent_grad.inc"
#include "ops/common/each_float.inc"

static hr_status check_slopes(const hr_recurrent *layer) {
    if (!isinf(layer->clip))
        return hr_fail(HR_UNSUPPORTED, "a layer with the attribute 'clip' has no gradient");
    for (int i = 0; i < layer->directions * 3; i++) {
        const hr_gate_function *function = &layer->functions[i / 3][i % 3];
        if ((function->kind == HR_GATE_LEAKY_RELU || function->kind == HR_GATE_ELU) &&
            function->alpha < 0)
            return hr_fail(HR_UNSUPPORTED, "an activation with a negative alpha has no gradient");
    }
    return HR_OK;
}

static size_t carve(unwinding *u) {
    sweep *s = &u->s;
    hr_carver carver = {u->call->scratch};
    hr_sweep_carve(s, &carver);
    char **histories[] = {&s->hidden_before, &s->extra_before, &s->extra_after},
         **states[] = {&u->dh, &u->dc, &u->work};
    for (int i = 0; i < 3; i++) {
        *histories[i] = hr_carve(&carver, s->layer.steps * s->layer.batch, s->layer.hidden_size,
                                 s->element_size);
        *states[i] = hr_carve(&carver, s->layer.batch, s->layer.hidden_size, s->element_size);
    }
    return carver.used;
}

static hr_status infer(hr_call *call) {
    hr_tensor y = {0}, state = {0};
    unwinding u = {call,
                   {call->node, call->in, (hr_tensor *[]){&y, &state},
                    (int)hr_min(call->in_count, FIRST_GRAD), 2}};
    HR_TRY(hr_sweep_infer(&u.forward, &u.s));
    HR_TRY(check_slopes(&u.s.layer));
    if (call->out_count != OUTPUT_COUNT)
        return hr_fail(HR_INVALID, "%d outputs; expected %d", call->out_count, OUTPUT_COUNT);
    for (int i = Y; i <= CELLS; i++) {
        HR_TRY(hr_expect_type(call, FIRST_GRAD + i, HR_TYPE(y.dtype)));
        HR_TRY(
            hr_expect_shape(call, FIRST_GRAD + i, i == Y || i == CELLS ? &y.shape : &state.shape));
    }
    int64_t ways = u.s.layer.directions, hidden = u.s.layer.hidden_size;
    for (int i = D_X; i <= D_R; i++) hr_set_output(call, i, y.dtype, &call->in[i]->shape);
    for (int i = D_INITIAL_H; i <= D_INITIAL_C; i++) hr_set_output(call, i, y.dtype, &state.shape);
    hr_set_output(call, D_BIAS, y.dtype,
                  &(hr_shape){2, {ways, hidden < 0 ? HR_UNKNOWN : 2 * hidden * u.s.layer.gates}});
    hr_set_output(call, D_PEEPHOLES, y.dtype,
                  &(hr_shape){2, {ways, hidden < 0 ? HR_UNKNOWN : 3 * hidden}});
    if (hr_shape_is_known(&y.shape)) call->scratch_bytes = carve(&u);
    return HR_OK;
}

static const char *shifted(const sweep *s, const void *data, int64_t elements) {
    return (const char *)data + elements * s->element_size;
}

/* to [batch, hidden] = from [batch, count * hidden] times the rows of R from gate `first` on. */
static void pass_through_recurrence(const sweep *s, char *to, bool adds, hr_matrix from, int first,
                                    int count) {
    int64_t size = s->layer.hidden_size;
    hr_gemm_run(&(hr_gemm){s->dtype, .m = s->layer.batch, .n = size, .k = count * size, .a = from,
                           .b = {shifted(s, s->recurrence, first * size * size), size, 1}, .c = to,
                           .c_stride = size, .accumulates = adds});
}

static void step_back(const unwinding *u) {
    const sweep *s = &u->s;
    const hr_recurrent *layer = &s->layer;
    int64_t size = layer->hidden_size;
    bool is_gru = layer->cell == HR_CELL_GRU;
    for (int64_t row = 0; row < layer->batch; row++) {
        if (s->step < length_of(s, row)) {
            FOR_FLOAT(s->dtype, back_row)(u, row);
            continue;
        }
        for (int i = 0; i < layer->gates; i++)
            copy_vector(s, s->sums, row_in_x(s, row) * layer->gates + i, NULL, 0);
        copy_vector(s, s->extra_after, row_in_x(s, row), NULL, 0);
    }
    if (is_gru && layer->linear_before_reset) {
        hr_matrix linear = {shifted(s, s->extra_after, row_in_x(s, 0) * size),
                            s->sums_stride / layer->gates, 1};
        pass_through_recurrence(s, u->dh, true, linear, 2, 1);
    } else if (is_gru) {
        pass_through_recurrence(s, u->work, false,
                                (hr_matrix){shifted(s, s->step_sums, 2 * size), s->sums_stride, 1},
                                2, 1);
        for (int64_t row = 0; row < layer->batch; row++)
            if (s->step < length_of(s, row)) FOR_FLOAT(s->dtype, back_reset)(u, row);
    }
    pass_through_recurrence(s, u->dh, true, (hr_matrix){s->step_sums, s->sums_stride, 1}, 0,
                            is_gru ? 2 : layer->gates);
}

/* This direction's part of the gradient of a weight, from an element on. */
static void *part_of(const unwinding *u, int output, int64_t offset) {
    const hr_tensor *all = u->call->out[output];
    return (char *)all->data +
           (u->s.direction * hr_shape_product(&all->shape, 1, all->shape.rank) + offset) *
               u->s.element_size;
}

/* The gradients of a weight [count, depth] and its bias, from those of their sums over all
 * steps. */
static void add_weight_gradients(const sweep *s, void *weight, void *bias, hr_matrix sums,
                                 int64_t count, const void *operand, int64_t depth) {
    int64_t rows = s->layer.steps * s->layer.batch;
    hr_gemm_run(&(hr_gemm){s->dtype, .m = count, .n = depth, .k = rows,
                           .a = {sums.data, 1, sums.row_stride}, .b = {operand, depth, 1},
                           .c = weight, .c_stride = depth, .accumulates = true});
    FOR_FLOAT(s->dtype, add_columns)(bias, sums, rows, count);
}

static void finish_direction(const unwinding *u) {
    const sweep *s = &u->s;
    const hr_recurrent *layer = &s->layer;
    int64_t size = layer->hidden_size, width = layer->gates * size, depth = layer->input_size;
    hr_matrix sums = {s->sums, width, 1};
    hr_gemm_run(&(hr_gemm){s->dtype, .m = layer->steps * layer->batch, .n = depth, .k = width,
                           .a = sums, .b = {weight_of(s, HR_RNN_W), depth, 1},
                           .c = u->call->out[D_X]->data, .c_stride = depth, .accumulates = true});
    add_weight_gradients(s, part_of(u, D_W, 0), part_of(u, D_BIAS, 0), sums, width,
                         u->call->in[HR_RNN_X]->data, depth);
    int64_t plain = layer->cell == HR_CELL_GRU ? 2 * size : width;
    add_weight_gradients(s, part_of(u, D_R, 0), part_of(u, D_BIAS, width), sums, plain,
                         s->hidden_before, size);
    if (layer->cell != HR_CELL_GRU) return;
    bool is_linear = layer->linear_before_reset;
    add_weight_gradients(s, part_of(u, D_R, plain * size), part_of(u, D_BIAS, width + plain),
                         is_linear ? (hr_matrix){s->extra_after, size, 1}
                                   : (hr_matrix){shifted(s, s->sums, plain), width, 1},
                         size, is_linear ? s->hidden_before : s->extra_after, size);
}

static void run_direction(unwinding *u) {
    sweep *s = &u->s;
    char *states[] = {u->dh, u->dc};
    hr_sweep_run_direction(s);
    for (int i = 0; i < 2; i++) {
        const hr_tensor *grad = hr_call_input(u->call, FIRST_GRAD + FINAL_H + i);
        for (int64_t row = 0; row < s->layer.batch; row++)
            copy_vector(s, states[i], row, grad && length_of(s, row) ? grad->data : NULL,
                        place_of(s, row, 1, 0));
    }
    for (int64_t taken = s->layer.steps - 1; taken >= 0; taken--) {
        go_to_step(s, taken);
        step_back(u);
    }
    for (int i = 0; i < 2; i++)
        for (int64_t row = 0; row < s->layer.batch; row++)
            copy_vector(s, u->call->out[D_INITIAL_H + i]->data, place_of(s, row, 1, 0), states[i],
                        row);
    finish_direction(u);
}

static hr_status run(const hr_call *call) {
    unwinding u = {call,
                   {call->node, call->in, .in_count = (int)hr_min(call->in_count, FIRST_GRAD)}};
    HR_TRY(hr_sweep_infer(&u.forward, &u.s));
    HR_TRY(hr_recurrent_check_lengths(&u.s.layer, hr_call_input(call, HR_RNN_LENGTHS)));
    for (int i = 0; i < OUTPUT_COUNT; i++)
        if (hr_shape_count(&call->out[i]->shape))
            memset(call->out[i]->data, 0, hr_tensor_bytes(call->out[i]));
    if (u.s.layer.steps * u.s.layer.batch * u.s.layer.hidden_size == 0) return HR_OK;
    carve(&u);
    for (; u.s.direction < u.s.layer.directions; u.s.direction++) run_direction(&u);
    return HR_OK;
}

void hr_recurrent_gradient(hr_backward *backward) {
    static const char *const names[] = {
        [HR_CELL_RNN] = "RNNGrad", [HR_CELL_GRU] = "GRUGrad", [HR_CELL_LSTM] = "LSTMGrad"};
    const hr_node *node = backward->node;
    hr_value *inputs[INPUT_COUNT] = {0}, *grads[OUTPUT_COUNT];
    for (int i = 0; i < node->input_count; i++) inputs[i] = node->inputs[i];
    for (int i = 0; i < node->output_count; i++) inputs[FIRST_GRAD + i] = backward->out_grads[i];
    hr_emit_many(backward->emitter, names[*(const hr_cell *)node->op->variant],
                 (hr_values){inputs, INPUT_COUNT}, node->attrs, grads, OUTPUT_COUNT);
    for (int i = 0; i < node->input_count; i++)
        if (backward->is_wanted[i]) backward->in_grads[i] = grads[i - (i > HR_RNN_LENGTHS)];
}

#define KERNEL(cell)                                                                               \
    3, INPUT_COUNT, OUTPUT_COUNT, HR_OP_NOT_ONNX | HR_OP_GEMM_LIKE,                                \
        .variant = &(const hr_cell){cell}, .infer = infer, .run = run

const hr_op hr_recurrent_grad_ops[] = {
    {"RNNGrad", SHARED_ATTRIBUTES, KERNEL(HR_CELL_RNN), .is_gradient = true},
    {"GRUGrad", SHARED_ATTRIBUTES " linear_before_reset:i", KERNEL(HR_CELL_GRU),
     .is_gradient = true},
    {"LSTMGrad", SHARED_ATTRIBUTES " input_forget:i", KERNEL(HR_CELL_LSTM), .is_gradient = true},
    {0},
};
