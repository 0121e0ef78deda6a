#include "base/parallel.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

#include "base/float_state.h"
#include "base/thread_pool.h"

/* With less than this to do, a thread gains less than waking it and moving the data loses. */
enum { LEAST_COST_PER_THREAD = 16384, MOST_QUEUES = 64 };

/* The host's OpenMP, if it has one. */
int omp_in_parallel(void) __attribute__((weak));

static bool is_passive; /* by OMP_WAIT_POLICY */
static _Thread_local hr_thread_scope *current;
static _Thread_local int fork_blocks;
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;

static void before_fork(void) {
    pthread_rwlock_wrlock(&fork_lock);
}

static void after_fork_in_parent(void) {
    pthread_rwlock_unlock(&fork_lock);
}

/* The lock remembers the parent's thread id, so the child cannot unlock it. */
static void after_fork_in_child(void) {
    pthread_rwlock_init(&fork_lock, NULL);
}

__attribute__((constructor)) static void start(void) {
    const char *policy = getenv("OMP_WAIT_POLICY");
    is_passive = policy && strcasecmp(policy, "passive") == 0;
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void hr_fork_block(void) {
    if (fork_blocks++ == 0) pthread_rwlock_rdlock(&fork_lock);
}

void hr_fork_unblock(void) {
    if (--fork_blocks == 0) pthread_rwlock_unlock(&fork_lock);
}

static bool is_inside_a_loop(void) {
    return (current && current->is_sharing) || (omp_in_parallel && omp_in_parallel());
}

void hr_threads_enter(hr_thread_scope *scope, int threads, bool sleeps) {
    *scope = (hr_thread_scope){.outer = current,
                               .threads = threads > 1 && is_inside_a_loop() ? 1 : threads,
                               .callers_float_state = hr_float_state(),
                               .sleeps = sleeps || is_passive};
    current = scope;
    hr_flush_denormals(false);
}

void hr_threads_leave(hr_thread_scope *scope) {
    if (scope->threads > 1 && !scope->outer) hr_thread_pool_rest(false);
    hr_restore_float_state(scope->callers_float_state);
    current = scope->outer;
}

int hr_thread_count(void) {
    return current ? current->threads : 1;
}

/* By halves, so that steps of like size split alike, and a worker finds its data in its cache. */
int hr_threads_for(int64_t cost) {
    if (cost / 2 < LEAST_COST_PER_THREAD || !current || current->is_sharing) return 1;
    int threads = current->threads;
    while (threads > cost / LEAST_COST_PER_THREAD) threads = (threads + 1) / 2;
    return threads;
}

static void share(int parts, hr_part_function *function, void *argument) {
    hr_thread_scope *scope = current;
    scope->is_sharing = true;
    hr_thread_pool_run(parts, !scope->sleeps, function, argument);
    scope->is_sharing = false;
}

/* A few more items than threads that pay get one each, or the loop would take twice as long. */
static int parts_for(int64_t count, int64_t cost_per_item) {
    int64_t cost;
    if (count < 2) return 1;
    int threads =
        hr_threads_for(__builtin_mul_overflow(count, cost_per_item, &cost) ? INT64_MAX : cost);
    return threads > 1 && count <= 2 * (int64_t)threads && count <= current->threads ? (int)count
                                                                                     : threads;
}

static int64_t share_start(int64_t count, int part, int parts) {
    return count / parts * part + count % parts * part / parts;
}

typedef struct loop {
    int64_t count;
    hr_range_function *function;
    void *argument;
    struct queue *queues; /* of a balanced loop */
    int queue_count;
} loop;

static void run_range(void *argument, int part, int parts) {
    const loop *l = argument;
    int64_t begin = share_start(l->count, part, parts),
            end = share_start(l->count, part + 1, parts);
    if (begin < end) l->function(l->argument, begin, end, part);
}

void hr_parallel_for(int64_t count, int64_t cost_per_item, hr_range_function *function,
                     void *argument) {
    int parts = parts_for(count, cost_per_item);
    if (parts > 1)
        share(parts, run_range, &(loop){count, function, argument});
    else if (count > 0)
        function(argument, 0, count, 0);
}

/* The items [first, end) that nobody has taken, as first + (end << 32). */
typedef struct queue {
    _Alignas(64) atomic_uint_least64_t range;
} queue;

/* Returns -1 once the queue is empty. */
static int64_t take(queue *items, bool from_front) {
    uint64_t range = atomic_load_explicit(&items->range, memory_order_relaxed);
    for (;;) {
        int64_t first = (uint32_t)range, end = (int64_t)(range >> 32);
        if (first == end) return -1;
        uint64_t rest = from_front ? range + 1 : range - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&items->range, &range, rest))
            return from_front ? first : end - 1;
    }
}

static void run_items(void *argument, int part, int parts) {
    const loop l = *(const loop *)argument;
    for (int i = 0; i < l.queue_count; i++) {
        queue *items = &l.queues[(part + i) % l.queue_count];
        for (int64_t item; (item = take(items, i == 0)) >= 0;)
            l.function(l.argument, item, item + 1, part);
    }
}

void hr_parallel_balanced(int64_t count, int64_t cost_per_item, hr_range_function *function,
                          void *argument) {
    int threads = parts_for(count, cost_per_item);
    if (threads == 1 || count <= threads || count > INT32_MAX) {
        hr_parallel_for(count, cost_per_item, function, argument);
        return;
    }
    queue queues[MOST_QUEUES];
    int queue_count = threads < MOST_QUEUES ? threads : MOST_QUEUES;
    for (int i = 0; i < queue_count; i++)
        atomic_init(&queues[i].range, (uint64_t)share_start(count, i, queue_count) +
                                          ((uint64_t)share_start(count, i + 1, queue_count) << 32));
    share(threads, run_items, &(loop){count, function, argument, queues, queue_count});
}
