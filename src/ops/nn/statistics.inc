/* Loops over runs of one element type T. Sums are kept in f64, in lanes so that they vectorise. */

static double TYPED(sum)(const void *data, const hr_runs *runs) {
    double lanes[LANES] = {0};
    for (int64_t run = 0; run < runs->count; run++) {
        const T *x = (const T *)data + runs->first + run * runs->stride;
        int64_t i = 0;
        for (; i + LANES <= runs->length; i += LANES)
            for (int lane = 0; lane < LANES; lane++) lanes[lane] += x[i + lane];
        for (; i < runs->length; i++) lanes[0] += x[i];
    }
    return total(lanes);
}

/* The sum of (a - a_mean) (b - b_mean). */
static double TYPED(dot)(const void *a_data, double a_mean, const void *b_data, double b_mean,
                         const hr_runs *runs) {
    double lanes[LANES] = {0};
    for (int64_t run = 0; run < runs->count; run++) {
        int64_t start = runs->first + run * runs->stride, i = 0;
        const T *a = (const T *)a_data + start, *b = (const T *)b_data + start;
        for (; i + LANES <= runs->length; i += LANES)
            for (int lane = 0; lane < LANES; lane++)
                lanes[lane] += (a[i + lane] - a_mean) * (b[i + lane] - b_mean);
        for (; i < runs->length; i++) lanes[0] += (a[i] - a_mean) * (b[i] - b_mean);
    }
    return total(lanes);
}

/* y = affine(x), plus gain * extra where that is given. */
static void TYPED(map)(void *y_data, const void *x_data, hr_affine affine, const void *extra_data,
                       double extra_gain, const hr_runs *runs) {
    T *y = y_data, mean = (T)affine.mean, factor = (T)affine.factor, shift = (T)affine.shift,
      gain = (T)extra_gain;
    const T *x = x_data, *extra = extra_data;
    for (int64_t run = 0; run < runs->count; run++) {
        int64_t begin = runs->first + run * runs->stride, end = begin + runs->length;
        if (extra)
            for (int64_t i = begin; i < end; i++)
                y[i] = (x[i] - mean) * factor + shift + gain * extra[i];
        else
            for (int64_t i = begin; i < end; i++) y[i] = (x[i] - mean) * factor + shift;
    }
}
