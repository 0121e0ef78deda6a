/* Recurrent layers: `rnn` on padded batches, and Fluid's `lstm` and `gru` over a LoD. */
#include "formats/paddle/rules/sequence.h"

typedef struct cell {
    const char *mode, *op;
    int gates;
    int64_t order[4]; /* for each of the IR's gates, where Paddle has it */
    const char *activation;
} cell;

/* The rows of a matrix, or the elements of a vector, in the IR's order of gates. The result is
 * [1, rows, columns] or [1, elements]. */
static hr_value *order_gates(hr_pd_translation *t, hr_value *x, const cell *kind) {
    hr_emitter *e = t->e;
    hr_value *by_gate = reshape(e, x, HR_INTS(e, kind->gates, -1));
    hr_value *ordered = gather(e, by_gate, 0, hr_emit_ints(e, kind->order, kind->gates));
    return reshape(e, ordered, concat(e, 0, HR_IN(HR_INTS(e, 1), shape_of(e, x))));
}

typedef struct stack {
    const cell *kind;
    int directions, weight_count;
    hr_value **weights; /* (input, recurrent) for each layer and direction; then biases likewise */
    hr_value *lengths, *first_states[2], *last_states[2];
} stack;

/* Joins the directions of every second weight from `index` on. */
static hr_value *both_directions(hr_pd_translation *t, const stack *s, int index) {
    hr_value *parts[2];
    for (int i = 0; i < s->directions; i++)
        parts[i] = order_gates(t, s->weights[index + 2 * i], s->kind);
    return concat(t->e, 0, (hr_values){parts, s->directions});
}

static hr_value *stack_layer(hr_pd_translation *t, stack *s, int layer, hr_value *x) {
    hr_emitter *e = t->e;
    int first = layer * s->directions, weights = 2 * first, biases = s->weight_count / 2 + weights;
    int state_count = s->kind->gates == 4 ? 2 : 1;
    hr_value *states[2] = {0}, *results[3];
    for (int i = 0; i < state_count; i++)
        states[i] = slice(e, s->first_states[i], 0, first, first + s->directions);
    hr_value *bias =
        concat(e, 1, HR_IN(both_directions(t, s, biases), both_directions(t, s, biases + 1)));
    const char *activations[] = {s->kind->activation, s->kind->activation};
    hr_attr attrs[] = {hr_int("hidden_size", hr_get_int(t->attrs, "hidden_size", 0)),
                       hr_text("direction", s->directions == 2 ? "bidirectional" : "forward"),
                       s->kind->activation ? hr_texts("activations", activations, s->directions)
                                           : hr_int("linear_before_reset", 1)};
    hr_emit_many(e, s->kind->op,
                 HR_IN(x, both_directions(t, s, weights), both_directions(t, s, weights + 1), bias,
                       s->lengths, states[0], states[1]),
                 (hr_attrs){attrs, state_count == 2 ? 2 : 3}, results, 1 + state_count);
    for (int i = 0; i < state_count; i++)
        s->last_states[i] =
            layer ? concat(e, 0, HR_IN(s->last_states[i], results[1 + i])) : results[1 + i];
    if (s->directions == 1) return squeeze(e, results[0], 1);
    return reshape(e, hr_pd_move_axis(t, results[0], 1, 2), HR_INTS(e, 0, 0, -1));
}

static hr_value *rnn(hr_pd_translation *t, hr_value *x) {
    static const cell cells[] = {{"LSTM", "LSTM", 4, {0, 3, 1, 2}},
                                 {"GRU", "GRU", 3, {1, 0, 2}},
                                 {"RNN_TANH", "RNN", 1, {0}, "Tanh"},
                                 {"RNN_RELU", "RNN", 1, {0}, "Relu"}};
    stack s = {.directions = hr_get_int(t->attrs, "is_bidirec", 0) ? 2 : 1,
               .lengths = hr_pd_vector(t, "SequenceLength", HR_I32)};
    for (int i = 0; i < HR_COUNT_OF(cells); i++)
        if (hr_text_is(t->attrs, "mode", cells[i].mode)) s.kind = &cells[i];
    if (!s.kind)
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "the mode '%s' is not supported",
                         hr_get_text(t->attrs, "mode", ""));
    int state_count;
    hr_value **states = hr_pd_input_list(t, "PreState", &state_count);
    s.weights = hr_pd_input_list(t, "WeightList", &s.weight_count);
    int64_t layers = hr_get_int(t->attrs, "num_layers", 1);
    if (layers < 1 || layers > s.weight_count || s.weight_count != 4 * layers * s.directions ||
        state_count != (s.kind->gates == 4 ? 2 : 1))
        return HR_REFUSE(t->e, HR_BAD_FILE,
                         "%d weights and %d states do not make %" PRId64 " layers of %s",
                         s.weight_count, state_count, layers, s.kind->mode);
    for (int i = 0; i < state_count; i++) s.first_states[i] = states[i];
    for (int layer = 0; layer < layers; layer++) x = stack_layer(t, &s, layer, x);
    for (int i = 0; i < state_count; i++) hr_pd_set_output(t, "State", i, s.last_states[i]);
    return x;
}

static const char *activation(hr_pd_translation *t, const char *key, const char *fallback) {
    static const char *const names[][2] = {
        {"sigmoid", "Sigmoid"}, {"tanh", "Tanh"}, {"relu", "Relu"}, {"identity", "Affine"}};
    const char *name = hr_get_text(t->attrs, key, fallback);
    for (int i = 0; i < HR_COUNT_OF(names); i++)
        if (strcmp(name, names[i][0]) == 0) return names[i][1];
    HR_REFUSE(t->e, HR_UNSUPPORTED, "%s is '%s'; expected sigmoid, tanh, relu or identity", key,
              name);
    return "";
}

/* gates = x * matrix + bias */
typedef struct projection {
    hr_value *x, *matrix, *bias;
} projection;

static bool has_constant_operand(const hr_node *node, const char *op, int rank) {
    return hr_node_is(node, op) && node->inputs[1]->is_constant &&
           node->inputs[1]->tensor.shape.rank == rank && node->inputs[0]->tensor.shape.rank == 2;
}

/* Fluid's layers take their input already multiplied, while the IR's do that themselves. So the
 * `fc` before them is taken in; failing that, they multiply by the identity. */
static projection find_projection(hr_pd_translation *t, hr_value *gates, hr_value *width) {
    hr_emitter *e = t->e;
    const hr_node *node = gates->producer;
    hr_value *bias = expand(e, hr_emit_scalar_like(e, gates, 0), width);
    const hr_node *product =
        has_constant_operand(node, "Add", 1) ? node->inputs[0]->producer : node;
    if (has_constant_operand(product, "MatMul", 2))
        return (projection){product->inputs[0], product->inputs[1],
                            product == node ? bias : add(e, bias, node->inputs[1])};
    hr_value *square = expand(e, bias, concat(e, 0, HR_IN(width, width)));
    return (projection){gates, hr_emit_unary(e, "EyeLike", square), bias};
}

/* Fluid keeps gates along the last axis, and `signs` scales each of them. */
static hr_value *fluid_gates(hr_pd_translation *t, hr_value *x, hr_value *signs, const cell *kind) {
    if (signs) x = multiply(t->e, x, signs);
    return order_gates(t, hr_pd_move_axis(t, x, -1, 0), kind);
}

static hr_value *first_state(hr_pd_translation *t, const char *key) {
    hr_value *state = hr_pd_optional(t, key);
    return state ? unsqueeze(t->e, state, 0) : NULL;
}

typedef struct fluid_layer {
    cell kind;
    hr_value *recurrent; /* [H, gates * H] */
    hr_value *signs, *peepholes;
    const char *activations[3];
} fluid_layer;

static hr_value *run_over_lod(hr_pd_translation *t, hr_value *gates, const fluid_layer *layer) {
    hr_emitter *e = t->e;
    static const double ones[] = {1, 1, 1}, zeros[] = {0, 0, 0};
    if (hr_pd_rank(t, layer->recurrent) != 2)
        return HR_REFUSE(t->e, HR_BAD_FILE, "its weight is no matrix");
    const int64_t *dims = layer->recurrent->tensor.shape.dims;
    int activation_count = layer->kind.gates - 1, affine_count = 0;
    for (int i = 0; i < activation_count; i++)
        affine_count += strcmp(layer->activations[i], "Affine") == 0;
    projection input = find_projection(t, gates, HR_INTS(e, dims[1]));
    hr_value *own_bias = hr_pd_optional(t, "Bias"), *offsets = hr_pd_offsets(t, t->lod, 0);
    own_bias = own_bias ? slice(e, as_vector(e, own_bias), 0, 0, dims[1]) : times(e, input.bias, 0);
    hr_value *bias = concat(e, 1,
                            HR_IN(fluid_gates(t, input.bias, layer->signs, &layer->kind),
                                  fluid_gates(t, own_bias, layer->signs, &layer->kind)));
    hr_attr attrs[] = {
        hr_int("hidden_size", dims[0]),
        hr_text("direction", hr_get_int(t->attrs, "is_reverse", 0) ? "reverse" : "forward"),
        hr_texts("activations", layer->activations, activation_count),
        hr_floats("activation_alpha", ones, affine_count),
        hr_floats("activation_beta", zeros, affine_count)};
    bool wants_cells = hr_pd_wants(t, "Cell");
    hr_value *results[4];
    hr_emit_many(e, wants_cells ? "LSTMWithCells" : layer->kind.op,
                 HR_IN(hr_pd_to_steps(t, input.x, offsets, NULL),
                       fluid_gates(t, input.matrix, layer->signs, &layer->kind),
                       fluid_gates(t, layer->recurrent, layer->signs, &layer->kind), bias,
                       hr_emit_cast(e, hr_pd_lengths(t, offsets), HR_I32), first_state(t, "H0"),
                       first_state(t, "C0"), layer->peepholes),
                 (hr_attrs){attrs, affine_count ? 5 : 3}, results, wants_cells ? 4 : 1);
    hr_pd_set_lod(t, t->lod);
    if (wants_cells)
        hr_pd_set_output(t, "Cell", 0,
                         hr_pd_from_steps(t, squeeze(e, results[3], 1), offsets, gates));
    return hr_pd_from_steps(t, squeeze(e, results[0], 1), offsets, gates);
}

/* Gates are candidate, input, forget, output; the peepholes of the last three follow the bias. */
static hr_value *lstm(hr_pd_translation *t, hr_value *gates) {
    hr_emitter *e = t->e;
    fluid_layer layer = {.kind = {.op = "LSTM", .gates = 4, .order = {1, 3, 2, 0}},
                         .recurrent = hr_pd_input(t, "Weight"),
                         .activations = {activation(t, "gate_activation", "sigmoid"),
                                         activation(t, "candidate_activation", "tanh"),
                                         activation(t, "cell_activation", "tanh")}};
    if (hr_get_int(t->attrs, "use_peepholes", 1)) {
        hr_value *by_gate = reshape(e, hr_pd_input(t, "Bias"), HR_INTS(e, 7, -1));
        layer.peepholes = reshape(e, gather(e, by_gate, 0, HR_INTS(e, 4, 6, 5)), HR_INTS(e, 1, -1));
    }
    return run_over_lod(t, gates, &layer);
}

/* The weight is declared [H, 3H], but lies in memory as [H, 2H] for the update and reset gates and
 * then [H, H] for the candidate. */
static hr_value *gru(hr_pd_translation *t, hr_value *gates) {
    hr_emitter *e = t->e;
    hr_value *weight = hr_pd_input(t, "Weight"), *size = dim_of(e, weight, 0);
    hr_value *thirds = reshape(e, weight, HR_INTS(e, 3, -1)),
             *shape = concat(e, 0, HR_IN(size, HR_INTS(e, -1)));
    hr_value *parts[] = {reshape(e, slice(e, thirds, 0, 0, 2), shape),
                         reshape(e, slice(e, thirds, 0, 2, 3), shape)};
    fluid_layer layer = {.kind = {.op = "GRU", .gates = 3, .order = {0, 1, 2}},
                         .recurrent = concat(e, 1, (hr_values){parts, 2}),
                         .activations = {activation(t, "gate_activation", "sigmoid"),
                                         activation(t, "activation", "tanh")}};
    if (hr_get_int(t->attrs, "origin_mode", 0)) return run_over_lod(t, gates, &layer);
    /* The update gate weighs the candidate, not the old state, and 1 - sigmoid(x)
     * is sigmoid(-x). */
    if (strcmp(layer.activations[0], "Sigmoid") != 0)
        return HR_REFUSE(t->e, HR_UNSUPPORTED, "gates other than sigmoid need origin_mode");
    hr_value *signs =
        unsqueeze(e, vector_of(e, weight->tensor.dtype, (const double[]){-1, 1, 1}, 3), 1);
    layer.signs = as_vector(e, expand(e, signs, size));
    return run_over_lod(t, gates, &layer);
}

const hr_pd_rule hr_pd_recurrent_rules[] = {
    {"rnn", "rnn", "Input PreState WeightList SequenceLength", "Out DropoutState State", rnn},
    {"lstm", "", "Input", "Hidden", lstm},
    {"gru", "", "Input", "Hidden", gru},
    {0}};
