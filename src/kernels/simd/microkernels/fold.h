/* Reducing rows to one number each. A vector of rows shares the work of joining their lanes. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_FOLD_H
#define HR_KERNELS_SIMD_MICROKERNELS_FOLD_H

#include "base/integer.h"
#include "kernels/simd/microkernels/vector.h"

HR_INLINE float neutral_of(hr_fold fold) {
    return fold < HR_FOLD_MAX ? 0 : fold == HR_FOLD_MIN ? INFINITY : -INFINITY;
}

/* A NaN sets all bits of an extreme, which then stays a NaN. */
HR_INLINE vec joined(hr_fold fold, vec a, vec b) {
    if (fold < HR_FOLD_MAX) return a + b;
    const vec extreme = fold == HR_FOLD_MIN ? at_most(a, b) : at_least(a, b);
    /* NOLINTNEXTLINE(misc-redundant-expression) */
    return fold == HR_FOLD_MAX_NUMBER ? extreme : (vec)((ivec)extreme | (b != b));
}

/* Sums are of the distances from `centre`. */
HR_INLINE vec with_term(hr_fold fold, vec so_far, vec x, vec centre) {
    if (fold < HR_FOLD_MAX) x -= centre;
    return fold == HR_FOLD_SQUARES ? so_far + x * x : joined(fold, so_far, x);
}

/* To one vector. */
HR_INLINE vec fold_run(hr_fold fold, const float *x, int64_t length, float centre) {
    const vec neutral = splat(neutral_of(fold)), middle = splat(centre);
    vec parts[4] = {neutral, neutral, neutral, neutral};
    int64_t i = 0;
    if (length >= 4 * LANES) {
        for (; i + 4 * LANES <= length; i += 4 * LANES) {
            HR_UNROLL
            for (int v = 0; v < 4; v++)
                parts[v] = with_term(fold, parts[v], load(x + i + v * LANES), middle);
        }
        parts[0] = joined(fold, joined(fold, parts[0], parts[1]), joined(fold, parts[2], parts[3]));
    }
    for (; i + LANES <= length; i += LANES)
        parts[0] = with_term(fold, parts[0], load(x + i), middle);
    if (i == length) return parts[0];
    return with_term(fold, parts[0],
                     load_end(x + i, length - i, fold < HR_FOLD_MAX ? centre : neutral_of(fold)),
                     middle);
}

/* Lane i of the result joins the lanes of parts[i]. It uses up the parts. */
HR_INLINE vec fold_lanes(hr_fold fold, vec parts[LANES]) {
    HR_UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        HR_UNROLL
        for (int k = 0; k < half; k++) {
            vec mixed[2];
            interleave(parts[k], parts[k + half], mixed);
            parts[k] = joined(fold, mixed[0], mixed[1]);
        }
    }
    return parts[0];
}

/* Of up to a vector of rows. `centres` may be NULL. */
HR_INLINE vec fold_some_runs(hr_fold fold, hr_rows x, int64_t rows, int64_t length,
                             const float *centres) {
    vec parts[LANES];
    for (int64_t r = 0; r < rows; r++)
        parts[r] = fold_run(fold, x.data + r * x.pitch, length, centres ? centres[r] : 0);
    for (int64_t r = rows; r < LANES; r++) parts[r] = splat(0);
    return fold_lanes(fold, parts);
}

/* How many rows to take together, for several passes in L1. */
HR_INLINE int64_t rows_in_cache(int64_t length) {
    return hr_clamp(4096 / hr_max(length, 1), 1, LANES);
}

#endif
