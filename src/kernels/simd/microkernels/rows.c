/* Microkernels that reduce or mix whole rows. */
#include "base/integer.h"
#include "kernels/simd/microkernels/declarations.h"

/* The sum of x - centre, or of its squares. */
HR_INLINE float sum_about(const float *x, int64_t length, float centre, bool squares) {
    vec sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 * LANES <= length; i += 4 * LANES) {
        HR_UNROLL
        for (int v = 0; v < 4; v++) {
            vec term = load(x + i + v * LANES) - centre;
            sums[v] += squares ? term * term : term;
        }
    }
    for (; i < length; i += LANES) {
        vec term = load_end(x + i, length - i, centre) - centre;
        sums[0] += squares ? term * term : term;
    }
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

void HR_FOR_ISA(layer_norm)(float *y, const float *x, const float *scale, const float *bias,
                            float epsilon, int64_t rows, int64_t length) {
    for (int64_t r = 0; r < rows; r++, x += length, y += length) {
        float mean =
            x[0] + sum_about(x, length, x[0], false) / (float)length; /* exact for a constant row */
        float inverse = 1 / sqrtf(sum_about(x, length, mean, true) / (float)length + epsilon);
        for (int64_t i = 0; i < length; i += LANES) {
            vec scaled =
                (load_some(x + i, length - i) - mean) * inverse * load_some(scale + i, length - i);
            store_some(y + i, bias ? scaled + load_some(bias + i, length - i) : scaled, length - i);
        }
    }
}

float HR_FOR_ISA(sum)(const float *x, int64_t length) {
    enum { RUN = 4096 }; /* keeps the rounding of a long sum small */
    double total = 0;
    for (int64_t i = 0; i < length; i += RUN)
        total += sum_about(x + i, hr_min(RUN, length - i), 0, false);
    return (float)total;
}

HR_INLINE void add_columns(int vectors, int64_t last, float *y, hr_rows x, const float *centres,
                           int64_t rows, int64_t c, float divisor) {
    vec sums[4] = {0};
    for (int64_t r = 0; r < rows; r++) {
        HR_UNROLL
        for (int v = 0; v < vectors; v++) {
            vec term = load_some(x.data + r * x.pitch + c + v * LANES, last);
            if (centres) term -= load_some(centres + c + v * LANES, last);
            sums[v] += centres ? term * term : term;
        }
    }
    HR_UNROLL
    for (int v = 0; v < vectors; v++)
        store_some(y + c + v * LANES, (load_some(y + c + v * LANES, last) + sums[v]) / divisor,
                   last);
}

HR_INLINE void add_band(float *y, hr_rows x, const float *centres, int64_t rows, int64_t columns,
                        float divisor) {
    int64_t c = 0;
    for (; c + 4 * LANES <= columns; c += 4 * LANES)
        add_columns(4, LANES, y, x, centres, rows, c, divisor);
    for (; c + 2 * LANES <= columns; c += 2 * LANES)
        add_columns(2, LANES, y, x, centres, rows, c, divisor);
    for (; c < columns; c += LANES) add_columns(1, columns - c, y, x, centres, rows, c, divisor);
}

/* By bands of rows, which stay in cache and keep the rounding of a long sum small. */
void HR_FOR_ISA(sum_rows)(float *y, hr_rows x, const float *centres, int64_t rows, int64_t columns,
                          float divisor) {
    enum { BAND = 64 };
    memset(y, 0, (size_t)columns * sizeof *y);
    for (int64_t first = 0; first < rows; first += BAND) {
        hr_rows band = {x.data + first * x.pitch, x.pitch};
        const float last_divisor = first + BAND < rows ? 1 : divisor;
        if (centres)
            add_band(y, band, centres, hr_min(BAND, rows - first), columns, last_divisor);
        else
            add_band(y, band, NULL, hr_min(BAND, rows - first), columns, last_divisor);
    }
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
