#include "base/parallel.h"

#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/memory.h"
#include "base/openmp.h"
#include "base/team.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

/* Below this cost a second core gains less than waking it and moving the data loses. */
enum { SMALLEST_SHARED_COST = 32768, MOST_QUEUES = 64 };

/* libgomp's workers spin for some 10 ms after a region. A longer gap between calls is a pause. */
static const double openmp_spin_seconds = 0.01, pause_seconds = 0.02;

/* Only in LLVM's and Intel's OpenMP, whose workers would spin for 200 ms, dismissed or not. */
/* NOLINTBEGIN(readability-redundant-declaration): their omp.h does not make these weak. */
int kmp_get_blocktime(void) __attribute__((weak));
void kmp_set_blocktime(int milliseconds) __attribute__((weak));
/* NOLINTEND(readability-redundant-declaration) */

/* What a calling thread remembers of its calls that gave OpenMP's team to oneDNN. */
static _Thread_local struct {
    double last_end; /* 0 before the first */
    int team_size;   /* that libgomp is known to have started */
    int callers_blocktime;
    int64_t burst, last_burst; /* calls since the latest pause, and between the two before */
    int callers_omp_threads;   /* 0 while OpenMP's setting is untouched */
    bool uses_openmp, has_lent;
    double gap; /* seconds since the end of the last call that lent */
} lending;

static bool is_passive; /* by OMP_WAIT_POLICY */
static _Thread_local hr_thread_scope *current;
static _Thread_local int fork_blocks;
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;

#if defined(__x86_64__)
/* MXCSR: no traps; and also flush to zero, and denormals are zero. */
enum { USUAL_FLOAT_STATE = 0x1f80, FLUSH_BITS = 0x9fc0 };
static uint64_t get_float_state(void) {
    return _mm_getcsr();
}
static void set_float_state(uint64_t state) {
    _mm_setcsr((unsigned)state);
}
#elif defined(__aarch64__)
enum { USUAL_FLOAT_STATE = 0, FLUSH_BITS = 1 << 24 }; /* FPCR.FZ */
static uint64_t get_float_state(void) {
    uint64_t state;
    __asm__ volatile("mrs %0, fpcr" : "=r"(state));
    return state;
}
static void set_float_state(uint64_t state) {
    __asm__ volatile("msr fpcr, %0" : : "r"(state));
}
#else
enum { USUAL_FLOAT_STATE = 0, FLUSH_BITS = 0 };
static uint64_t get_float_state(void) {
    return 0;
}
static void set_float_state(uint64_t state) {
    (void)state;
}
#endif

/* What an OpenMP worker gets back after a call. One that starts during the call has saved nothing:
 * libgomp replaces those that a smaller team of oneDNN's leaves out. */
static _Thread_local uint64_t workers_float_state = USUAL_FLOAT_STATE;

static uint64_t flush_denormals(void) {
    uint64_t before = get_float_state();
    if ((before & FLUSH_BITS) != FLUSH_BITS) set_float_state(before | FLUSH_BITS);
    return before;
}

static void dismiss_openmp_workers(void) {
    omp_pause_resource_all(omp_pause_soft);
    lending.team_size = 0;
}

/* A child inherits libgomp's record of its workers but not the workers, and would wait for them
 * for ever. Dismissing them first lets both sides start new ones. */
static void before_fork(void) {
    pthread_rwlock_wrlock(&fork_lock);
    if (!omp_in_parallel()) dismiss_openmp_workers();
}

static void after_fork_in_parent(void) {
    pthread_rwlock_unlock(&fork_lock);
}

/* The lock remembers the parent's thread id, so the child cannot unlock it. */
static void after_fork_in_child(void) {
    pthread_rwlock_init(&fork_lock, NULL);
    hr_team_forget_workers();
}

__attribute__((constructor)) static void start(void) {
    const char *policy = getenv("OMP_WAIT_POLICY");
    is_passive = policy && strcasecmp(policy, "passive") == 0;
    /* LLVM's OpenMP takes its locks for a fork in a handler that it registers at the first call.
     * Ours waits for threads that need those locks, so it must run first, and so be registered
     * last. */
    (void)omp_get_thread_limit();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void hr_fork_block(void) {
    if (fork_blocks++ == 0) pthread_rwlock_rdlock(&fork_lock);
}

void hr_fork_unblock(void) {
    if (--fork_blocks == 0) pthread_rwlock_unlock(&fork_lock);
}

void hr_threads_enter(hr_thread_scope *scope, int threads, bool sleeps) {
    if (threads > 1 && (omp_in_parallel() || (current && current->is_sharing))) threads = 1;
    if (threads > 1 && threads > omp_get_thread_limit()) threads = omp_get_thread_limit();
    *scope = (hr_thread_scope){.outer = current,
                               .threads = threads,
                               .callers_float_state = flush_denormals(),
                               .sleeps = sleeps};
    current = scope;
    if (threads == 1) return;
    if (lending.last_end > 0) lending.gap = hr_seconds() - lending.last_end;
    /* Two teams must not spin at once, and ours would inherit the one core of a bound thread. */
    lending.uses_openmp = (lending.team_size && lending.gap < openmp_spin_seconds) ||
                          omp_get_proc_bind() != omp_proc_bind_false;
}

/* libgomp cannot be told to stop spinning, so its workers are dismissed when a pause is to be
 * expected: after as many calls as came between the last two. */
static void end_lending(const hr_thread_scope *scope) {
#pragma omp parallel num_threads(scope->threads)
    set_float_state(workers_float_state);
    if (kmp_set_blocktime) kmp_set_blocktime(lending.callers_blocktime);
    if (lending.gap > pause_seconds) {
        lending.last_burst = lending.burst;
        lending.burst = 0;
    }
    if (++lending.burst == lending.last_burst && !scope->sleeps && !is_passive)
        dismiss_openmp_workers();
    lending.last_end = hr_seconds();
}

void hr_threads_leave(hr_thread_scope *scope) {
    if (lending.has_lent) end_lending(scope);
    if (scope->threads > 1 && !scope->outer) hr_team_rest(false);
    if (lending.callers_omp_threads) omp_set_num_threads(lending.callers_omp_threads);
    set_float_state(scope->callers_float_state);
    lending.has_lent = false;
    lending.callers_omp_threads = 0;
    current = scope->outer;
}

int hr_thread_count(void) {
    return current ? current->threads : 1;
}

int hr_threads_for(int64_t cost) {
    return cost < SMALLEST_SHARED_COST || !current || current->is_sharing ? 1 : current->threads;
}

/* libgomp ends the process if it cannot start a thread. */
static hr_status check_room_for_stacks(int threads) {
    size_t stack = 0;
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &stack);
    pthread_attr_destroy(&defaults);
    return hr_check_headroom((size_t)threads * stack, "to start threads");
}

static void *hold_parked_team(void *unused) {
#pragma omp parallel num_threads(omp_get_num_procs() + 1)
    flush_denormals(); /* an empty region would be optimised away */
    for (;;) pause();
    return NULL;
}

/* libgomp hardly spins once its threads outnumber the cores, which a team that sleeps for ever
 * brings about. No other way to change its policy exists once it is loaded. */
static void park_a_team(void) {
    pthread_t holder;
    if (check_room_for_stacks(omp_get_num_procs() + 2) == HR_OK &&
        pthread_create(&holder, NULL, hold_parked_team, NULL) == 0)
        pthread_detach(holder);
}

static hr_status start_lending(hr_thread_scope *scope) {
    static pthread_once_t parked = PTHREAD_ONCE_INIT;
    if (scope->sleeps && !is_passive && !kmp_set_blocktime) pthread_once(&parked, park_a_team);
    if (scope->threads > lending.team_size) HR_TRY(check_room_for_stacks(scope->threads));
    lending.team_size = scope->threads;
    hr_team_rest(true);
    lending.has_lent = lending.uses_openmp = true;
    if (kmp_set_blocktime) {
        lending.callers_blocktime = kmp_get_blocktime();
        kmp_set_blocktime(scope->sleeps || is_passive ? 0 : 1);
    }
    set_float_state(scope->callers_float_state); /* for new workers to inherit */
#pragma omp parallel num_threads(scope->threads)
    workers_float_state = flush_denormals();
    return HR_OK;
}

hr_status hr_threads_lend(int threads) {
    if (!current) return HR_OK;
    int present = omp_get_max_threads();
    if (present != threads) {
        if (!lending.callers_omp_threads) lending.callers_omp_threads = present;
        omp_set_num_threads(threads);
    }
    return threads > 1 && !lending.has_lent ? start_lending(current) : HR_OK;
}

/* Runs a part for each thread of the scope. Both teams make the same parts, hence the same bits. */
static void share(hr_part_function *function, void *argument) {
    hr_thread_scope *scope = current;
    int parts = scope->threads;
    scope->is_sharing = true;
    if (lending.uses_openmp) {
#pragma omp parallel num_threads(parts)
        {
            uint64_t state = flush_denormals();
            for (int part = omp_get_thread_num(); part < parts; part += omp_get_num_threads())
                function(argument, part, parts);
            set_float_state(state);
        }
    } else {
        hr_team_run(parts, !scope->sleeps && !is_passive, function, argument);
    }
    scope->is_sharing = false;
}

static int team_for(int64_t count, int64_t cost_per_item) {
    int64_t cost;
    if (count < 2) return 1;
    return hr_threads_for(__builtin_mul_overflow(count, cost_per_item, &cost) ? INT64_MAX : cost);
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
    if (team_for(count, cost_per_item) > 1)
        share(run_range, &(loop){count, function, argument});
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
    share(run_items, &(loop){count, function, argument, queues, queue_count});
}
