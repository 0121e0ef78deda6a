/* conv, relu, conv, sum, pool: with layouts kept, and with a row-major tensor after each call. */
#include <inttypes.h>
#include <stdio.h>

#include "bench.h"

enum { LINKS = 5 };

typedef struct chain {
    hr_operator *ops[LINKS];
    hr_tensor *x, *weights, *outputs[LINKS];
} chain;

static void run_chain(void *argument) {
    chain *c = argument;
    hr_tensor *seconds[LINKS] = {c->weights, NULL, c->weights, c->x, NULL};
    for (int i = 0; i < LINKS; i++)
        check(hr_operator_run(c->ops[i], (hr_tensor *[]){i ? c->outputs[i - 1] : c->x, seconds[i]},
                              seconds[i] ? 2 : 1, &c->outputs[i], NULL, 1));
}

static void release_memory_owner(void *owner) {
    hr_tensor_release(owner);
}

/* An output over the caller's memory keeps its layout, so each call converts its result. */
static void pin_row_major(hr_tensor **output) {
    hr_tensor *memory = NULL;
    check(hr_tensor_convert(*output, HR_F32, HR_ROW_MAJOR, &memory));
    hr_tensor_release(*output);
    check(hr_tensor_wrap_strided(HR_F32, 4, hr_tensor_dims(memory), NULL, hr_tensor_data(memory),
                                 release_memory_owner, memory, output));
}

static void open_chain(chain *c, int64_t channels, int64_t size, hr_layout layout, int threads) {
    static const char *const links[LINKS][2] = {{"conv", "pads=1,1,1,1"},
                                                {"relu"},
                                                {"conv", "pads=1,1,1,1"},
                                                {"sum"},
                                                {"max_pool", "kernel_shape=2,2 strides=2,2"}};
    *c = (chain){.x = random_tensor(4, (int64_t[]){1, channels, size, size}, layout),
                 .weights = random_tensor(4, (int64_t[]){channels, channels, 3, 3}, HR_ROW_MAJOR)};
    check(hr_tensor_mark_constant(c->weights));
    for (int i = 0; i < LINKS; i++)
        check(create_operator(links[i][0], links[i][1], "all", threads, &c->ops[i]));
    run_chain(c);
    for (int i = 0; layout == HR_ROW_MAJOR && i < LINKS; i++) pin_row_major(&c->outputs[i]);
}

static void close_chain(chain *c) {
    for (int i = 0; i < LINKS; i++) {
        hr_operator_release(c->ops[i]);
        hr_tensor_release(c->outputs[i]);
    }
    hr_tensor_release(c->x);
    hr_tensor_release(c->weights);
}

void bench_layout(int threads) {
    static const int64_t shapes[][2] = {{16, 112}, {64, 56}, {256, 14}};
    printf("| input | layouts kept, us | reorders | row-major after each, us | gain "
           "|\n|---|--:|--:|--:|--:|\n");
    for (int i = 0; i < 3; i++) {
        chain kept, converted;
        open_chain(&kept, shapes[i][0], shapes[i][1], HR_CHANNELS_LAST, threads);
        open_chain(&converted, shapes[i][0], shapes[i][1], HR_ROW_MAJOR, threads);
        uint64_t reorders = hr_counter_read(HR_COUNTER_REORDERS_RUN);
        run_chain(&kept);
        reorders = hr_counter_read(HR_COUNTER_REORDERS_RUN) - reorders;
        task tasks[] = {{run_chain, &kept}, {run_chain, &converted}};
        time_tasks(tasks, 2);
        printf("| 1x%" PRId64 "x%" PRId64 "x%" PRId64 " | %.0f | %" PRIu64 " | %.0f | %.2fx |\n",
               shapes[i][0], shapes[i][1], shapes[i][1], 1e6 * tasks[0].seconds, reorders,
               1e6 * tasks[1].seconds, tasks[1].seconds / tasks[0].seconds);
        close_chain(&kept);
        close_chain(&converted);
    }
}
