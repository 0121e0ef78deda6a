/* What the normalisations do to one set of elements of a row-major f32 or f64 tensor. */
#ifndef HR_OPS_NN_STATISTICS_H
#define HR_OPS_NN_STATISTICS_H

#include "tensor/tensor.h"

/* `count` runs of `length` elements, which start `stride` apart. */
typedef struct hr_runs {
    int64_t first, length, count, stride;
} hr_runs;

/* One channel of [N, C, ...], or all of [N]. */
hr_runs hr_runs_of_channel(const hr_shape *shape, int64_t channel);

static inline hr_runs hr_runs_of_row(int64_t row, int64_t length) {
    return (hr_runs){row * length, length, 1, 0};
}

typedef struct hr_moments {
    double mean, variance; /* the biased one */
} hr_moments;

double hr_runs_sum(const hr_tensor *x, const hr_runs *runs);
hr_moments hr_runs_moments(const hr_tensor *x, const hr_runs *runs);
/* The sum of dy (x - mean). */
double hr_runs_covariation(const hr_tensor *dy, const hr_tensor *x, double mean,
                           const hr_runs *runs);

/* (x - mean) * factor + shift */
typedef struct hr_affine {
    double mean, factor, shift;
} hr_affine;

/* y = affine(x) */
void hr_runs_map(const hr_tensor *y, const hr_tensor *x, hr_affine affine, const hr_runs *runs);

/* The gradient of gain (x - mean) / deviation, where both statistics come from the set itself.
 * `sum` and `covariation` are those of dy. `dx` may be `dy`. */
typedef struct hr_norm_slope {
    double gain, mean, inverse_deviation, sum, covariation;
} hr_norm_slope;

void hr_runs_backpropagate(const hr_tensor *dx, const hr_tensor *dy, const hr_tensor *x,
                           hr_norm_slope slope, const hr_runs *runs);

#endif
