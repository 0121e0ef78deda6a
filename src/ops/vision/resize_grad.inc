/* Planes [begin, end) of one pass, for the element type T. */
static void TYPED(spread_planes)(void *argument, int64_t begin, int64_t end, int thread) {
    const pass *p = argument;
    int64_t length = p->inner, taps = p->along->taps;
    for (int64_t plane = begin; plane < end; plane++) {
        const T *from = (const T *)p->from + plane * p->along->out * length;
        T *to = (T *)p->to + plane * p->along->in * length;
        memset(to, 0, p->along->in * length * sizeof(T));
        for (int64_t o = 0; o < p->along->out; o++, from += length)
            for (int64_t tap = o * taps; tap < (o + 1) * taps; tap++) {
                T weight = (T)p->weights[tap], *restrict row = to + p->indices[tap] * length;
                for (int64_t i = 0; i < length; i++) row[i] += weight * from[i];
            }
    }
}
