/* Attention for one query at a time. */
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/microkernels/fold.h"

HR_INLINE vec load_position(bool is_half, const hr_positions *x, int64_t position, int64_t i,
                            int64_t count) {
    const int64_t at = position * x->pitch + i;
    return is_half ? load_halves((const uint16_t *)x->data + at, count)
                   : load_some((const float *)x->data + at, count);
}

HR_INLINE void prefetch_position(bool is_half, const hr_positions *x, int64_t position) {
    const uintptr_t start =
        (uintptr_t)x->data + (uintptr_t)(position * x->pitch * (is_half ? 2 : 4) + x->ahead);
    for (int64_t line = 0; line < x->ahead_lines; line++)
        prefetch(start + (uintptr_t)line * HR_CACHE_LINE);
}

/* A vector of keys at a time. */
HR_INLINE void score_keys(bool is_half, float *scores, const float *query, hr_positions keys) {
    for (int64_t first = 0; first < keys.count; first += LANES) {
        vec sums[LANES];
        for (int k = 0; k < LANES; k++) {
            const int64_t key = first + k;
            int64_t i = 0;
            sums[k] = splat(0);
            if (key >= keys.count) continue;
            prefetch_position(is_half, &keys, key);
            for (; i + 2 * LANES <= keys.size; i += 2 * LANES)
                sums[k] +=
                    load(query + i) * load_position(is_half, &keys, key, i, LANES) +
                    load(query + i + LANES) * load_position(is_half, &keys, key, i + LANES, LANES);
            for (; i < keys.size; i += LANES)
                sums[k] += load_some(query + i, keys.size - i) *
                           load_position(is_half, &keys, key, i, keys.size - i);
        }
        store_some(scores + first, fold_lanes(HR_FOLD_SUM, sums), keys.count - first);
    }
}

void HR_FOR_ISA(score_keys)(float *scores, const float *query, const hr_positions *keys) {
    if (keys->is_half)
        score_keys(true, scores, query, *keys);
    else
        score_keys(false, scores, query, *keys);
}

HR_INLINE void mix_vectors(bool is_half, int vectors, int64_t last, float *y, bool adds,
                           const float *weights, const hr_positions *values, int64_t i) {
    vec sums[4] = {0}, others[4] = {0};
    for (int64_t k = 0; k < values->count; k += 2) {
        if (i == 0) prefetch_position(is_half, values, k);
        if (i == 0) prefetch_position(is_half, values, k + 1);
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
        store_some(y + i + v * LANES,
                   (adds ? load_some(y + i + v * LANES, last) : splat(0)) + (sums[v] + others[v]),
                   last);
}

HR_INLINE void mix_values(bool is_half, float *y, bool adds, const float *weights,
                          hr_positions values) {
    int64_t i = 0;
    for (; i + 4 * LANES <= values.size; i += 4 * LANES)
        mix_vectors(is_half, 4, LANES, y, adds, weights, &values, i);
    for (; i < values.size; i += LANES)
        mix_vectors(is_half, 1, values.size - i, y, adds, weights, &values, i);
}

void HR_FOR_ISA(mix_values)(float *y, bool adds, const float *weights, const hr_positions *values) {
    if (values->is_half)
        mix_values(true, y, adds, weights, *values);
    else
        mix_values(false, y, adds, weights, *values);
}
