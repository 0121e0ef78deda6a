/* For one element type T. An item is up to LANES neighbouring lines along the axis, which are
 * worked on together so that memory is read in order. */

static inline void TYPED(forward_lines)(const job *j, int64_t offset, int64_t lanes, int64_t step) {
    const T *x = (const T *)j->call->in[0]->data + offset;
    T *y = (T *)j->call->out[0]->data + offset, largest[LANES], totals[LANES];
    /* The largest term, 1, is left out of the sum, or a log-probability near 0 would lose its
     * digits. `ties` counts the other terms that are 1, and `rest` adds up the smaller ones. */
    double rest[LANES], ties[LANES];
    int64_t end = j->length * step;
    for (int64_t l = 0; l < lanes; l++) {
        largest[l] = -INFINITY;
        rest[l] = 0;
        ties[l] = -1;
    }
    for (int64_t at = 0; at < end; at += step)
        for (int64_t l = 0; l < lanes; l++)
            largest[l] = x[at + l] > largest[l] ? x[at + l] : largest[l];
    for (int64_t at = 0; at < end; at += step)
        for (int64_t l = 0; l < lanes; l++) {
            T shifted = x[at + l] - largest[l];
            y[at + l] = exp(shifted);
            if (shifted == 0)
                ties[l]++;
            else
                rest[l] += y[at + l];
        }
    for (int64_t l = 0; l < lanes; l++)
        totals[l] = (T)(j->is_log ? log1p(ties[l] + rest[l]) : 1 / (1 + ties[l] + rest[l]));
    for (int64_t at = 0; at < end; at += step)
        for (int64_t l = 0; l < lanes; l++)
            y[at + l] = j->is_log ? x[at + l] - largest[l] - totals[l] : y[at + l] * totals[l];
}

static inline void TYPED(backward_lines)(const job *j, int64_t offset, int64_t lanes,
                                         int64_t step) {
    const T *dy = (const T *)j->call->in[0]->data + offset,
            *y = (const T *)j->call->in[1]->data + offset;
    T *dx = (T *)j->call->out[0]->data + offset;
    double sums[LANES];
    int64_t end = j->length * step;
    for (int64_t l = 0; l < lanes; l++) sums[l] = 0;
    for (int64_t at = 0; at < end; at += step)
        for (int64_t l = 0; l < lanes; l++)
            sums[l] += j->is_log ? dy[at + l] : dy[at + l] * y[at + l];
    for (int64_t at = 0; at < end; at += step)
        for (int64_t l = 0; l < lanes; l++)
            dx[at + l] = j->is_log ? dy[at + l] - exp(y[at + l]) * (T)sums[l]
                                   : y[at + l] * (dy[at + l] - (T)sums[l]);
}

static inline void TYPED(run_lines)(const job *j, int64_t offset, int64_t lanes, int64_t step) {
    if (j->call->in_count == 1)
        TYPED(forward_lines)(j, offset, lanes, step);
    else
        TYPED(backward_lines)(j, offset, lanes, step);
}

/* Flattened, so that the last axis gets loops of its own. */
__attribute__((flatten)) static void TYPED(run_items)(void *argument, int64_t begin, int64_t end,
                                                      int thread) {
    const job j = *(const job *)argument;
    int64_t per_slice = hr_ceil_div(j.inner, LANES);
    for (int64_t item = begin; item < end; item++) {
        if (j.inner == 1) {
            TYPED(run_lines)(&j, item * j.length, 1, 1);
            continue;
        }
        int64_t first = item % per_slice * LANES;
        int64_t offset = item / per_slice * j.length * j.inner + first;
        TYPED(run_lines)(&j, offset, hr_min(LANES, j.inner - first), j.inner);
    }
}
