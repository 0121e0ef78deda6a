#include "base/parallel.h"

#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

/* Below this cost a second core gains less than waking it and moving the data loses. */
enum { SMALLEST_SHARED_COST = 32768, MOST_QUEUES = 64 };

static _Thread_local hr_thread_scope *current;
static _Thread_local uint64_t workers_float_state;
static _Thread_local int fork_blocks;
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;

#if defined(__x86_64__)
static const uint64_t flush_bits = 0x8040; /* MXCSR: flush to zero, denormals are zero */
static uint64_t get_float_state(void) {
    return _mm_getcsr();
}
static void set_float_state(uint64_t state) {
    _mm_setcsr((unsigned)state);
}
#elif defined(__aarch64__)
static const uint64_t flush_bits = 1u << 24; /* FPCR.FZ */
static uint64_t get_float_state(void) {
    uint64_t state;
    __asm__ volatile("mrs %0, fpcr" : "=r"(state));
    return state;
}
static void set_float_state(uint64_t state) {
    __asm__ volatile("msr fpcr, %0" : : "r"(state));
}
#else
static const uint64_t flush_bits = 0;
static uint64_t get_float_state(void) {
    return 0;
}
static void set_float_state(uint64_t state) {
    (void)state;
}
#endif

static uint64_t flush_denormals(void) {
    uint64_t before = get_float_state();
    if ((before & flush_bits) != flush_bits) set_float_state(before | flush_bits);
    return before;
}

/* A child inherits libgomp's record of its workers but not the workers, and would wait for them
 * for ever. Dismissing them first lets both sides start new ones. */
static void before_fork(void) {
    pthread_rwlock_wrlock(&fork_lock);
    if (!omp_in_parallel()) omp_pause_resource_all(omp_pause_soft);
}

static void after_fork_in_parent(void) {
    pthread_rwlock_unlock(&fork_lock);
}

/* The lock remembers the parent's thread id, so the child cannot unlock it. */
static void after_fork_in_child(void) {
    pthread_rwlock_init(&fork_lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void hr_fork_block(void) {
    if (fork_blocks++ == 0) pthread_rwlock_rdlock(&fork_lock);
}

void hr_fork_unblock(void) {
    if (--fork_blocks == 0) pthread_rwlock_unlock(&fork_lock);
}

void hr_threads_enter(hr_thread_scope *scope, int threads) {
    if (threads > 1 && omp_in_parallel()) threads = 1;
    if (threads > 1 && threads > omp_get_thread_limit()) threads = omp_get_thread_limit();
    *scope = (hr_thread_scope){
        .outer = current, .threads = threads, .callers_float_state = flush_denormals()};
    current = scope;
}

void hr_threads_leave(hr_thread_scope *scope) {
    if (scope->workers_flush_denormals) {
#pragma omp parallel num_threads(scope->threads)
        set_float_state(workers_float_state);
    }
    if (scope->callers_omp_threads) omp_set_num_threads(scope->callers_omp_threads);
    set_float_state(scope->callers_float_state);
    current = scope->outer;
}

int hr_thread_count(void) {
    return current ? current->threads : 1;
}

int hr_threads_for(int64_t cost) {
    return cost < SMALLEST_SHARED_COST || omp_in_parallel() ? 1 : hr_thread_count();
}

void hr_threads_lend(int threads) {
    if (!current) return;
    int present = omp_get_max_threads();
    if (present != threads) {
        if (!current->callers_omp_threads) current->callers_omp_threads = present;
        omp_set_num_threads(threads);
    }
    if (threads > 1 && !current->workers_flush_denormals) {
        current->workers_flush_denormals = true;
#pragma omp parallel num_threads(threads)
        workers_float_state = flush_denormals();
    }
}

static int team_for(int64_t count, int64_t cost_per_item) {
    int64_t cost;
    if (count < 2) return 1;
    return hr_threads_for(__builtin_mul_overflow(count, cost_per_item, &cost) ? INT64_MAX : cost);
}

static int64_t share_start(int64_t count, int part, int parts) {
    return count / parts * part + count % parts * part / parts;
}

void hr_parallel_for(int64_t count, int64_t cost_per_item, hr_range_function *function,
                     void *argument) {
    int threads = team_for(count, cost_per_item);
    if (threads == 1) {
        if (count > 0) function(argument, 0, count, 0);
        return;
    }
#pragma omp parallel num_threads(threads)
    {
        int thread = omp_get_thread_num(), team = omp_get_num_threads();
        int64_t begin = share_start(count, thread, team),
                end = share_start(count, thread + 1, team);
        uint64_t state = flush_denormals();
        if (begin < end) function(argument, begin, end, thread);
        set_float_state(state);
    }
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

void hr_parallel_balanced(int64_t count, int64_t cost_per_item, hr_range_function *function,
                          void *argument) {
    int threads = team_for(count, cost_per_item);
    if (threads == 1 || count <= threads || count > INT32_MAX) {
        hr_parallel_for(count, cost_per_item, function, argument);
        return;
    }
    queue queues[MOST_QUEUES];
    int queue_count = threads < MOST_QUEUES ? threads : MOST_QUEUES;
    for (int i = 0; i < queue_count; i++)
        atomic_init(&queues[i].range, (uint64_t)share_start(count, i, queue_count) +
                                          ((uint64_t)share_start(count, i + 1, queue_count) << 32));
#pragma omp parallel num_threads(threads)
    {
        int thread = omp_get_thread_num();
        uint64_t state = flush_denormals();
        for (int i = 0; i < queue_count; i++) {
            queue *items = &queues[(thread + i) % queue_count];
            for (int64_t item; (item = take(items, i == 0)) >= 0;)
                function(argument, item, item + 1, thread);
        }
        set_float_state(state);
    }
}
