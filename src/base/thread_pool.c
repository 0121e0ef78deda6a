/* The parts of a loop form a tree. Whoever runs a part first offers its children to their workers,
 * and afterwards runs those that nobody has begun and waits for the others. So waking and joining
 * take time in proportion to the depth, and a worker that has lost its core delays only what it
 * holds. */
#include "base/thread_pool.h"

#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/affinity.h"
#include "base/cpu.h"
#include "base/float_state.h"
#include "base/integer.h"
#include "base/memory.h"

/* How long threads spin, in microseconds. Waking one takes about 50. */
enum {
    BETWEEN_STEPS = 5000,
    AFTER_A_CALL = 1000,     /* each worker */
    AFTER_A_CALL_ALL = 4000, /* a large pool together */
    BEFORE_YIELDING = 50,    /* then a worker offers its core to any other thread that wants it */
    FOR_A_WORKER = 500       /* then its parent frees a core, on which the worker may go on */
};
enum { SPINS_PER_CLOCK_READING = 32, MOST_PARTS = 1024, CHILDREN = 8 };

/* IDLE -> OFFERED -> TAKEN (-> AWAITED, if the parent sleeps) -> IDLE. The parent may also take an
 * offer back. */
enum { IDLE, OFFERED, TAKEN, AWAITED, DISMISSED };

typedef struct job {
    hr_part_function *function;
    void *argument;
    uint64_t float_state;
    int parts;
} job;

/* All that passes between a worker and its parent lies in one cache line. */
typedef struct worker {
    _Alignas(HR_ALIGNMENT) atomic_int state;
    atomic_int is_asleep;
    atomic_int cpu; /* on which it took its latest part */
    int part;
    job job;
    const struct thread_pool *pool;
    pthread_t thread;
} worker;

typedef struct thread_pool {
    atomic_int patience; /* the microseconds that an idle worker spins */
    int size;
    worker *workers[MOST_PARTS]; /* by part, from 1 to size */
} thread_pool;

static _Thread_local thread_pool *own_pool;
static pthread_key_t at_thread_exit;
static bool has_exit_key;

static void sleep_while(atomic_int *word, int value) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

static void wake(atomic_int *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static int peek(const atomic_int *word) {
    return atomic_load_explicit(word, memory_order_relaxed);
}

/* Returns whether the word still has this value after a microsecond or so. */
static bool spin_while(const atomic_int *word, int value) {
    for (int i = 0; i < SPINS_PER_CLOCK_READING; i++) {
        if (peek(word) != value) return false;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
    return true;
}

static void wait_for_offer(worker *self) {
    for (double start = 0; spin_while(&self->state, IDLE);) {
        double now = 1e6 * hr_seconds();
        if (start == 0) start = now;
        if (now - start >= peek(&self->pool->patience)) {
            atomic_store(&self->is_asleep, true);
            if (atomic_load(&self->state) == IDLE) sleep_while(&self->is_asleep, true);
            atomic_store(&self->is_asleep, false);
            start = 0; /* even if the offer is gone by now, more will follow */
        } else if (now - start > BEFORE_YIELDING) {
            sched_yield();
        }
    }
}

/* After a change of its state, and a fence. */
static void rouse(worker *w) {
    if (peek(&w->is_asleep) && atomic_exchange(&w->is_asleep, false)) wake(&w->is_asleep);
}

static void wait_for_worker(worker *w, bool spins) {
    for (double start = 0; spin_while(&w->state, TAKEN);) {
        double now = 1e6 * hr_seconds();
        if (start == 0) start = now;
        /* A worker on this very core cannot go on while its parent spins. */
        if (spins && now - start < FOR_A_WORKER && peek(&w->cpu) != sched_getcpu()) continue;
        atomic_compare_exchange_strong(&w->state, &(int){TAKEN}, AWAITED);
    }
    while (atomic_load_explicit(&w->state, memory_order_acquire) != IDLE)
        sleep_while(&w->state, AWAITED);
}

static bool take_back(worker *w) {
    return peek(&w->state) == OFFERED &&
           atomic_compare_exchange_strong(&w->state, &(int){OFFERED}, IDLE);
}

static void run_subtree(const thread_pool *pool, const job *j, int part) {
    /* The children are [first, end), and those before `staffed` have a worker. */
    const int first = CHILDREN * part + 1, end = (int)hr_min(first + CHILDREN, j->parts);
    const int staffed = first < end ? (int)hr_min(end, pool->size + 1) : 0;
    for (int child = first; child < staffed; child++) {
        pool->workers[child]->job = *j;
        atomic_store_explicit(&pool->workers[child]->state, OFFERED, memory_order_release);
    }
    if (first < staffed) atomic_thread_fence(memory_order_seq_cst);
    for (int child = first; child < staffed; child++) rouse(pool->workers[child]);

    j->function(j->argument, part, j->parts);
    for (int child = end - 1; child >= first; child--)
        if (child >= staffed || take_back(pool->workers[child])) run_subtree(pool, j, child);
    for (int child = first; child < staffed; child++)
        wait_for_worker(pool->workers[child], peek(&pool->patience) > 0);
}

static void *work(void *argument) {
    worker *self = argument;
    for (;;) {
        wait_for_offer(self);
        int state = OFFERED;
        if (atomic_compare_exchange_strong(&self->state, &state, TAKEN)) {
            atomic_store_explicit(&self->cpu, sched_getcpu(), memory_order_relaxed);
            hr_set_float_state(self->job.float_state);
            run_subtree(self->pool, &self->job, self->part);
            if (atomic_exchange(&self->state, IDLE) == AWAITED) wake(&self->state);
        } else if (state == DISMISSED) {
            return NULL;
        }
    }
}

/* As it is in the child of a fork, where the workers do not exist. */
static void forget_workers(void) {
    while (own_pool && own_pool->size) hr_free(own_pool->workers[own_pool->size--]);
}

static void destroy_pool(void *argument) {
    thread_pool *pool = argument;
    for (int part = 1; part <= pool->size; part++) {
        atomic_store(&pool->workers[part]->state, DISMISSED);
        atomic_thread_fence(memory_order_seq_cst);
        rouse(pool->workers[part]);
    }
    for (int part = 1; part <= pool->size; part++) pthread_join(pool->workers[part]->thread, NULL);
    forget_workers();
    hr_free(pool);
    own_pool = NULL;
}

__attribute__((constructor)) static void watch_exits_and_forks(void) {
    has_exit_key = pthread_key_create(&at_thread_exit, destroy_pool) == 0;
    pthread_atfork(NULL, NULL, forget_workers);
}

bool hr_thread_start(pthread_t *out_thread, void *(*function)(void *), void *argument) {
    sigset_t blocked, callers;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGPROF);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers);
    bool has_started = pthread_create(out_thread, NULL, function, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    hr_cpu_set cpus;
    if (has_started && hr_usable_cpus(&cpus))
        pthread_setaffinity_np(*out_thread, sizeof cpus, cpus.masks);
    return has_started;
}

/* Under a cap on address space, stacks must not take the last of it. */
static bool add_worker(thread_pool *pool) {
    enum { HEADROOM = 64 << 20 };
    if (hr_check_headroom(HEADROOM, "to start a thread") != HR_OK) return false;
    worker *w = hr_alloc_aligned(sizeof *w);
    if (!w) return false;
    *w = (worker){.cpu = -1, .part = pool->size + 1, .pool = pool};
    bool has_started = hr_thread_start(&w->thread, work, w);
    if (has_started)
        pool->workers[++pool->size] = w;
    else
        hr_free(w);
    return has_started;
}

/* The pool may have fewer workers than are wanted. NULL if there is none. */
static thread_pool *pool_for(int parts) {
    thread_pool *pool = own_pool;
    if (!pool) {
        if (!has_exit_key || !(pool = own_pool = hr_alloc(1, sizeof *pool))) return NULL;
        pthread_setspecific(at_thread_exit, pool);
    }
    while (pool->size + 1 < hr_min(parts, MOST_PARTS) && add_worker(pool)) {
    }
    return pool;
}

static void set_patience(thread_pool *pool, int microseconds) {
    if (peek(&pool->patience) != microseconds)
        atomic_store_explicit(&pool->patience, microseconds, memory_order_relaxed);
}

void hr_thread_pool_run(int parts, bool spins, hr_part_function *function, void *argument) {
    thread_pool *pool = pool_for(parts);
    if (!pool) {
        for (int part = 0; part < parts; part++) function(argument, part, parts);
        return;
    }
    set_patience(pool, spins ? BETWEEN_STEPS : 0);
    run_subtree(pool, &(job){function, argument, hr_float_state(), parts}, 0);
}

void hr_thread_pool_rest(bool at_once) {
    thread_pool *pool = own_pool;
    if (!pool || !pool->size) return;
    int64_t moment = at_once ? 0 : hr_min(AFTER_A_CALL, AFTER_A_CALL_ALL / pool->size);
    set_patience(pool, (int)hr_min(moment, peek(&pool->patience)));
}
