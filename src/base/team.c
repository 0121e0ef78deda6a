#include "base/team.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/integer.h"
#include "base/memory.h"

/* How long threads spin, in microseconds. Waking one takes about 50. */
enum {
    BETWEEN_STEPS = 5000,
    AFTER_A_CALL = 1000,     /* each worker */
    AFTER_A_CALL_ALL = 4000, /* a large team together */
    BEFORE_YIELDING = 50,    /* then a worker offers its core to any other thread that wants it */
    FOR_A_WORKER = 500       /* then the caller frees its core, on which the worker may go on */
};
enum { SPINS_PER_CLOCK_READING = 32, MOST_WORKERS = 1023 };

/* IDLE -> OFFERED -> TAKEN (-> AWAITED, if the caller sleeps) -> IDLE. The caller may also take an
 * offer back. */
enum { IDLE, OFFERED, TAKEN, AWAITED, DISMISSED };

typedef struct team team;

/* All that passes between the caller and one worker lies in one cache line. */
typedef struct worker {
    _Alignas(HR_ALIGNMENT) atomic_int state;
    atomic_int is_asleep;
    atomic_int cpu; /* on which it took its latest part */
    int part, parts;
    hr_part_function *function;
    void *argument;
    const team *team;
    pthread_t thread;
} worker;

struct team {
    atomic_int patience; /* the microseconds that an idle worker spins */
    int size;
    worker *workers[MOST_WORKERS];
};

static _Thread_local team *own_team;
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
        if (now - start >= peek(&self->team->patience)) {
            atomic_store(&self->is_asleep, true);
            if (atomic_load(&self->state) == IDLE) sleep_while(&self->is_asleep, true);
            atomic_store(&self->is_asleep, false);
            start = 0; /* even if the offer is gone by now, more will follow */
        } else if (now - start > BEFORE_YIELDING) {
            sched_yield();
        }
    }
}

static void *work(void *argument) {
    worker *self = argument;
    for (;;) {
        wait_for_offer(self);
        int state = OFFERED;
        if (atomic_compare_exchange_strong(&self->state, &state, TAKEN)) {
            atomic_store_explicit(&self->cpu, sched_getcpu(), memory_order_relaxed);
            self->function(self->argument, self->part, self->parts);
            if (atomic_exchange(&self->state, IDLE) == AWAITED) wake(&self->state);
        } else if (state == DISMISSED) {
            return NULL;
        }
    }
}

/* After a change of its state, and a fence. */
static void rouse(worker *w) {
    if (peek(&w->is_asleep) && atomic_exchange(&w->is_asleep, false)) wake(&w->is_asleep);
}

static void dismiss_team(void *argument) {
    team *t = argument;
    for (int i = 0; i < t->size; i++) {
        atomic_store(&t->workers[i]->state, DISMISSED);
        atomic_thread_fence(memory_order_seq_cst);
        rouse(t->workers[i]);
        pthread_join(t->workers[i]->thread, NULL);
        hr_free(t->workers[i]);
    }
    hr_free(t);
    own_team = NULL;
}

__attribute__((constructor)) static void watch_thread_exits(void) {
    has_exit_key = pthread_key_create(&at_thread_exit, dismiss_team) == 0;
}

/* Signals are the host's, so a worker takes only those that it causes. */
static bool add_worker(team *t) {
    worker *w = hr_alloc_aligned(sizeof *w);
    if (!w) return false;
    *w = (worker){.cpu = -1, .part = t->size + 1, .team = t};
    sigset_t blocked, callers;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGPROF);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers);
    bool has_started = pthread_create(&w->thread, NULL, work, w) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (has_started)
        t->workers[t->size++] = w;
    else
        hr_free(w);
    return has_started;
}

/* Returns how many of the workers there are. */
static int hire(int wanted) {
    if (!own_team) {
        if (!has_exit_key || !(own_team = hr_alloc(1, sizeof *own_team))) return 0;
        pthread_setspecific(at_thread_exit, own_team);
    }
    while (own_team->size < hr_min(wanted, MOST_WORKERS) && add_worker(own_team)) {
    }
    return (int)hr_min(wanted, own_team->size);
}

static void set_patience(team *t, int microseconds) {
    if (peek(&t->patience) != microseconds)
        atomic_store_explicit(&t->patience, microseconds, memory_order_relaxed);
}

static void wait_for_worker(worker *w, bool spins) {
    for (double start = 0; spin_while(&w->state, TAKEN);) {
        double now = 1e6 * hr_seconds();
        if (start == 0) start = now;
        /* A worker on this very core cannot go on while the caller spins. */
        if (spins && now - start < FOR_A_WORKER && peek(&w->cpu) != sched_getcpu()) continue;
        atomic_compare_exchange_strong(&w->state, &(int){TAKEN}, AWAITED);
    }
    while (atomic_load_explicit(&w->state, memory_order_acquire) != IDLE)
        sleep_while(&w->state, AWAITED);
}

void hr_team_run(int parts, bool spins, hr_part_function *function, void *argument) {
    int helpers = own_team && own_team->size >= parts - 1 ? parts - 1 : hire(parts - 1);
    team *t = own_team;
    if (helpers) set_patience(t, spins ? BETWEEN_STEPS : 0);
    for (int i = 0; i < helpers; i++) {
        worker *w = t->workers[i];
        w->function = function;
        w->argument = argument;
        w->parts = parts;
        atomic_store_explicit(&w->state, OFFERED, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst);
    for (int i = 0; i < helpers; i++) rouse(t->workers[i]);

    function(argument, 0, parts);
    for (int part = helpers + 1; part < parts; part++) function(argument, part, parts);
    for (int i = helpers - 1; i >= 0; i--) {
        atomic_int *state = &t->workers[i]->state;
        if (peek(state) == OFFERED && atomic_compare_exchange_strong(state, &(int){OFFERED}, IDLE))
            function(argument, i + 1, parts);
    }
    for (int i = 0; i < helpers; i++) wait_for_worker(t->workers[i], spins);
}

void hr_team_rest(bool at_once) {
    team *t = own_team;
    if (!t || !t->size) return;
    int64_t moment = at_once ? 0 : hr_min(AFTER_A_CALL, AFTER_A_CALL_ALL / t->size);
    set_patience(t, (int)hr_min(moment, peek(&t->patience)));
}

void hr_team_forget_workers(void) {
    while (own_team && own_team->size) hr_free(own_team->workers[--own_team->size]);
}
