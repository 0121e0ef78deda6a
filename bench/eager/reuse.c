/* A softmax of 1x1000: what a call costs beyond its kernel, and what reuse saves. */
#include <dnnl.h>
#include <dnnl_threadpool.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

static const int64_t dims[] = {1, 1000};

typedef struct bare {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_memory_desc_t layout;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[2];
} bare;

static void check_dnnl(dnnl_status_t status) {
    if (status == dnnl_success) return;
    fprintf(stderr, "oneDNN failed with status %d\n", (int)status);
    exit(1);
}

static void create_primitive(bare *b) {
    dnnl_primitive_desc_t description;
    check_dnnl(dnnl_softmax_forward_primitive_desc_create(
        &description, b->engine, dnnl_forward_inference, dnnl_softmax_accurate, b->layout,
        b->layout, 1, NULL));
    check_dnnl(dnnl_primitive_create(&b->primitive, description));
    dnnl_primitive_desc_destroy(description);
}

static void open_bare(bare *b, void *input) {
    *b = (bare){.arguments = {{DNNL_ARG_SRC}, {DNNL_ARG_DST}}};
    check_dnnl(dnnl_engine_create(&b->engine, dnnl_cpu, 0));
    check_dnnl(dnnl_stream_create(&b->stream, b->engine, dnnl_stream_default_flags));
    check_dnnl(dnnl_memory_desc_create_with_tag(&b->layout, 2, (dnnl_dims_t){dims[0], dims[1]},
                                                dnnl_f32, dnnl_ab));
    check_dnnl(dnnl_memory_create(&b->arguments[0].memory, b->layout, b->engine, input));
    check_dnnl(dnnl_memory_create(&b->arguments[1].memory, b->layout, b->engine,
                                  DNNL_MEMORY_ALLOCATE)); // NOLINT(performance-no-int-to-ptr)
    create_primitive(b);
}

static void close_bare(bare *b) {
    dnnl_primitive_destroy(b->primitive);
    dnnl_memory_destroy(b->arguments[0].memory);
    dnnl_memory_destroy(b->arguments[1].memory);
    dnnl_memory_desc_destroy(b->layout);
    dnnl_stream_destroy(b->stream);
    dnnl_engine_destroy(b->engine);
}

static void run_bare(void *argument) {
    bare *b = argument;
    check_dnnl(dnnl_primitive_execute(b->primitive, b->stream, 2, b->arguments));
}

static void create_and_run_bare(void *argument) {
    bare *b = argument;
    dnnl_primitive_destroy(b->primitive);
    create_primitive(b);
    run_bare(b);
}

static void create_and_run_call(void *argument) {
    call *c = argument;
    hr_operator_release(c->op);
    check(create_operator("softmax", NULL, "onednn", 1, &c->op));
    run_call(c);
}

/* The work is too small to share, so the bare primitive gets one thread, as headrace gives it.
 * headrace turns oneDNN's own cache off, so a bare primitive that is created is made anew. */
void bench_reuse(int threads) {
    static const char *const labels[] = {"bare oneDNN primitive", "eager call, kernels=onednn",
                                         "eager call, default kernels", "bare, created each time",
                                         "eager, operator created each time, primitive shared"};
    eager_inputs x = {{random_tensor(2, dims, HR_ROW_MAJOR)}, 1};
    call same_kernel = {.inputs = x}, best_kernel = {.inputs = x}, anew = {.inputs = x};
    check(create_operator("softmax", NULL, "onednn", threads, &same_kernel.op));
    check(create_operator("softmax", NULL, "all", threads, &best_kernel.op));
    bare b;
#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
    omp_set_num_threads(1);
#else
    dnnl_threadpool_interop_set_max_concurrency(1);
#endif
    open_bare(&b, hr_tensor_data(x.items[0]));
    task tasks[] = {{run_bare, &b},
                    {run_call, &same_kernel},
                    {run_call, &best_kernel},
                    {create_and_run_bare, &b},
                    {create_and_run_call, &anew}};
    time_tasks(tasks, 5);
    printf("| softmax of 1x1000 | us | over bare |\n|---|--:|--:|\n");
    for (int i = 0; i < 5; i++)
        printf("| %s | %.2f | %+.2f |\n", labels[i], 1e6 * tasks[i].seconds,
               1e6 * (tasks[i].seconds - tasks[0].seconds));
    close_bare(&b);
    release_call(&same_kernel);
    release_call(&best_kernel);
    release_call(&anew);
    release_inputs(&x);
}
