#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench.h"

enum { ROUNDS = 9, MOST_TASKS = 8 };
static const double round_seconds = 0.005;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double time_runs(const task *t, long runs) {
    double start = now();
    for (long i = 0; i < runs; i++) t->run(t->argument);
    return now() - start;
}

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

void time_tasks(task *tasks, int count) {
    long runs[MOST_TASKS];
    double times[MOST_TASKS][ROUNDS];
    for (int i = 0; i < count; i++) {
        time_runs(&tasks[i], 1);
        for (runs[i] = 1; time_runs(&tasks[i], runs[i]) < round_seconds;) runs[i] *= 2;
    }
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++)
            times[i][round] = time_runs(&tasks[i], runs[i]) / (double)runs[i];
    for (int i = 0; i < count; i++) {
        qsort(times[i], ROUNDS, sizeof(double), compare_times);
        tasks[i].seconds = times[i][ROUNDS / 2];
    }
}

void check(hr_status status) {
    if (status == HR_OK) return;
    fprintf(stderr, "%s\n", hr_last_error());
    exit(1);
}

hr_tensor *random_tensor(int rank, const int64_t *dims, hr_layout layout) {
    static uint64_t seed;
    hr_tensor *drawn = draw_tensor(&seed, rank, dims, HR_F32), *tensor = NULL;
    check(drawn ? hr_tensor_convert(drawn, HR_F32, layout, &tensor) : HR_NO_MEMORY);
    hr_tensor_release(drawn);
    return tensor;
}

void run_call(void *argument) {
    call *c = argument;
    check(hr_operator_run(c->op, c->inputs.items, c->inputs.count, &c->output, NULL, 1));
}

void release_call(call *c) {
    hr_operator_release(c->op);
    hr_tensor_release(c->output);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(int threads);
    } parts[] = {{"reuse", bench_reuse},
                 {"layout", bench_layout},
                 {"bandwidth", bench_bandwidth},
                 {"families", bench_families}};
    const char *chosen = argc > 1 ? argv[1] : "all";
    int threads = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 1, done = 0;
    for (size_t i = 0; threads > 0 && i < sizeof parts / sizeof *parts; i++) {
        if (strcmp(chosen, "all") != 0 && strcmp(chosen, parts[i].name) != 0) continue;
        printf("\n%s, %d thread%s\n\n", parts[i].name, threads, threads == 1 ? "" : "s");
        parts[i].run(threads);
        done++;
    }
    if (!done)
        fprintf(stderr, "usage: %s [all|reuse|layout|bandwidth|families] [THREADS]\n", argv[0]);
    return done ? 0 : 2;
}
