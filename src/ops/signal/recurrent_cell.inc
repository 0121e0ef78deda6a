/* One step of each cell, for the element type T. */

static void TYPED(activate)(const hr_gate_function *function, double clip, T *values,
                            int64_t count) {
    T limit = (T)clip, alpha = (T)function->alpha, beta = (T)function->beta;
    hr_gate_kind kind = function->kind;
    for (int64_t i = 0; !isinf(clip) && i < count; i++)
        values[i] = values[i] < -limit ? -limit : values[i] > limit ? limit : values[i];
    for (int64_t i = 0; kind == HR_GATE_AFFINE && i < count; i++)
        values[i] = alpha * values[i] + beta;
    for (int64_t i = 0; kind == HR_GATE_SCALED_TANH && i < count; i++) values[i] *= beta;
    hr_strip strip = {formulas[kind], count, values, values, .p = alpha, .q = beta};
    if (kind != HR_GATE_AFFINE)
        hr_formula_apply(&strip, _Generic(limit, float : HR_F32, double : HR_F64));
    for (int64_t i = 0; kind == HR_GATE_SCALED_TANH && i < count; i++) values[i] *= alpha;
}

static void TYPED(add)(T *restrict sums, const T *restrict values, int64_t count) {
    for (int64_t i = 0; i < count; i++) sums[i] += values[i];
}

static void TYPED(add_products)(T *restrict sums, const T *a, const T *b, int64_t count) {
    for (int64_t i = 0; i < count; i++) sums[i] += a[i] * b[i];
}

/* Adds both halves of the bias to `count` gates' sums from `first` on. */
static void TYPED(add_bias)(const sweep *s, T *sums, int64_t first, int64_t count) {
    if (!s->bias) return;
    const T *bias = (const T *)s->bias + first;
    TYPED(add)(sums + first, bias, count);
    TYPED(add)(sums + first, bias + s->layer.gates * s->layer.hidden_size, count);
}

static void TYPED(update_rnn)(const sweep *s, int64_t row) {
    int64_t size = s->layer.hidden_size;
    T *sums = (T *)s->step_sums + row * s->sums_stride;
    TYPED(add_bias)(s, sums, 0, size);
    TYPED(activate)(&s->functions[0], s->layer.clip, sums, size);
    memcpy((T *)s->hidden + row * size, sums, size * sizeof(T));
}

static void TYPED(open_gru)(const sweep *s, int64_t row) {
    int64_t size = s->layer.hidden_size;
    T *sums = (T *)s->step_sums + row * s->sums_stride, *reset = (T *)s->extra + row * size;
    const T *hidden = (const T *)s->hidden + row * size;
    TYPED(add_bias)(s, sums, 0, 2 * size);
    TYPED(activate)(&s->functions[0], s->layer.clip, sums, 2 * size);
    for (int64_t i = 0; !s->layer.linear_before_reset && i < size; i++)
        reset[i] = sums[size + i] * hidden[i];
}

static void TYPED(update_gru)(const sweep *s, int64_t row) {
    int64_t size = s->layer.hidden_size;
    T *update = (T *)s->step_sums + row * s->sums_stride, *candidate = update + 2 * size;
    T *hidden = (T *)s->hidden + row * size, *linear = (T *)s->extra + row * size;
    if (s->layer.linear_before_reset) {
        if (s->bias) {
            TYPED(add)(candidate, (const T *)s->bias + 2 * size, size);
            TYPED(add)(linear, (const T *)s->bias + 5 * size, size);
        }
        TYPED(add_products)(candidate, update + size, linear, size);
    } else {
        TYPED(add_bias)(s, update, 2 * size, size);
    }
    TYPED(activate)(&s->functions[1], s->layer.clip, candidate, size);
    for (int64_t i = 0; i < size; i++)
        hidden[i] = (1 - update[i]) * candidate[i] + update[i] * hidden[i];
}

static void TYPED(update_lstm)(const sweep *s, int64_t row) {
    int64_t size = s->layer.hidden_size;
    double clip = s->layer.clip;
    T *input = (T *)s->step_sums + row * s->sums_stride;
    T *output = input + size, *forget = output + size, *candidate = forget + size;
    T *hidden = (T *)s->hidden + row * size, *cell = (T *)s->extra + row * size;
    const T *peepholes = s->peepholes;
    TYPED(add_bias)(s, input, 0, 4 * size);
    if (peepholes) {
        TYPED(add_products)(input, peepholes, cell, size);
        TYPED(add_products)(forget, peepholes + 2 * size, cell, size);
    }
    TYPED(activate)(&s->functions[0], clip, input, size);
    if (s->layer.couples_input_forget)
        for (int64_t i = 0; i < size; i++) forget[i] = 1 - input[i];
    else
        TYPED(activate)(&s->functions[0], clip, forget, size);
    TYPED(activate)(&s->functions[1], clip, candidate, size);
    for (int64_t i = 0; i < size; i++)
        hidden[i] = cell[i] = forget[i] * cell[i] + input[i] * candidate[i];
    if (peepholes) TYPED(add_products)(output, peepholes + size, cell, size);
    TYPED(activate)(&s->functions[0], clip, output, size);
    TYPED(activate)(&s->functions[2], INFINITY, hidden, size);
    for (int64_t i = 0; i < size; i++) hidden[i] *= output[i];
}

static row_function *const TYPED(updates)[] = {[HR_CELL_RNN] = TYPED(update_rnn),
                                               [HR_CELL_GRU] = TYPED(update_gru),
                                               [HR_CELL_LSTM] = TYPED(update_lstm)};
