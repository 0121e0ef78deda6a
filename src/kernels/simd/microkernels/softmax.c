/* Softmax along rows, and down columns. */
#include "kernels/simd/microkernels/declarations.h"
#include "kernels/simd/microkernels/fold.h"
#include "kernels/simd/microkernels/functions.h"

/* Returns their sums, by lane. */
HR_INLINE vec exponentiate_row(float *y, const float *x, int64_t length, float largest,
                               float scale) {
    const vec top = splat(largest == -INFINITY ? 0 : largest);
    vec sum = splat(0);
    int64_t i = 0;
    for (; i + TOGETHER * LANES <= length; i += TOGETHER * LANES) {
        vec e[TOGETHER];
        HR_UNROLL
        for (int v = 0; v < TOGETHER; v++)
            e[v] = power_of_two((load(x + i + v * LANES) - top) * scale);
        HR_UNROLL
        for (int v = 0; v < TOGETHER; v++) {
            store(y + i + v * LANES, e[v]);
            sum += e[v];
        }
    }
    for (; i < length; i += LANES) {
        const vec e =
            power_of_two((load_end(x + i, hr_min(length - i, LANES), -INFINITY) - top) * scale);
        store_some(y + i, e, length - i);
        sum += e;
    }
    return sum;
}

void HR_FOR_ISA(exponentials)(hr_rows y, hr_rows x, int64_t rows, int64_t length, float scale,
                              float *largest, float *sums) {
    const int64_t together = rows_in_cache(length);
    for (int64_t first = 0; first < rows; first += together) {
        const int64_t count = hr_min(together, rows - first);
        const hr_rows some = {x.data + first * x.pitch, x.pitch};
        vec parts[LANES];
        store_some(largest + first, fold_some_runs(HR_FOLD_MAX_NUMBER, some, count, length, NULL),
                   count);
        for (int64_t r = first; r < first + count; r++)
            parts[r - first] = exponentiate_row(y.data + r * y.pitch, x.data + r * x.pitch, length,
                                                largest[r], scale * (float)M_LOG2E);
        for (int64_t r = count; r < LANES; r++) parts[r] = splat(0);
        store_some(sums + first, fold_lanes(HR_FOLD_SUM, parts), count);
    }
}

/* The exponentials of the largest elements are ones. They are counted apart, so that the logarithm
 * of a sum near 1 keeps its digits. */
typedef struct total {
    vec ones, rest;
} total;

HR_INLINE void add_exponential(total *t, vec below) {
    t->ones += choose(below == 0.0f, splat(1), splat(0));
    t->rest += choose(below == 0.0f, splat(0), power_of_two(below * (float)M_LOG2E));
}

HR_INLINE vec logarithm_of(total t) {
    const vec excess = t.rest + (t.ones - 1.0f);
    return choose(absolute(excess) < 0.25f, logarithm_near_one(excess), logarithm(t.ones + t.rest));
}

void HR_FOR_ISA(log_softmax)(float *y, const float *x, int64_t rows, int64_t length) {
    for (int64_t count; rows > 0; rows -= count) {
        float largest[LANES], logs[LANES];
        vec ones[LANES] = {0}, rests[LANES] = {0};
        count = hr_min(rows, rows_in_cache(length));
        store(largest, fold_some_runs(HR_FOLD_MAX_NUMBER, (hr_rows){(float *)x, length}, count,
                                      length, NULL));
        for (int64_t r = 0; r < count; r++) {
            total t = {0};
            int64_t i = 0;
            for (; i + LANES <= length; i += LANES)
                add_exponential(&t, load(x + r * length + i) - largest[r]);
            if (i < length)
                add_exponential(&t,
                                load_end(x + r * length + i, length - i, -INFINITY) - largest[r]);
            ones[r] = t.ones;
            rests[r] = t.rest;
        }
        store(logs,
              logarithm_of((total){fold_lanes(HR_FOLD_SUM, ones), fold_lanes(HR_FOLD_SUM, rests)}));
        for (int64_t r = 0; r < count; r++, x += length, y += length) {
            const vec top = splat(largest[r]), log = splat(logs[r]);
            for (int64_t i = 0; i < length; i += LANES)
                store_some(y + i, load_some(x + i, length - i) - top - log, length - i);
        }
    }
}

HR_INLINE void softmax_vector(bool is_log, float *y, const float *x, int64_t pitch, int64_t rows,
                              int64_t count) {
    vec top = splat(-INFINITY);
    total t = {0};
    for (int64_t r = 0; r < rows; r++) top = at_least(top, load_some(x + r * pitch, count));
    for (int64_t r = 0; r < rows; r++) {
        const vec below = load_some(x + r * pitch, count) - top,
                  e = power_of_two(below * (float)M_LOG2E);
        store_some(y + r * pitch, is_log ? below : e, count);
        if (is_log)
            add_exponential(&t, below);
        else
            t.rest += e;
    }
    const vec by = is_log ? logarithm_of(t) : 1.0f / t.rest;
    for (int64_t r = 0; r < rows; r++) {
        const vec own = load_some(y + r * pitch, count);
        store_some(y + r * pitch, is_log ? own - by : own * by, count);
    }
}

void HR_FOR_ISA(softmax_columns)(bool is_log, float *y, hr_rows x, int64_t rows, int64_t columns) {
    for (int64_t c = 0; c < columns; c += LANES)
        if (c + LANES <= columns && !is_log)
            softmax_vector(false, y + c, x.data + c, x.pitch, rows, LANES);
        else
            softmax_vector(is_log, y + c, x.data + c, x.pitch, rows, columns - c);
}
