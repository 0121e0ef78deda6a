/* Applying the queued taps, for the element type T. */

/* `width` channels from `first` on share the loads of the taps. It is a constant where inlined. */
static inline void TYPED(apply_to)(const hr_sampler *s, int64_t first, int width, bool takes_max) {
    int64_t in_stride = s->target.in_stride, out_stride = s->target.out_stride;
    const T *in = s->target.in;
    T *out = (T *)s->target.out + first * out_stride + s->written;
    for (int point = 0, tap = 0; point < s->point_count; point++) {
        int end = s->ends[point];
        T results[WIDTH], start = takes_max && tap < end ? -INFINITY : 0;
        for (int c = 0; c < width; c++)
            results[c] = point == 0 && s->resumes ? out[c * out_stride] : start;
        for (; tap < end; tap++) {
            const T *at = in + first * in_stride + s->offsets[tap];
            for (int c = 0; c < width; c++) {
                T value = s->TYPED(weights)[tap] * at[c * in_stride];
                if (takes_max)
                    results[c] = value > results[c] || isnan(value) ? value : results[c];
                else
                    results[c] += value;
            }
        }
        for (int c = 0; c < width; c++) out[c * out_stride + point] = results[c];
    }
}

static void TYPED(apply)(const hr_sampler *s) {
    int64_t channel = 0;
    for (; channel + WIDTH <= s->target.channels; channel += WIDTH)
        if (s->target.takes_max)
            TYPED(apply_to)(s, channel, WIDTH, true);
        else
            TYPED(apply_to)(s, channel, WIDTH, false);
    for (; channel < s->target.channels; channel++)
        TYPED(apply_to)(s, channel, 1, s->target.takes_max);
}
