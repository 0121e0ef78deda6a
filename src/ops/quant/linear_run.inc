/* One run between f32 and the integer type QUANTIZED. Types that are quantized here define LOWEST
 * and HIGHEST too. */

static void TYPED(dequantize)(const job *j, run r) {
    const QUANTIZED *restrict in = (const QUANTIZED *)j->x->data + r.first;
    float *restrict out = (float *)j->y->data + r.first;
    const float *scales = (const float *)j->scales->data + r.parameter;
    const QUANTIZED *zeros = j->zeros ? (const QUANTIZED *)j->zeros->data + r.parameter : NULL;
    if (!r.varies) {
        float scale = scales[0];
        QUANTIZED zero = zeros ? zeros[0] : 0;
        /* Apart, as differences of 64 bits do not vectorize. */
        for (int64_t i = 0; !zero && i < r.length; i++) out[i] = (float)in[i] * scale;
        for (int64_t i = 0; zero && i < r.length; i++)
            out[i] = (float)((DIFFERENCE)in[i] - zero) * scale;
    } else if (zeros) {
        for (int64_t i = 0; i < r.length; i++)
            out[i] = (float)((DIFFERENCE)in[i] - zeros[i]) * scales[i];
    } else {
        for (int64_t i = 0; i < r.length; i++) out[i] = (float)in[i] * scales[i];
    }
}

#ifdef HIGHEST
static void TYPED(quantize)(const job *j, run r) {
    const float *restrict in = (const float *)j->x->data + r.first;
    QUANTIZED *restrict out = (QUANTIZED *)j->y->data + r.first;
    const float *scales = (const float *)j->scales->data + r.parameter;
    const QUANTIZED *zeros = j->zeros ? (const QUANTIZED *)j->zeros->data + r.parameter : NULL;
    if (!r.varies) {
        float scale = scales[0];
        QUANTIZED zero = zeros ? zeros[0] : 0;
        for (int64_t i = 0; i < r.length; i++)
            out[i] = (QUANTIZED)to_step(in[i] / scale, zero, LOWEST, HIGHEST);
    } else if (zeros) {
        for (int64_t i = 0; i < r.length; i++)
            out[i] = (QUANTIZED)to_step(in[i] / scales[i], zeros[i], LOWEST, HIGHEST);
    } else {
        for (int64_t i = 0; i < r.length; i++)
            out[i] = (QUANTIZED)to_step(in[i] / scales[i], 0, LOWEST, HIGHEST);
    }
}
#endif

#undef QUANTIZED
#undef DIFFERENCE
#undef LOWEST
#undef HIGHEST
#undef TYPED
