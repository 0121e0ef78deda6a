#include "train/optimizer.h"

#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"

enum { LANES = 16 };

static double sum_squares(const float *x, int64_t count) {
    float lanes[LANES] = {0};
    double sum = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int lane = 0; lane < LANES; lane++) lanes[lane] += x[i + lane] * x[i + lane];
    for (; i < count; i++) lanes[0] += x[i] * x[i];
    for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
    return sum;
}

static void measure_chunks(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_parameter_arrays *arrays = argument;
    for (hr_parameter_chunk *chunk = arrays->chunks + begin; chunk < arrays->chunks + end;
         chunk++) {
        chunk->squares = 0;
        for (int64_t row = 0; row < chunk->rows; row++)
            if (!chunk->marks || (chunk->marks[row] & HR_ROW_HAS_GRADIENT))
                chunk->squares += sum_squares(
                    arrays->gradients + chunk->offset + row * chunk->row_length, chunk->row_length);
    }
}

static void for_each_chunk(const hr_parameter_arrays *arrays, hr_range_function *function,
                           const void *argument) {
    int64_t count = (int64_t)arrays->chunk_count;
    hr_parallel_balanced(count, hr_ceil_div((int64_t)arrays->trained_size, count), function,
                         (void *)argument);
}

hr_status hr_measure_gradients(const hr_parameter_arrays *arrays, double *out_norm) {
    for_each_chunk(arrays, measure_chunks, arrays);
    double squares = 0;
    for (const hr_parameter_chunk *chunk = arrays->chunks + arrays->chunk_count;
         chunk > arrays->chunks;) {
        squares += (--chunk)->squares;
        if (!isfinite(squares))
            return hr_fail(HR_NOT_FINITE, "the gradient of '%s' is not finite",
                           chunk->parameter->name);
    }
    *out_norm = sqrt(squares);
    return HR_OK;
}

typedef struct blend {
    float *to, weight;
    const float *from, *other;
} blend;

static void blend_range(void *argument, int64_t begin, int64_t end, int thread) {
    const blend b = *(const blend *)argument;
    for (int64_t i = begin; i < end; i++)
        b.to[i] = (b.weight == 0 ? 0 : b.weight * b.from[i]) + (b.other ? b.other[i] : 0);
}

void hr_blend(float *to, float weight, const float *from, const float *other, size_t count) {
    hr_parallel_for((int64_t)count, 1, blend_range, &(blend){to, weight, from, other});
}

typedef struct update {
    const hr_parameter_arrays *arrays;
    const hr_train_settings *settings;
    double outer_rate, factor, first_correction; /* the last two multiply and divide the rates */
    float scale, penalty; /* the gradient is scale * stored + penalty * value */
    float kept;           /* of a value, by decoupled weight decay */
    float step, momentum;
    float first_share, second_share, root_correction, epsilon; /* of Adam */
} update;

static void apply_adam(update u, float *restrict values, const float *restrict gradients,
                       float *restrict first, float *restrict second, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float gradient = u.scale * gradients[i] + u.penalty * values[i];
        first[i] += u.first_share * (gradient - first[i]);
        second[i] += u.second_share * (gradient * gradient - second[i]);
        values[i] = u.kept * values[i] -
                    u.step * first[i] / (sqrtf(second[i]) * u.root_correction + u.epsilon);
    }
}

static void apply_sgd(update u, float *restrict values, const float *restrict gradients,
                      float *restrict velocity, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float direction = u.scale * gradients[i] + u.penalty * values[i];
        if (velocity) direction = velocity[i] = u.momentum * velocity[i] + direction;
        values[i] -= u.step * direction;
    }
}

static void update_row(const update *u, const hr_parameter_chunk *chunk, int64_t row) {
    const hr_parameter_arrays *arrays = u->arrays;
    size_t offset = chunk->offset + row * chunk->row_length;
    float *values = arrays->values + offset,
          *first = arrays->moments[0] ? arrays->moments[0] + offset : NULL;
    if (chunk->marks && !chunk->marks[row] && u->penalty == 0) {
        for (int64_t i = 0; u->kept != 1 && i < chunk->row_length; i++) values[i] *= u->kept;
        return;
    }
    if (chunk->marks && first) chunk->marks[row] |= HR_ROW_HAS_MOMENTS;
    if (first && arrays->moments[1])
        apply_adam(*u, values, arrays->gradients + offset, first, arrays->moments[1] + offset,
                   chunk->row_length);
    else
        apply_sgd(*u, values, arrays->gradients + offset, first, chunk->row_length);
}

static void update_chunks(void *argument, int64_t begin, int64_t end, int thread) {
    update u = *(const update *)argument;
    bool is_decoupled = u.settings->method == HR_ADAMW;
    for (const hr_parameter_chunk *chunk = u.arrays->chunks + begin; chunk < u.arrays->chunks + end;
         chunk++) {
        double rate = u.factor * hr_parameter_rate(chunk->parameter, u.settings, u.outer_rate),
               decay = chunk->parameter->weight_decay;
        u.penalty = is_decoupled ? 0 : (float)decay;
        u.kept = is_decoupled ? (float)(1 - rate * decay) : 1;
        u.step = (float)(rate / u.first_correction);
        for (int64_t row = 0; row < chunk->rows; row++) update_row(&u, chunk, row);
    }
}

void hr_update_parameters(const hr_parameter_arrays *arrays, const hr_train_settings *settings,
                          int64_t updates, double scale, double outer_rate) {
    const hr_train_settings *s = settings;
    double number = (double)updates + 1;
    update u = {arrays,
                settings,
                outer_rate,
                hr_schedule_factor(s, updates),
                s->method == HR_SGD ? 1 : 1 - pow(s->beta1, number),
                (float)scale,
                .momentum = (float)s->momentum,
                .first_share = (float)(1 - s->beta1),
                .second_share = (float)(1 - s->beta2),
                .root_correction = (float)(1 / sqrt(1 - pow(s->beta2, number))),
                .epsilon = (float)s->epsilon};
    for_each_chunk(arrays, update_chunks, &u);
}
