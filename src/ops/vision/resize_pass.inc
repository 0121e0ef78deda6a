/* One pass of interpolation, for the element type T. */

/* Along the innermost axis. `taps` is a constant where this is inlined. */
static inline void TYPED(gather_row)(const pass *p, int taps, const T *restrict in,
                                     T *restrict out) {
    const int32_t *indices = p->indices;
    const T *weights = p->weights;
    for (int64_t o = 0; o < p->out; o++) {
        T sum = weights[o * taps] * in[indices[o * taps]];
        for (int t = 1; t < taps; t++) sum += weights[o * taps + t] * in[indices[o * taps + t]];
        out[o] = sum;
    }
}

static void TYPED(gather_rows)(void *argument, int64_t begin, int64_t end, int thread) {
    const pass *p = argument;
    for (int64_t row = begin; row < end; row++) {
        const T *in = (const T *)p->from + row * p->in;
        T *out = (T *)p->to + row * p->out;
        if (p->taps == 2)
            TYPED(gather_row)(p, 2, in, out);
        else if (p->taps == 4)
            TYPED(gather_row)(p, 4, in, out);
        else
            TYPED(gather_row)(p, p->taps, in, out);
    }
}

/* Along any other axis, whole rows are blended, two taps at a time. */
static void TYPED(blend_rows)(void *argument, int64_t begin, int64_t end, int thread) {
    const pass *p = argument;
    int64_t length = p->inner, o = begin % p->out;
    const T *in = (const T *)p->from + begin / p->out * p->in * length;
    for (int64_t row = begin; row < end; row++) {
        T *restrict out = (T *)p->to + row * length;
        const int32_t *indices = p->indices + o * p->taps;
        const T *weights = (const T *)p->weights + o * p->taps;
        for (int t = 0; t < p->taps; t += 2) {
            const T *a = in + indices[t] * length, *b = in + indices[t + 1] * length;
            T u = weights[t], v = weights[t + 1];
            if (t == 0)
                for (int64_t i = 0; i < length; i++) out[i] = u * a[i] + v * b[i];
            else
                for (int64_t i = 0; i < length; i++) out[i] += u * a[i] + v * b[i];
        }
        if (++o < p->out) continue;
        o = 0;
        in += p->in * length;
    }
}

static void TYPED(round_all)(T *values, int64_t count, T low, T high) {
    for (int64_t i = 0; i < count; i++) {
        const T value = values[i] < low ? low : values[i] > high ? high : values[i];
        /* Floats here hold at most 16 bits, so adding this rounds them without a call. */
        values[i] = _Generic((T)0, float : value + 0x1.8p23f - 0x1.8p23f, default : rint(value));
    }
}
