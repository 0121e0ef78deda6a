/* The passes of batch normalisation. They are bound by memory, so they go through it in order, a
 * few rows at a time to share the loads of the channels' terms. */
#include "kernels/simd/microkernels/training/declarations.h"

enum { ROWS = 4, AHEAD = 768 /* floats, at least, to prefetch */ };

typedef enum pass { NORMALISE, STATISTICS, MOMENTS, GRADIENT } pass;

typedef struct job {
    hr_channel_map map;
    float *out; /* y, dx or the sums */
    const float *dy, *x;
    int64_t ahead;
} job;

/* Going backward, y is worked out again, which is quicker than reading it. */
HR_INLINE void map_vectors(pass kind, bool clamps, int rows, const job *j, int64_t row, int64_t c,
                           int64_t count) {
    const hr_channel_map *m = &j->map;
    const vec zero = splat(0), mean = load_some(m->mean + c, count);
    const vec factor = kind == STATISTICS ? zero : load_some(m->factor + c, count);
    const vec bias = kind == NORMALISE || clamps ? load_some(m->head.bias + c, count) : zero;
    const vec intercept = kind == GRADIENT ? load_some(m->intercept + c, count) : zero,
              slope = kind == GRADIENT ? load_some(m->slope + c, count) : zero;
    vec sum = zero, covariation = zero;
    HR_UNROLL
    for (int r = 0; r < rows; r++) {
        const int64_t at = (row + r) * m->channels + c;
        __builtin_prefetch(j->x + at + j->ahead);
        vec centred = load_some(j->x + at, count) - mean, y = centred * factor + bias, dy = centred;
        if (kind == NORMALISE) {
            if (m->head.residual) y += load_some(m->head.residual + at, count);
            store_some(j->out + at, clamps ? clamp(y, m->head.low, m->head.high) : y, count);
            continue;
        }
        if (kind != STATISTICS) {
            __builtin_prefetch(j->dy + at + j->ahead);
            dy = load_some(j->dy + at, count);
        }
        if (clamps) dy = where_between(y, m->head.low, m->head.high, dy);
        if (kind == GRADIENT)
            store_some(j->out + at, dy * factor + (centred * slope + intercept), count);
        sum += dy;
        covariation += dy * centred;
    }
    if (kind != STATISTICS && kind != MOMENTS) return;
    add_some(j->out + c, sum, count);
    add_some(j->out + m->channels + c, covariation, count);
}

HR_INLINE void map_rows(pass kind, bool clamps, job j, int64_t rows) {
    const int64_t channels = j.map.channels, whole = channels / LANES * LANES;
    j.ahead = hr_round_up(AHEAD, ROWS * channels);
    int64_t row = 0;
    for (; row + ROWS <= rows; row += ROWS) {
        for (int64_t c = 0; c < whole; c += LANES)
            map_vectors(kind, clamps, ROWS, &j, row, c, LANES);
        if (whole < channels) map_vectors(kind, clamps, ROWS, &j, row, whole, channels - whole);
    }
    for (; row < rows; row++)
        for (int64_t c = 0; c < channels; c += LANES)
            map_vectors(kind, clamps, 1, &j, row, c, channels - c);
}

HR_INLINE void run_pass(pass kind, job j, int64_t rows) {
    if (j.map.head.clamps)
        map_rows(kind, true, j, rows);
    else
        map_rows(kind, false, j, rows);
}

void HR_FOR_ISA(normalise)(const hr_channel_map *map, float *y, const float *x, int64_t rows) {
    run_pass(NORMALISE, (job){*map, y, NULL, x}, rows);
}

void HR_FOR_ISA(add_moments)(const hr_channel_map *map, float *sums, const float *dy,
                             const float *x, int64_t rows) {
    if (dy)
        run_pass(MOMENTS, (job){*map, sums, dy, x}, rows);
    else
        map_rows(STATISTICS, false, (job){*map, sums, NULL, x}, rows);
}

void HR_FOR_ISA(normalise_gradient)(const hr_channel_map *map, float *dx, const float *dy,
                                    const float *x, int64_t rows) {
    run_pass(GRADIENT, (job){*map, dx, dy, x}, rows);
}
