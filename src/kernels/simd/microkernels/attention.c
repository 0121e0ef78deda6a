/* Softmax, and attention for one query at a time. */
#include "base/integer.h"
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/microkernels/functions.h"

static float largest_of(const float *x, int64_t length) {
    vec first = splat(-INFINITY), second = first;
    int64_t i = 0;
    for (; i + 2 * LANES <= length; i += 2 * LANES) {
        first = at_least(first, load(x + i));
        second = at_least(second, load(x + i + LANES));
    }
    for (; i < length; i += LANES) first = at_least(first, load_end(x + i, length - i, -INFINITY));
    return largest_lane(at_least(first, second));
}

/* Two passes over a few rows each, so that one row's reduction overlaps the next row's loads. */
void HR_FOR_ISA(exponentials)(hr_rows y, hr_rows x, int64_t rows, int64_t length, float scale,
                              float *largest, float *sums) {
    enum { TOGETHER = 4 };
    const int64_t whole = length / LANES * LANES, rest = length - whole;
    for (int64_t first = 0; first < rows; first += TOGETHER) {
        const int64_t end = hr_min(first + TOGETHER, rows);
        for (int64_t r = first; r < end; r++) largest[r] = largest_of(x.data + r * x.pitch, length);
        for (int64_t r = first; r < end; r++) {
            const float *from = x.data + r * x.pitch;
            float *to = y.data + r * y.pitch;
            const vec top = splat(largest[r] == -INFINITY ? 0 : largest[r]);
            vec sum = splat(0);
            for (int64_t i = 0; i < whole; i += LANES) {
                const vec e = exponential((load(from + i) - top) * scale);
                store(to + i, e);
                sum += e;
            }
            if (rest) {
                const vec e = exponential((load_end(from + whole, rest, -INFINITY) - top) * scale);
                store_some(to + whole, e, rest);
                sum += e;
            }
            sums[r] = sum_of_lanes(sum);
        }
    }
}

HR_INLINE vec load_position(bool is_half, const hr_positions *x, int64_t position, int64_t i,
                            int64_t count) {
    const int64_t at = position * x->pitch + i;
    return is_half ? load_halves((const uint16_t *)x->data + at, count)
                   : load_some((const float *)x->data + at, count);
}

/* A vector of keys at a time. Their sums are interleaved and added until each has one lane. */
HR_INLINE void score_keys(bool is_half, float *scores, const float *query, hr_positions keys) {
    for (int64_t first = 0; first < keys.count; first += LANES) {
        vec sums[LANES];
        HR_UNROLL
        for (int k = 0; k < LANES; k++) {
            const int64_t key = hr_min(first + k, keys.count - 1);
            int64_t i = 0;
            sums[k] = splat(0);
            for (; i + 2 * LANES <= keys.size; i += 2 * LANES)
                sums[k] +=
                    load(query + i) * load_position(is_half, &keys, key, i, LANES) +
                    load(query + i + LANES) * load_position(is_half, &keys, key, i + LANES, LANES);
            for (; i < keys.size; i += LANES)
                sums[k] += load_some(query + i, keys.size - i) *
                           load_position(is_half, &keys, key, i, keys.size - i);
        }
        HR_UNROLL
        for (int half = LANES / 2; half > 0; half /= 2) {
            HR_UNROLL
            for (int k = 0; k < half; k++) {
                vec mixed[2];
                interleave(sums[k], sums[k + half], mixed);
                sums[k] = mixed[0] + mixed[1];
            }
        }
        store_some(scores + first, sums[0], keys.count - first);
    }
}

void HR_FOR_ISA(score_keys)(float *scores, const float *query, const hr_positions *keys) {
    if (keys->is_half)
        score_keys(true, scores, query, *keys);
    else
        score_keys(false, scores, query, *keys);
}

HR_INLINE void mix_vectors(bool is_half, int vectors, int64_t last, float *y, const float *weights,
                           const hr_positions *values, int64_t i) {
    vec sums[4] = {0}, others[4] = {0};
    for (int64_t k = 0; k < values->count; k += 2) {
        HR_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] += load_position(is_half, values, k, i + v * LANES, last) * weights[k];
        if (k + 1 == values->count) break;
        HR_UNROLL
        for (int v = 0; v < vectors; v++)
            others[v] +=
                load_position(is_half, values, k + 1, i + v * LANES, last) * weights[k + 1];
    }
    HR_UNROLL
    for (int v = 0; v < vectors; v++)
        store_some(y + i + v * LANES, load_some(y + i + v * LANES, last) + (sums[v] + others[v]),
                   last);
}

HR_INLINE void mix_values(bool is_half, float *y, const float *weights, hr_positions values) {
    int64_t i = 0;
    for (; i + 4 * LANES <= values.size; i += 4 * LANES)
        mix_vectors(is_half, 4, LANES, y, weights, &values, i);
    for (; i < values.size; i += LANES)
        mix_vectors(is_half, 1, values.size - i, y, weights, &values, i);
}

void HR_FOR_ISA(mix_values)(float *y, const float *weights, const hr_positions *values) {
    if (values->is_half)
        mix_values(true, y, weights, *values);
    else
        mix_values(false, y, weights, *values);
}
