/* Sums over many rows, by bands. */
#include "kernels/simd/training/training.h"

enum { BAND = 256 };

typedef struct band_job {
    const hr_band_sum *sum;
    char *scratch;
} band_job;

/* The totals, and then the sums of one band. */
static size_t thread_bytes(int64_t width) {
    return hr_align((size_t)hr_round_up(width, 8) * (sizeof(double) + sizeof(float)));
}

static double *totals_of(const band_job *job, int thread) {
    return (double *)(job->scratch + thread_bytes(job->sum->width) * (size_t)thread);
}

size_t hr_band_sum_bytes(int64_t width) {
    return thread_bytes(width) * (size_t)hr_thread_count();
}

static void sum_share(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_band_sum *sum = ((const band_job *)argument)->sum;
    double *totals = totals_of(argument, thread);
    float *sums = (float *)(totals + hr_round_up(sum->width, 8));
    for (int64_t count; end > begin; end -= count) {
        count = hr_min(sum->band, end - begin);
        memset(sums, 0, (size_t)sum->width * sizeof *sums);
        sum->function(sum->argument, end - count, count, sums);
        for (int64_t i = 0; i < sum->width; i++) totals[i] += sums[i];
    }
}

const double *hr_sum_bands(const hr_band_sum *sum, void *scratch) {
    band_job job = {sum, scratch};
    int threads = hr_thread_count();
    for (int thread = 0; thread < threads; thread++)
        memset(totals_of(&job, thread), 0, (size_t)sum->width * sizeof(double));
    hr_parallel_for(sum->rows, sum->cost_per_row, sum_share, &job);
    double *totals = scratch;
    for (int thread = 1; thread < threads; thread++) {
        const double *share = totals_of(&job, thread);
        for (int64_t i = 0; i < sum->width; i++) totals[i] += share[i];
    }
    return totals;
}

void hr_store_totals(float *to, const double *totals, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = (float)totals[i];
}

static void sum_band(const void *argument, int64_t first, int64_t count, float *sums) {
    const hr_rows *matrix = argument;
    hr_cpu_descriptor()->fold_columns(
        HR_FOLD_SUM, sums, (hr_rows){matrix->data + first * matrix->pitch, matrix->pitch, 1}, NULL,
        count, matrix->pitch, 1);
}

void hr_sum_columns(float *sums, const float *matrix, int64_t rows, int64_t columns,
                    void *scratch) {
    hr_band_sum sum = {.rows = rows,
                       .band = BAND,
                       .cost_per_row = columns / 2 + 1,
                       .width = columns,
                       .function = sum_band,
                       .argument = &(hr_rows){(float *)matrix, columns, 1}};
    hr_store_totals(sums, hr_sum_bands(&sum, scratch), columns);
}
