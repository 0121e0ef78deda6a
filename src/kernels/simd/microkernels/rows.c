/* Microkernels that reduce or mix whole rows. */
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/microkernels/fold.h"

HR_INLINE void normalize_vector(float *y, const float *x, const float *scale, const float *bias,
                                float mean, float inverse, int64_t i, int64_t count) {
    const vec scaled = (load_some(x + i, count) - mean) * inverse * load_some(scale + i, count);
    store_some(y + i, bias ? scaled + load_some(bias + i, count) : scaled, count);
}

void HR_FOR_ISA(layer_norm)(float *y, const float *x, const float *scale, const float *bias,
                            float epsilon, int64_t rows, int64_t length) {
    for (int64_t count; rows > 0; rows -= count) {
        const hr_rows some = {(float *)x, length};
        float means[LANES] = {0}, inverses[LANES];
        count = hr_min(rows, rows_in_cache(length));
        for (int64_t r = 0; r < count; r++) means[r] = x[r * length]; /* exact for a constant row */
        const vec rest = fold_some_runs(HR_FOLD_SUM, some, count, length, means) / (float)length;
        store(means, load(means) + rest);
        const vec squares = fold_some_runs(HR_FOLD_SQUARES, some, count, length, means);
        store(inverses, 1.0f / square_root(squares / (float)length + epsilon));
        for (int64_t r = 0; r < count; r++, x += length, y += length) {
            const float mean = means[r], inverse = inverses[r];
            int64_t i = 0;
            for (; i + LANES <= length; i += LANES)
                normalize_vector(y, x, scale, bias, mean, inverse, i, LANES);
            if (i < length) normalize_vector(y, x, scale, bias, mean, inverse, i, length - i);
        }
    }
}

enum { RUN = 4096 }; /* keeps the rounding of a long sum small */

HR_INLINE float sum_in_runs(hr_fold fold, const float *x, int64_t length, float centre) {
    double total = 0;
    for (int64_t i = 0; i < length; i += RUN)
        total += sum_of_lanes(fold_run(fold, x + i, hr_min(RUN, length - i), centre));
    return (float)total;
}

HR_INLINE void fold_rows(hr_fold fold, float *y, hr_rows x, const float *centres, int64_t rows,
                         int64_t columns, float divisor) {
    const bool is_one_by_one = fold < HR_FOLD_MAX && columns > RUN / 16;
    for (int64_t r = 0; is_one_by_one && r < rows; r++)
        y[r] = sum_in_runs(fold, x.data + r * x.pitch, columns, centres ? centres[r] : 0) / divisor;
    for (int64_t r = 0; !is_one_by_one && r < rows; r += LANES)
        store_some(y + r,
                   fold_some_runs(fold, (hr_rows){x.data + r * x.pitch, x.pitch},
                                  hr_min(LANES, rows - r), columns, centres ? centres + r : NULL) /
                       divisor,
                   rows - r);
}

HR_INLINE void fold_vectors(hr_fold fold, int vectors, int64_t last, float *y, hr_rows x,
                            const float *centres, int64_t rows, int64_t c, float divisor) {
    vec parts[4], middles[4];
    HR_UNROLL
    for (int v = 0; v < vectors; v++) {
        parts[v] = splat(neutral_of(fold));
        middles[v] = centres ? load_some(centres + c + v * LANES, last) : splat(0);
    }
    for (int64_t r = 0; r < rows; r++) {
        HR_UNROLL
        for (int v = 0; v < vectors; v++)
            parts[v] = with_term(fold, parts[v],
                                 load_some(x.data + r * x.pitch + c + v * LANES, last), middles[v]);
    }
    HR_UNROLL
    for (int v = 0; v < vectors; v++) {
        const vec all = joined(fold, load_some(y + c + v * LANES, last), parts[v]);
        store_some(y + c + v * LANES, divisor == 1 ? all : all / divisor, last);
    }
}

/* By bands of rows, which stay in cache and keep the rounding of a long sum small. */
HR_INLINE void fold_columns(hr_fold fold, float *y, hr_rows x, const float *centres, int64_t rows,
                            int64_t columns, float divisor) {
    enum { BAND = 64 };
    for (int64_t c = 0; c < columns; c += LANES)
        store_some(y + c, splat(neutral_of(fold)), columns - c);
    for (; rows > 0; rows -= BAND) {
        const float by = rows > BAND ? 1 : divisor;
        const int64_t band = hr_min(BAND, rows);
        int64_t c = 0;
        for (; c + 4 * LANES <= columns; c += 4 * LANES)
            fold_vectors(fold, 4, LANES, y, x, centres, band, c, by);
        for (; c + 2 * LANES <= columns; c += 2 * LANES)
            fold_vectors(fold, 2, LANES, y, x, centres, band, c, by);
        for (; c < columns; c += LANES)
            fold_vectors(fold, 1, columns - c, y, x, centres, band, c, by);
        x.data += band * x.pitch;
    }
}

#define FOR_EACH_FOLD(name)                                                                        \
    void HR_FOR_ISA(name)(hr_fold fold, float *y, hr_rows x, const float *centres, int64_t rows,   \
                          int64_t columns, float divisor) {                                        \
        if (fold == HR_FOLD_SUM) name(HR_FOLD_SUM, y, x, centres, rows, columns, divisor);         \
        if (fold == HR_FOLD_SQUARES) name(HR_FOLD_SQUARES, y, x, centres, rows, columns, divisor); \
        if (fold == HR_FOLD_MAX) name(HR_FOLD_MAX, y, x, NULL, rows, columns, 1);                  \
        if (fold == HR_FOLD_MIN) name(HR_FOLD_MIN, y, x, NULL, rows, columns, 1);                  \
    }

FOR_EACH_FOLD(fold_rows)
FOR_EACH_FOLD(fold_columns)

HR_INLINE void resample_vector(int taps, float *y, const float *const *from, const float *weights,
                               int64_t c, int64_t count) {
    vec sum = load_some(from[0] + c, count);
    if (taps > 1) sum *= weights[0];
    HR_UNROLL
    for (int t = 1; t < taps; t++) sum += load_some(from[t] + c, count) * weights[t];
    store_some(y + c, sum, count);
}

HR_INLINE void resample(int taps, hr_rows y, hr_rows x, const int32_t *indices,
                        const float *weights, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++, y.data += y.pitch) {
        const float *from[4];
        float own[4];
        HR_UNROLL
        for (int t = 0; t < taps; t++) {
            from[t] = x.data + indices[r * taps + t] * x.pitch;
            own[t] = weights[r * taps + t];
        }
        int64_t c = 0;
        for (; c + LANES <= columns; c += LANES) resample_vector(taps, y.data, from, own, c, LANES);
        if (c < columns) resample_vector(taps, y.data, from, own, c, columns - c);
    }
}

void HR_FOR_ISA(resample)(hr_rows y, hr_rows x, const int32_t *indices, const float *weights,
                          int taps, int64_t rows, int64_t columns) {
    if (taps == 1)
        resample(1, y, x, indices, weights, rows, columns);
    else if (taps == 2)
        resample(2, y, x, indices, weights, rows, columns);
    else
        resample(4, y, x, indices, weights, rows, columns);
}

/* The first `held` sources and weights stay in registers. */
HR_INLINE void blend_holding(int held, float *y, const float *const *sources, const float *weights,
                             int count, int64_t length) {
    const float *from[4];
    vec factors[4];
    HR_UNROLL
    for (int k = 0; k < held; k++) {
        from[k] = sources[k];
        factors[k] = splat(weights[k]);
    }
    for (int64_t i = 0; i < length; i += LANES) {
        vec sum = load_some(from[0] + i, length - i) * factors[0];
        HR_UNROLL
        for (int k = 1; k < held; k++) sum += load_some(from[k] + i, length - i) * factors[k];
        for (int k = held; k < count; k++)
            sum += load_some(sources[k] + i, length - i) * weights[k];
        store_some(y + i, sum, length - i);
    }
}

void HR_FOR_ISA(blend)(float *y, const float *const *sources, const float *weights, int count,
                       int64_t length) {
    if (count == 2)
        blend_holding(2, y, sources, weights, 2, length);
    else if (count == 3)
        blend_holding(3, y, sources, weights, 3, length);
    else if (count == 4)
        blend_holding(4, y, sources, weights, 4, length);
    else
        blend_holding(1, y, sources, weights, count, length);
}
