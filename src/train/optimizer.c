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

static void measure_blocks(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_store *store = argument;
    for (hr_block *block = store->blocks + begin; block < store->blocks + end; block++) {
        block->squares = 0;
        for (int64_t row = 0; row < block->rows; row++)
            if (!block->marks || (block->marks[row] & HR_ROW_HAS_GRADIENT))
                block->squares += sum_squares(
                    store->gradients + block->offset + row * block->row_length, block->row_length);
    }
}

static void for_each_block(const hr_store *store, hr_range_function *function,
                           const void *argument) {
    int64_t count = (int64_t)store->block_count;
    hr_parallel_balanced(count, hr_ceil_div((int64_t)store->trained_size, count), function,
                         (void *)argument);
}

hr_status hr_measure_gradients(const hr_store *store, double *out_norm) {
    for_each_block(store, measure_blocks, store);
    double squares = 0;
    for (const hr_block *block = store->blocks + store->block_count; block > store->blocks;) {
        squares += (--block)->squares;
        if (!isfinite(squares))
            return hr_fail(HR_NOT_FINITE, "the gradient of '%s' is not finite",
                           block->parameter->name);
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
    const hr_store *store;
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

static void update_row(const update *u, const hr_block *block, int64_t row) {
    const hr_store *store = u->store;
    size_t offset = block->offset + row * block->row_length;
    float *values = store->values + offset,
          *first = store->moments[0] ? store->moments[0] + offset : NULL;
    if (block->marks && !block->marks[row] && u->penalty == 0) {
        for (int64_t i = 0; u->kept != 1 && i < block->row_length; i++) values[i] *= u->kept;
        return;
    }
    if (block->marks && first) block->marks[row] |= HR_ROW_HAS_MOMENTS;
    if (first && store->moments[1])
        apply_adam(*u, values, store->gradients + offset, first, store->moments[1] + offset,
                   block->row_length);
    else
        apply_sgd(*u, values, store->gradients + offset, first, block->row_length);
}

static void update_blocks(void *argument, int64_t begin, int64_t end, int thread) {
    const update *u = argument;
    for (const hr_block *block = u->store->blocks + begin; block < u->store->blocks + end; block++)
        for (int64_t row = 0; row < block->rows; row++) update_row(u, block, row);
}

void hr_update_parameters(const hr_store *store, const hr_train_settings *settings, int64_t updates,
                          double scale) {
    const hr_train_settings *s = settings;
    double rate = hr_learning_rate(s, updates), number = (double)updates + 1;
    bool is_decoupled = s->method == HR_ADAMW;
    update u = {store,
                (float)scale,
                .penalty = is_decoupled ? 0 : (float)s->weight_decay,
                .kept = is_decoupled ? (float)(1 - rate * s->weight_decay) : 1,
                .step = (float)(s->method == HR_SGD ? rate : rate / (1 - pow(s->beta1, number))),
                .momentum = (float)s->momentum,
                .first_share = (float)(1 - s->beta1),
                .second_share = (float)(1 - s->beta2),
                .root_correction = (float)(1 / sqrt(1 - pow(s->beta2, number))),
                .epsilon = (float)s->epsilon};
    for_each_block(store, update_blocks, &u);
}
