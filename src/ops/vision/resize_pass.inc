/* One pass of interpolation, for the element type REAL. */

/* Along the innermost axis. `taps` is a constant where this is inlined. */
static inline void TYPED(gather_row)(const pass *p, int taps, const REAL *restrict in, REAL *restrict out) {
    const int32_t *indices = p->indices;
    const REAL *weights = p->weights;
    for (int64_t o = 0; o < p->out; o++) {
        REAL sum = weights[o * taps] * in[indices[o * taps]];
        for (int t = 1; t < taps; t++) sum += weights[o * taps + t] * in[indices[o * taps + t]];
        out[o] = sum;
    }
}

static void TYPED(gather_rows)(void *argument, int64_t begin, int64_t end, int thread) {
    const pass *p = argument;
    for (int64_t row = begin; row < end; row++) {
        const REAL *in = (const REAL *)p->from + row * p->in;
        REAL *out = (REAL *)p->to + row * p->out;
        if (p->taps == 2) TYPED(gather_row)(p, 2, in, out);
        else if (p->taps == 4) TYPED(gather_row)(p, 4, in, out);
        else TYPED(gather_row)(p, p->taps, in, out);
    }
}

/* Along any other axis, whole rows are blended, two taps at a time. */
static void TYPED(blend_rows)(void *argument, int64_t begin, int64_t end, int thread) {
    const pass *p = argument;
    int64_t length = p->inner, o = begin % p->out;
    const REAL *in = (const REAL *)p->from + begin / p->out * p->in * length;
    for (int64_t row = begin; row < end; row++) {
        REAL *restrict out = (REAL *)p->to + row * length;
        const int32_t *indices = p->indices + o * p->taps;
        const REAL *weights = (const REAL *)p->weights + o * p->taps;
        for (int t = 0; t < p->taps; t += 2) {
            const REAL *a = in + indices[t] * length, *b = in + indices[t + 1] * length;
            REAL u = weights[t], v = weights[t + 1];
            if (t == 0) for (int64_t i = 0; i < length; i++) out[i] = u * a[i] + v * b[i];
            else for (int64_t i = 0; i < length; i++) out[i] += u * a[i] + v * b[i];
        }
        if (++o < p->out) continue;
        o = 0;
        in += p->in * length;
    }
}

static void TYPED(round_all)(REAL *values, int64_t count, REAL low, REAL high) {
    for (int64_t i = 0; i < count; i++) {
        REAL value = (REAL)rint(values[i]);
        values[i] = value < low ? low : value > high ? high : value;
    }
}

#undef REAL
#undef TYPED
