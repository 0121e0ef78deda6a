/* One step back through each cell, for the element type T. The gates of a row are replaced with the
 * gradients of their sums, and its `dh` with the part that does not pass through R. */

static void TYPED(add_row)(const unwinding *u, char *state, int64_t row, int output) {
    const hr_tensor *grad = hr_call_input(u->call, FIRST_GRAD + output);
    int64_t size = u->s.layer.hidden_size,
            place = place_of(&u->s, row, u->s.layer.steps, u->s.step);
    for (int64_t i = 0; grad && i < size; i++)
        ((T *)state)[row * size + i] += ((const T *)grad->data)[place * size + i];
}

static void TYPED(back_rnn)(const unwinding *u, int64_t row) {
    const sweep *s = &u->s;
    int64_t size = s->layer.hidden_size;
    T *gate = (T *)s->step_sums + row * s->sums_stride, *dh = (T *)u->dh + row * size;
    for (int64_t i = 0; i < size; i++) {
        gate[i] = (T)(dh[i] * slope(&s->functions[0], gate[i]));
        dh[i] = 0;
    }
}

/* With linear_before_reset, the product with R in `extra_after` becomes its gradient too. */
static void TYPED(back_gru)(const unwinding *u, int64_t row) {
    const sweep *s = &u->s;
    int64_t size = s->layer.hidden_size, at = row_in_x(s, row) * size;
    T *update = (T *)s->step_sums + row * s->sums_stride, *reset = update + size,
      *candidate = reset + size;
    T *dh = (T *)u->dh + row * size, *linear = (T *)s->extra_after + at;
    const T *before = (const T *)s->hidden_before + at;
    for (int64_t i = 0; i < size; i++) {
        T z = update[i];
        update[i] = (T)(dh[i] * (before[i] - candidate[i]) * slope(&s->functions[0], z));
        candidate[i] = (T)(dh[i] * (1 - z) * slope(&s->functions[1], candidate[i]));
        dh[i] *= z;
        if (!s->layer.linear_before_reset) continue;
        T through_linear = candidate[i] * reset[i];
        reset[i] = (T)(candidate[i] * linear[i] * slope(&s->functions[0], reset[i]));
        linear[i] = through_linear;
    }
}

/* Otherwise the reset gate waits for the gradient of the state that it has scaled, in `work`. */
static void TYPED(back_reset)(const unwinding *u, int64_t row) {
    const sweep *s = &u->s;
    int64_t size = s->layer.hidden_size;
    T *reset = (T *)s->step_sums + row * s->sums_stride + size, *dh = (T *)u->dh + row * size;
    const T *before = (const T *)s->hidden_before + row_in_x(s, row) * size,
            *scaled = (const T *)u->work + row * size;
    for (int64_t i = 0; i < size; i++) {
        dh[i] += scaled[i] * reset[i];
        reset[i] = (T)(scaled[i] * before[i] * slope(&s->functions[0], reset[i]));
    }
}

static void TYPED(back_lstm)(const unwinding *u, int64_t row) {
    const sweep *s = &u->s;
    const hr_gate_function *f = s->functions;
    int64_t size = s->layer.hidden_size, at = row_in_x(s, row) * size;
    T *input = (T *)s->step_sums + row * s->sums_stride, *output = input + size,
      *forget = output + size, *candidate = forget + size;
    T *dh = (T *)u->dh + row * size, *dc = (T *)u->dc + row * size,
      *squashed = (T *)u->work + row * size;
    T *dp = (T *)u->call->out[D_PEEPHOLES]->data + 3 * size * s->direction;
    const T *before = (const T *)s->extra_before + at, *cell = (const T *)s->extra_after + at,
            *peepholes = s->peepholes;
    memcpy(squashed, cell, size * sizeof(T));
    hr_sweep_activate(s, &f[2], squashed, size);
    for (int64_t i = 0; i < size; i++) {
        double d_output = dh[i] * squashed[i] * slope(&f[0], output[i]);
        double d_cell = dc[i] + dh[i] * output[i] * slope(&f[2], squashed[i]) +
                        (peepholes ? d_output * peepholes[size + i] : 0);
        double d_kept = d_cell * before[i], is_coupled = s->layer.couples_input_forget;
        double d_input = (d_cell * candidate[i] - is_coupled * d_kept) * slope(&f[0], input[i]);
        double d_forget = (1 - is_coupled) * d_kept * slope(&f[0], forget[i]);
        dc[i] = (T)(d_cell * forget[i] +
                    (peepholes ? d_input * peepholes[i] + d_forget * peepholes[2 * size + i] : 0));
        dh[i] = 0;
        candidate[i] = (T)(d_cell * input[i] * slope(&f[1], candidate[i]));
        input[i] = (T)d_input;
        output[i] = (T)d_output;
        forget[i] = (T)d_forget;
        dp[i] += input[i] * before[i];
        dp[size + i] += output[i] * cell[i];
        dp[2 * size + i] += forget[i] * before[i];
    }
}

static void TYPED(back_row)(const unwinding *u, int64_t row) {
    TYPED(add_row)(u, u->dh, row, Y);
    TYPED(add_row)(u, u->dc, row, CELLS);
    if (u->s.layer.cell == HR_CELL_RNN) TYPED(back_rnn)(u, row);
    if (u->s.layer.cell == HR_CELL_GRU) TYPED(back_gru)(u, row);
    if (u->s.layer.cell == HR_CELL_LSTM) TYPED(back_lstm)(u, row);
}

static void TYPED(add_columns)(void *sums, hr_matrix matrix, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i++)
            ((T *)sums)[i] += ((const T *)matrix.data)[row * matrix.row_stride + i];
}
