/* One window of each pool and of its gradient, for a floating-point type T. */

#define LOWEST _Generic((T)0, float : -FLT_MAX, default : -DBL_MAX)
#include "ops/nn/pool_max.inc"
#undef LOWEST

static void TYPED(max_backward)(const job *j, const box *b) {
    int64_t best = TYPED(find_max)((const T *)j->x + b->plane_start, b);
    if (best >= 0) ((T *)j->dx)[b->plane_start + best] += ((const T *)j->y)[b->output];
}

static void TYPED(average_forward)(const job *j, const box *b) {
    const T *x = (const T *)j->x + b->plane_start;
    double sum = 0;
    FOR_EACH_OFFSET(b) sum += x[at];
    ((T *)j->y)[b->output] = b->is_empty ? 0 : (T)(sum / b->divisor);
}

static void TYPED(average_backward)(const job *j, const box *b) {
    T *dx = (T *)j->dx + b->plane_start, share = (T)(((const T *)j->y)[b->output] / b->divisor);
    FOR_EACH_OFFSET(b) dx[at] += share;
}

static double TYPED(norm)(const job *j, const box *b) {
    const T *x = (const T *)j->x + b->plane_start;
    double sum = 0, power = (double)j->pooling.power;
    FOR_EACH_OFFSET(b)
    sum += power == 2 ? (double)x[at] * x[at] : pow(fabs((double)x[at]), power);
    return power == 2 ? sqrt(sum) : pow(sum, 1 / power);
}

static void TYPED(lp_forward)(const job *j, const box *b) {
    ((T *)j->y)[b->output] = (T)TYPED(norm)(j, b);
}

static void TYPED(lp_backward)(const job *j, const box *b) {
    const T *x = (const T *)j->x + b->plane_start;
    T *dx = (T *)j->dx + b->plane_start, dy = ((const T *)j->y)[b->output];
    double norm = TYPED(norm)(j, b), power = (double)j->pooling.power;
    FOR_EACH_OFFSET(b) {
        if (x[at] != 0)
            dx[at] += dy * (T)copysign(pow(fabs((double)x[at]) / norm, power - 1), x[at]);
    }
}

/* By mode, and then forward or backward. */
static box_function *const TYPED(functions)[][2] = {
    [HR_POOLING_AVERAGE] = {TYPED(average_forward), TYPED(average_backward)},
    [HR_POOLING_MAX] = {TYPED(max_forward), TYPED(max_backward)},
    [HR_POOLING_LP] = {TYPED(lp_forward), TYPED(lp_backward)}};
