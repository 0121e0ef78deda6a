#include "ops/nn/statistics.h"

enum { LANES = 8 };

static double total(const double lanes[LANES]) {
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
    return sum;
}

#define TEMPLATE "ops/nn/statistics.inc"
#include "ops/common/each_float.inc"

hr_runs hr_runs_of_channel(const hr_shape *shape, int64_t channel) {
    if (shape->rank == 1) return hr_runs_of_row(0, shape->dims[0]);
    int64_t length = hr_shape_product(shape, 2, shape->rank);
    return (hr_runs){channel * length, length, length ? shape->dims[0] : 0,
                     shape->dims[1] * length};
}

static double size_of(const hr_runs *runs) {
    return (double)(runs->count * runs->length);
}

double hr_runs_sum(const hr_tensor *x, const hr_runs *runs) {
    return FOR_FLOAT(x->dtype, sum)(x->data, runs);
}

hr_moments hr_runs_moments(const hr_tensor *x, const hr_runs *runs) {
    double mean = hr_runs_sum(x, runs) / size_of(runs);
    return (hr_moments){mean, FOR_FLOAT(x->dtype, dot)(x->data, mean, x->data, mean, runs) /
                                  size_of(runs)};
}

double hr_runs_covariation(const hr_tensor *dy, const hr_tensor *x, double mean,
                           const hr_runs *runs) {
    return FOR_FLOAT(x->dtype, dot)(dy->data, 0, x->data, mean, runs);
}

void hr_runs_map(const hr_tensor *y, const hr_tensor *x, hr_affine affine, const hr_runs *runs) {
    FOR_FLOAT(x->dtype, map)(y->data, x->data, affine, NULL, 0, runs);
}

void hr_runs_backpropagate(const hr_tensor *dx, const hr_tensor *dy, const hr_tensor *x,
                           hr_norm_slope slope, const hr_runs *runs) {
    double inverse = slope.inverse_deviation, gain = slope.gain * inverse,
           share = -gain / size_of(runs);
    hr_affine through_statistics = {slope.mean, share * slope.covariation * inverse * inverse,
                                    share * slope.sum};
    FOR_FLOAT(x->dtype, map)(dx->data, x->data, through_statistics, dy->data, gain, runs);
}
