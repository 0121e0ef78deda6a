/* Operators that only stream memory, against a bare loop that reads and writes the same tensors. */
#include <stdio.h>

#include "bench.h"

enum { ELEMENTS = 1 << 25 }; /* 128 MB a tensor: beyond any cache */

typedef struct stream {
    call *same_memory;
    int threads;
} stream;

static void run_stream(void *argument) {
    const stream *s = argument;
    const eager_inputs *inputs = &s->same_memory->inputs;
    const float *a = hr_tensor_data(inputs->items[0]),
                *b = hr_tensor_data(inputs->items[inputs->count / 2]),
                *c = hr_tensor_data(inputs->items[inputs->count - 1]);
    float *out = hr_tensor_data(s->same_memory->output);
#pragma omp parallel for simd num_threads(s->threads)
    for (int64_t i = 0; i < ELEMENTS; i++) out[i] = a[i] + b[i] + c[i];
}

void bench_bandwidth(int threads) {
    static const char *const names[] = {"relu", "add", "sum"};
    eager_inputs inputs = {0};
    printf("| operator | inputs | GB/s | bare loop, GB/s | share |\n|---|--:|--:|--:|--:|\n");
    for (int i = 0; i < 3; i++) {
        inputs.items[inputs.count++] = random_tensor(1, (int64_t[]){ELEMENTS}, HR_ROW_MAJOR);
        call c = {.inputs = inputs};
        check(create_operator(names[i], NULL, "all", threads, &c.op));
        task tasks[] = {{run_call, &c}, {run_stream, &(stream){&c, threads}}};
        time_tasks(tasks, 2);
        double gigabytes = 1e-9 * sizeof(float) * ELEMENTS * (i + 2);
        printf("| %s | %d | %.1f | %.1f | %.0f%% |\n", names[i], i + 1,
               gigabytes / tasks[0].seconds, gigabytes / tasks[1].seconds,
               100 * tasks[1].seconds / tasks[0].seconds);
        release_call(&c);
    }
    release_inputs(&inputs);
}
