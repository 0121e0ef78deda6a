/* Many callers, several models, the caller's own OpenMP, fork, and the limits of a cgroup. */
#include <float.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#if defined(_OPENMP)
#include <omp.h>
#endif

#include "base/float_state.h"
#include "base/machine.h"
#include "base/parallel.h"
#include "support/scratch.h"
#include "support/small_network.h"

enum { CALLERS = 8, SHAPES = 6, ROUNDS = 4 };

static const char *const providers[] = {"all", "onednn"};

static hr_model *open_network(const char *kernels, const char *threads, const char *cache_bytes) {
    hr_options *options = NULL;
    hr_model *model = NULL;
    const char *settings[] = {
        "kernels",   kernels, "threads", threads, cache_bytes ? "cache_bytes" : NULL,
        cache_bytes, NULL};
    assert_int_equal(make_options(settings, &options), HR_OK);
    assert_int_equal(build_small_network(options, &model), HR_OK);
    hr_options_release(options);
    return model;
}

/* A hash of the output, or 0 after a failure. The larger shapes are shared between threads. */
static uint64_t run_shape(hr_model *model, hr_context *context, int shape) {
    hr_tensor *input = NULL, *output = NULL;
    bool has_run = make_up_input(hr_model_input(model, 0), 6 + 9 * shape, &input) == HR_OK &&
                   hr_context_run(context, &input, 1, &output, 1) == HR_OK;
    uint64_t hash = has_run ? hash_tensor(0, output) : 0;
    hr_tensor_release(input);
    hr_tensor_release(output);
    return hash;
}

typedef struct caller {
    hr_model *model;
    int index, rounds;
    bool trims;
    uint64_t hashes[SHAPES]; /* 0 where the rounds disagree */
} caller;

static void *call(void *argument) {
    caller *c = argument;
    hr_context *context = NULL;
    if (hr_context_create(c->model, &context) != HR_OK) return NULL;
    for (int i = 0; i < c->rounds * SHAPES; i++) {
        int shape = (c->index + i) % SHAPES;
        uint64_t hash = run_shape(c->model, context, shape);
        c->hashes[shape] = i < SHAPES || hash == c->hashes[shape] ? hash : 0;
        if (!c->trims || i % 5 != 4) continue;
        hr_context_trim(context);
        hr_model_trim(c->model);
    }
    hr_context_release(context);
    return NULL;
}

static caller call_alone(hr_model *model) {
    caller alone = {model, .rounds = 1};
    call(&alone);
    for (int shape = 0; shape < SHAPES; shape++) assert_int_not_equal(alone.hashes[shape], 0);
    return alone;
}

static void call_together(caller *callers) {
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call, &callers[i]), 0);
    for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
}

static void callers_of_several_models_get_the_same_bits_under_eviction(void **state) {
    for (int p = 0; p < 2; p++) {
        hr_model *models[] = {open_network(providers[p], "1", "0"),
                              open_network(providers[p], p ? "3" : "16", "0")};
        const caller alone[] = {call_alone(models[0]), call_alone(models[1])};
        caller callers[CALLERS];
        for (int i = 0; i < CALLERS; i++)
            callers[i] = (caller){models[i % 2], i, ROUNDS, .trims = i < 4};
        uint64_t plans = hr_counter_read(HR_COUNTER_PLANS_BOUND);
        call_together(callers);
        assert_int_equal(hr_counter_read(HR_COUNTER_PLANS_BOUND) - plans,
                         CALLERS * ROUNDS * SHAPES);
        for (int i = 0; i < CALLERS; i++)
            assert_memory_equal(callers[i].hashes, alone[i % 2].hashes, sizeof alone->hashes);
        hr_model_release(models[0]);
        hr_model_release(models[1]);
    }
}

static void eight_callers_pack_as_much_as_one(void **state) {
    for (int p = 0; p < (HR_ONEDNN ? 2 : 1); p++) {
        hr_model *model = open_network(providers[p], "1", NULL);
        uint64_t start = hr_counter_read(HR_COUNTER_WEIGHTS_PACKED);
        const caller alone = call_alone(model);
        uint64_t by_one = hr_counter_read(HR_COUNTER_WEIGHTS_PACKED) - start;
        assert_true(by_one > 0);
        hr_model_trim(model);
        caller callers[CALLERS];
        for (int i = 0; i < CALLERS; i++) callers[i] = (caller){model, i, 1};
        call_together(callers);
        assert_int_equal(hr_counter_read(HR_COUNTER_WEIGHTS_PACKED) - start, 2 * by_one);
        for (int i = 0; i < CALLERS; i++)
            assert_memory_equal(callers[i].hashes, alone.hashes, sizeof alone.hashes);
        hr_model_release(model);
    }
}

static void count_items(void *argument, int64_t begin, int64_t end, int thread) {
    for (int64_t i = begin; i < end; i++) ((int *)argument)[i]++;
}

/* Workers are caught spinning, asleep and in between, and there are more of them than cores. */
static void every_item_of_a_loop_is_done_once(void **state) {
    enum { ITEMS = 97, LOOPS = 1000 };
    static const int threads[] = {2,  3,  5, 9,
                                  10, 16, 80}; /* one, two and three levels of the tree */
    int counts[ITEMS] = {0};
    for (int i = 0; i < LOOPS; i++) {
        hr_thread_scope scope;
        hr_threads_enter(&scope, threads[i % 7], i % 3 == 0);
        (i % 2 ? hr_parallel_for : hr_parallel_balanced)(ITEMS, 1 << 20, count_items, counts);
        hr_threads_leave(&scope);
        for (int k = 0; k < ITEMS; k++) assert_int_equal(counts[k], i + 1);
        if (i % 50 == 0) usleep((unsigned)i);
    }
}

static void note_thread(void *argument, int64_t begin, int64_t end, int thread) {
    for (int64_t i = begin; i < end; i++) ((int *)argument)[i] = thread;
}

static void a_loop_gets_as_many_threads_as_pay(void **state) {
    enum { THREADS = 24, ITEMS = 48 };
    hr_thread_scope scope;
    hr_threads_enter(&scope, THREADS, true);
    int sizes = 0, latest = 0, owners[ITEMS];
    for (int64_t cost = 1; cost < 1 << 20; cost *= 2) {
        const int threads = hr_threads_for(ITEMS * cost);
        assert_in_range(threads, latest, THREADS);
        sizes += threads > latest;
        latest = threads;
        hr_parallel_for(ITEMS, cost, note_thread, owners);
        for (int i = 0; i < ITEMS; i++) assert_int_equal(owners[i], i / (ITEMS / threads));
        /* As many tasks as threads, whose cost has been rounded down. */
        if (threads == 2) continue;
        hr_parallel_for(threads, ITEMS * cost / threads - 1, note_thread, owners);
        for (int i = 0; i < threads; i++) assert_int_equal(owners[i], i);
    }
    hr_threads_leave(&scope);
    assert_int_equal(latest, THREADS);
    assert_true(sizes >= 5);
}

static void make_denormals(void *argument, int64_t begin, int64_t end, int thread) {
    volatile float smallest = FLT_MIN;
    usleep(200); /* for the workers to take their parts */
    for (int64_t i = begin; i < end; i++) ((bool *)argument)[i] = smallest / 2 != 0;
}

static void workers_treat_denormals_as_their_caller_does(void **state) {
    enum { THREADS = 12 };
    hr_thread_scope scope;
    hr_threads_enter(&scope, THREADS, false);
    for (int round = 0; round < 8; round++) {
        bool is_kept[THREADS], flushes = round % 2 && HR_FLUSH_BITS != 0;
        hr_flush_denormals(flushes);
        hr_parallel_for(THREADS, 1 << 20, make_denormals, is_kept);
        for (int i = 0; i < THREADS; i++) assert_int_equal(is_kept[i], !flushes);
    }
    hr_threads_leave(&scope);
}

/* ThreadSanitizer sees nothing of libgomp's locks, and cannot follow a fork of several threads. */
#if !defined(__SANITIZE_THREAD__)
static void calls_from_an_openmp_region_get_the_bits_of_one_thread(void **state) {
    for (int p = 0; p < 2; p++) {
        hr_model *serial = open_network(providers[p], "1", NULL),
                 *model = open_network(providers[p], "2", "0");
        const caller alone = call_alone(serial);
        caller callers[CALLERS];
        omp_set_num_threads(3);
#pragma omp parallel for
        for (int i = 0; i < CALLERS; i++) {
            callers[i] = (caller){model, i, 1};
            call(&callers[i]);
        }
        for (int i = 0; i < CALLERS; i++)
            assert_memory_equal(callers[i].hashes, alone.hashes, sizeof alone.hashes);
        call_alone(model);
        assert_int_equal(omp_get_max_threads(), 3);
        hr_model_release(serial);
        hr_model_release(model);
    }
}

static atomic_bool is_forking;

static void *call_while_forking(void *model) {
    while (atomic_load(&is_forking)) call(&(caller){model, .rounds = 1});
    return NULL;
}

static void both_sides_of_a_fork_go_on_while_others_run(void **state) {
#if defined(HR_EMULATED)
    print_message("qemu-user aborts when a child of a threaded process starts threads\n");
    skip();
#endif
    for (int p = 0; p < 2; p++) {
        hr_model *model = open_network(providers[p], "2", "0");
        const caller alone = call_alone(model);
        pthread_t other;
#if !defined(__SANITIZE_ADDRESS__) /* its allocator may be left locked in the child */
        atomic_store(&is_forking, true);
#endif
        assert_int_equal(pthread_create(&other, NULL, call_while_forking, model), 0);
        for (int i = 0; i < 10; i++) {
            pid_t child = fork();
            assert_true(child >= 0);
            if (!child) alarm(60);
            caller again = {model, .rounds = 1};
            call(&again);
            int status = memcmp(again.hashes, alone.hashes, sizeof alone.hashes) != 0;
            if (!child) _exit(status);
            assert_int_equal(status, 0);
            assert_int_equal(waitpid(child, &status, 0), child);
            assert_int_equal(status, 0);
        }
        atomic_store(&is_forking, false);
        pthread_join(other, NULL);
        hr_model_release(model);
    }
}

static void the_hosts_openmp_workers_are_left_as_they_were(void **state) {
    enum { THREADS = 3 };
    static _Thread_local bool is_marked;
#pragma omp parallel num_threads(THREADS)
    is_marked = true;
    hr_model *model = open_network("onednn", "2", NULL);
    for (int i = 0; i < 3; i++) {
        call_alone(model);
        usleep(25000);
    }
    hr_model_release(model);
    int unchanged = 0;
#pragma omp parallel num_threads(THREADS) reduction(+ : unchanged)
    {
        volatile float smallest = FLT_MIN;
        unchanged += is_marked && smallest / 2 != 0;
    }
    assert_int_equal(unchanged, THREADS);
}
#endif

static void the_tightest_cgroup_limit_counts(void **state) {
    static const struct {
        const char *groups, *files;
        int64_t cpus, bytes;
    } cases[] = {
        {"0::/a/b",
         "put a/b/cpu.max 'max 100000'; put a/cpu.max '150000 100000';"
         "put a/b/memory.max 4096; put a/memory.max max",
         2, 4096},
        {"0::/", "put cpu.max '20000 100000'", 1, INT64_MAX},
        {"4:cpuacct,cpu:/docker/1\\n3:memory:/docker/1\\n0::/",
         "put cpu/cpu.cfs_quota_us 300000; put cpu/cpu.cfs_period_us 100000;"
         "put memory/memory.limit_in_bytes 8192",
         3, 8192},
        {"2:cpuset:/a\\n1:cpu:/b",
         "put cpu/a/cpu.cfs_quota_us 1; put cpu/a/cpu.cfs_period_us 1;"
         "put cpu/b/cpu.cfs_quota_us -1; put cpu/b/cpu.cfs_period_us 100000",
         INT64_MAX, INT64_MAX},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char root[SCRATCH_PATH];
        assert_true(make_scratch_folder(root));
        assert_true(run_shell("cd %s; mkdir -p proc/self; printf '%s\\n' >proc/self/cgroup;"
                              "put() { f=sys/fs/cgroup/$1; mkdir -p ${f%%/*}; echo $2 >$f; }; %s",
                              root, cases[i].groups, cases[i].files));
        assert_int_equal(hr_cgroup_cpus(root), cases[i].cpus);
        assert_int_equal(hr_cgroup_bytes(root), cases[i].bytes);
        assert_true(run_shell("rm -r %s", root));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callers_of_several_models_get_the_same_bits_under_eviction),
        cmocka_unit_test(eight_callers_pack_as_much_as_one),
        cmocka_unit_test(every_item_of_a_loop_is_done_once),
        cmocka_unit_test(a_loop_gets_as_many_threads_as_pay),
        cmocka_unit_test(workers_treat_denormals_as_their_caller_does),
#if !defined(__SANITIZE_THREAD__)
        cmocka_unit_test(calls_from_an_openmp_region_get_the_bits_of_one_thread),
        cmocka_unit_test(the_hosts_openmp_workers_are_left_as_they_were),
        cmocka_unit_test(both_sides_of_a_fork_go_on_while_others_run),
#endif
        cmocka_unit_test(the_tightest_cgroup_limit_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
