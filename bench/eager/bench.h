/* The benchmarks of eager calls. Each prints a Markdown table. */
#ifndef HR_BENCH_EAGER_H
#define HR_BENCH_EAGER_H

#include "eager_cases.h"

typedef struct task {
    void (*run)(void *argument);
    void *argument;
    double seconds; /* per run, set by time_tasks */
} task;

/* Warms the tasks up, and then lets them take turns, so that a change in the machine's speed
 * touches all. A task's time is the median of its rounds. */
void time_tasks(task *tasks, int count);

/* Prints the failure and exits. */
void check(hr_status status);

/* An f32 tensor of random values. */
hr_tensor *random_tensor(int rank, const int64_t *dims, hr_layout layout);

/* A call that reuses its output. */
typedef struct call {
    hr_operator *op;
    eager_inputs inputs;
    hr_tensor *output;
} call;

void run_call(void *argument);
void release_call(call *c);

void bench_reuse(int threads);
void bench_layout(int threads);
void bench_families(int threads);
void bench_bandwidth(int threads);

#endif
