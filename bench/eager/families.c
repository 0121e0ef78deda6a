/* Each case of the tests at a realistic size, on the default kernels and on the plain ones. */
#include <stdio.h>
#include <string.h>

#include "bench.h"

typedef struct training {
    call forward;
    hr_tensor *dy;
    hr_saved *saved;
    eager_inputs grads;
    hr_request requests[MOST_INPUTS];
} training;

static void run_backward(void *argument) {
    training *t = argument;
    check(hr_operator_backward(t->forward.op, t->saved, &t->dy, 1, t->grads.items, t->requests,
                               t->grads.count));
}

/* Images are in the layout that the kernels prefer. Weights stay row-major. */
static void open_training(training *t, const eager_case *c, const eager_inputs *drawn,
                          const char *kernels, hr_layout layout, int threads) {
    *t = (training){.forward.inputs.count = drawn->count, .grads.count = drawn->count};
    eager_inputs *x = &t->forward.inputs;
    const char *word = c->inputs;
    for (size_t i = 0; i < x->count; i++) {
        bool is_image = word[*word == '+'] == 'N' && hr_tensor_rank(drawn->items[i]) == 4 &&
                        !strstr(c->name, "matmul");
        word += strcspn(word, " ") + 1;
        x->items[i] = convert_operand(drawn->items[i], HR_F32, is_image ? layout : HR_ROW_MAJOR);
        t->requests[i] = gradient_request(drawn->items[i], HR_WRITE);
    }
    check(create_operator(c->name, c->attributes, kernels, threads, &t->forward.op));
    check(hr_operator_forward(t->forward.op, x->items, x->count, &t->dy, NULL, 1, &t->saved));
}

static void close_training(training *t) {
    release_call(&t->forward);
    release_inputs(&t->forward.inputs);
    release_inputs(&t->grads);
    hr_tensor_release(t->dy);
    hr_saved_release(t->saved);
}

void bench_families(int threads) {
    const eager_sizes sizes = {
        {['N'] = 4, ['C'] = 64, ['K'] = 64, ['H'] = 28, ['W'] = 28, ['T'] = 2048}};
    uint64_t seed = 1;
    printf("| operator | inputs | forward, us | plain | gain | backward, us | plain | gain "
           "|\n|---|---|--:|--:|--:|--:|--:|--:|\n");
    for (const eager_case *c = eager_cases; c->name; c++) {
        eager_inputs drawn = draw_inputs(&seed, c, &sizes, HR_F32);
        training fast, plain;
        open_training(&fast, c, &drawn, "all", HR_CHANNELS_LAST, threads);
        open_training(&plain, c, &drawn, "plain", HR_ROW_MAJOR, threads);
        task tasks[] = {{run_call, &fast.forward},
                        {run_call, &plain.forward},
                        {run_backward, &fast},
                        {run_backward, &plain}};
        time_tasks(tasks, 4);
        printf("| %s %s | %s |", c->name, c->attributes, c->inputs);
        for (int i = 0; i < 4; i += 2)
            printf(" %.1f | %.1f | %.1fx |", 1e6 * tasks[i].seconds, 1e6 * tasks[i + 1].seconds,
                   tasks[i + 1].seconds / tasks[i].seconds);
        printf("\n");
        close_training(&fast);
        close_training(&plain);
        release_inputs(&drawn);
    }
}
