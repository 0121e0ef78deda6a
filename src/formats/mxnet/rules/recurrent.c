/* RNN: stacked layers whose weights, and then whose biases, lie in one vector. */
#include "formats/mxnet/translation.h"

enum { MOST_LAYERS = 256, WIDEST = 1 << 20 };

typedef struct cell {
    const char *op, *activation;
    int gate_count, state_count;
    int64_t gates[4]; /* MXNet's gates, in the order of the IR */
} cell;

static const cell cells[] = {{"RNN", "Relu", 1, 1, {0}},
                             {"RNN", "Tanh", 1, 1, {0}},
                             {"LSTM", NULL, 4, 2, {0, 3, 1, 2}},
                             {"GRU", NULL, 3, 1, {1, 0, 2}}};

typedef struct stack {
    const cell *cell;
    int64_t hidden, layers, directions;
    hr_value *parameters;
    int64_t next_weight, next_bias; /* offsets into them */
} stack;

/* The next [1, gates * hidden, width] block, with its gates in order. */
static hr_value *take_block(hr_emitter *e, const stack *s, int64_t *offset, int64_t width) {
    int64_t rows = s->cell->gate_count * s->hidden, begin = *offset;
    *offset += rows * width;
    hr_value *gates =
        reshape(e, slice(e, s->parameters, 0, begin, *offset), HR_INTS(e, s->cell->gate_count, -1));
    return reshape(e, gather(e, gates, 0, hr_emit_ints(e, s->cell->gates, s->cell->gate_count)),
                   HR_INTS(e, 1, rows, width));
}

/* Gives the outputs of the IR's operator. `states` are those of all layers. */
static void run_layer(hr_emitter *e, stack *s, int layer, hr_value *x, int64_t width,
                      hr_value *const states[2], hr_value *results[3]) {
    int directions = (int)s->directions;
    hr_value *weights[2], *recurrent[2], *biases[4], *initial[2] = {0};
    for (int d = 0; d < directions; d++) {
        weights[d] = take_block(e, s, &s->next_weight, width);
        recurrent[d] = take_block(e, s, &s->next_weight, s->hidden);
    }
    for (int i = 0; i < 2 * directions; i++) biases[i] = take_block(e, s, &s->next_bias, 1);
    for (int i = 0; i < s->cell->state_count; i++)
        initial[i] = slice(e, states[i], 0, layer * s->directions, (layer + 1) * s->directions);
    const char *activations[] = {s->cell->activation, s->cell->activation};
    hr_attr attrs[] = {hr_int("hidden_size", s->hidden),
                       hr_text("direction", directions == 2 ? "bidirectional" : "forward"),
                       s->cell->activation ? hr_texts("activations", activations, directions)
                                           : hr_int("linear_before_reset", 1)};
    hr_value *bias =
        reshape(e, concat(e, 0, (hr_values){biases, 2 * directions}), HR_INTS(e, directions, -1));
    hr_emit_many(
        e, s->cell->op,
        HR_IN(x, concat(e, 0, (hr_values){weights, directions}),
              concat(e, 0, (hr_values){recurrent, directions}), bias, NULL, initial[0], initial[1]),
        (hr_attrs){attrs, s->cell->state_count == 2 ? 2 : 3}, results, 1 + s->cell->state_count);
}

/* Works the width of the input out from the number of parameters, and finds the biases. 0 on
 * failure. */
static int64_t measure(hr_mx_translation *t, stack *s) {
    int64_t count = hr_shape_count(&s->parameters->tensor.shape);
    if (s->hidden < 1 || s->hidden > WIDEST || s->layers < 1 || s->layers > MOST_LAYERS) {
        HR_REFUSE(t->e, HR_BAD_FILE, "expected a state_size of 1 to %d and 1 to %d layers", WIDEST,
                  MOST_LAYERS);
        return 0;
    }
    int64_t rows = s->directions * s->cell->gate_count * s->hidden;
    int64_t width =
        count / rows - s->layers * (s->hidden + 2) - (s->layers - 1) * s->directions * s->hidden;
    s->next_bias = count - 2 * s->layers * rows;
    if (width > 0 && count % rows == 0) return width;
    HR_REFUSE(t->e, HR_BAD_FILE, "weight '%s' is missing, or its shape %s does not fit the layers",
              t->node->inputs[1].node->name, hr_shape_show(&s->parameters->tensor.shape).text);
    return 0;
}

static hr_value *rnn(hr_mx_translation *t, hr_value *x) {
    hr_emitter *e = t->e;
    stack s = {&cells[hr_get_choice(t->attrs, "mode", "rnn_relu rnn_tanh lstm gru")],
               hr_mx_required(t, "state_size"), hr_mx_required(t, "num_layers"),
               hr_get_int(t->attrs, "bidirectional", 0) ? 2 : 1, hr_mx_input(t, 1)};
    if (hr_mx_attr(t->node, "projection_size") || hr_mx_attr(t->node, "lstm_state_clip_min") ||
        hr_get_int(t->attrs, "use_sequence_length", 0))
        return HR_REFUSE(
            t->e, HR_UNSUPPORTED,
            "projection_size, lstm_state_clip_min and use_sequence_length are not supported");
    int64_t width = e->status == HR_OK ? measure(t, &s) : 0;
    if (!width) return x;
    /* Gluon's zeros leave the batch size open. */
    hr_value *shape = concat(
        e, 0, HR_IN(HR_INTS(e, s.layers * s.directions), dim_of(e, x, 1), HR_INTS(e, s.hidden)));
    hr_value *states[2] = {0}, *last[2][MOST_LAYERS] = {0}, *results[3] = {0};
    for (int i = 0; i < s.cell->state_count; i++)
        states[i] = expand(e, hr_mx_input(t, 2 + i), shape);
    for (int layer = 0; layer < s.layers; layer++) {
        run_layer(e, &s, layer, x, width, states, results);
        width = s.directions * s.hidden;
        x = reshape(e, transpose(e, results[0], "0213"), HR_INTS(e, 0, 0, width));
        last[0][layer] = results[1];
        last[1][layer] = results[2];
    }
    hr_value **outputs = hr_mx_outputs(t, 1 + s.cell->state_count);
    if (!outputs) return NULL;
    outputs[0] = x;
    outputs[1] = concat(e, 0, (hr_values){last[0], (int)s.layers});
    if (s.cell->state_count > 1) outputs[2] = concat(e, 0, (hr_values){last[1], (int)s.layers});
    return NULL;
}

const hr_mx_rule hr_mx_recurrent_rules[] = {{"RNN", rnn, NULL, HR_MX_RECURRENT}, {0}};
