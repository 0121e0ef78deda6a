/* What the plain recurrent kernels share with those of their gradients. */
#ifndef HR_OPS_SIGNAL_SWEEP_H
#define HR_OPS_SIGNAL_SWEEP_H

#include "ops/common/carve.h"
#include "ops/signal/recurrent.h"

enum { Y, FINAL_H, FINAL_C, CELLS };

#define SHARED_ATTRIBUTES                                                                          \
    "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i layout:i"

typedef struct sweep sweep;
typedef void row_function(const sweep *s, int64_t row);

/* One direction's way through the sequences. */
struct sweep {
    const hr_call *call;
    hr_recurrent layer;
    hr_dtype dtype;
    int64_t element_size;
    int direction;
    const hr_gate_function *functions;
    const void *recurrence, *bias, *peepholes;

    char *sums; /* [steps * batch, gates * hidden], with rows in the order of X; they end as the
                   gates */
    char *hidden, *extra; /* [batch, hidden]; `extra` is an LSTM's cell, or a GRU's to work in */

    /* For the gradient, or NULL: [steps * batch, hidden] each, with rows in the order of X. */
    char *hidden_before, *extra_before, *extra_after;

    int64_t step;
    void *step_sums;
    int64_t sums_stride; /* between the rows of a step */
    row_function *visit;
};

/* Checks the inputs of a forward call, sizes its outputs, if it has any, and reads the layer. */
hr_status hr_sweep_infer(hr_call *call, sweep *s);
/* Takes the sweep's working memory. */
void hr_sweep_carve(sweep *s, hr_carver *carver);
void hr_sweep_run_direction(sweep *s);
/* In place, on `count` elements of the sweep's type. */
void hr_sweep_activate(const sweep *s, const hr_gate_function *function, void *values,
                       int64_t count);

void hr_recurrent_gradient(hr_backward *backward);

/* This direction's part of a weight, or NULL. */
static inline const void *weight_of(const sweep *s, int input) {
    const hr_tensor *weight = hr_call_input(s->call, input);
    if (!weight || !weight->data) return NULL;
    return (const char *)weight->data +
           s->direction * hr_shape_product(&weight->shape, 1, weight->shape.rank) * s->element_size;
}

static inline int64_t length_of(const sweep *s, int64_t row) {
    const hr_tensor *lengths = hr_call_input(s->call, HR_RNN_LENGTHS);
    return lengths ? hr_tensor_int(lengths, row) : s->layer.steps;
}

/* Copies one hidden vector between places counted in such vectors; from NULL, it writes zeros. */
static inline void copy_vector(const sweep *s, void *to, int64_t to_index, const void *from,
                               int64_t from_index) {
    size_t bytes = s->layer.hidden_size * s->element_size;
    if (from)
        memcpy((char *)to + to_index * bytes, (const char *)from + from_index * bytes, bytes);
    else
        memset((char *)to + to_index * bytes, 0, bytes);
}

/* The place of a row in an initial or final state, or with `steps` and `step`, in Y. */
static inline int64_t place_of(const sweep *s, int64_t row, int64_t steps, int64_t step) {
    const hr_recurrent *layer = &s->layer;
    if (layer->is_batch_major) return (row * steps + step) * layer->directions + s->direction;
    return (step * layer->directions + s->direction) * layer->batch + row;
}

/* Points the sweep at the step that it takes after `taken` others. */
static inline void go_to_step(sweep *s, int64_t taken) {
    const hr_recurrent *layer = &s->layer;
    bool goes_back = layer->direction == HR_REVERSE || s->direction == 1;
    s->step = goes_back ? layer->steps - 1 - taken : taken;
    s->step_sums = s->sums + s->step * (layer->is_batch_major ? 1 : layer->batch) * layer->gates *
                                 layer->hidden_size * s->element_size;
}

/* The row of X that a sequence is at. */
static inline int64_t row_in_x(const sweep *s, int64_t row) {
    return s->layer.is_batch_major ? row * s->layer.steps + s->step
                                   : s->step * s->layer.batch + row;
}

#endif
