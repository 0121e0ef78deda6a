#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static struct sigaction displaced;
static const hrpy_work *_Atomic watched;
static atomic_bool has_come;
static atomic_int handlers_running;

static void on_interrupt(int number) {
    atomic_fetch_add(&handlers_running, 1);
    const hrpy_work *work = atomic_load(&watched);
    atomic_store(&has_come, true);
    if (work) work->cancel(work->state);
    displaced.sa_handler(number);
    atomic_fetch_sub(&handlers_running, 1);
}

static bool is_main_thread(void) {
    static _Thread_local enum { UNKNOWN, MAIN, OTHER } kind;
    if (kind == UNKNOWN) kind = gettid() == getpid() ? MAIN : OTHER;
    return kind == MAIN;
}

/* False, with nothing to undo, on any thread but the main one, inside other watched work, or where
 * the signal has no handler. */
static bool watch(const hrpy_work *work) {
    if (!is_main_thread() || atomic_load(&watched) || sigaction(SIGINT, NULL, &displaced) != 0)
        return false;
    if ((displaced.sa_flags & SA_SIGINFO) || displaced.sa_handler == SIG_DFL ||
        displaced.sa_handler == SIG_IGN)
        return false;
    atomic_store(&has_come, false);
    atomic_store(&watched, work);
    struct sigaction ours = displaced;
    ours.sa_handler = on_interrupt;
    sigaction(SIGINT, &ours, NULL);
    return true;
}

/* Whether the signal came. */
static bool unwatch(void) {
    sigaction(SIGINT, &displaced, NULL);
    atomic_store(&watched, NULL);
    /* A handler on another thread may still be reading the work, which is on this one's stack. */
    while (atomic_load(&handlers_running) > 0) continue;
    return atomic_load(&has_come);
}

int hrpy_work_run(const hrpy_work *work) {
    for (;;) {
        const bool is_watched = watch(work);
        PyThreadState *thread = PyEval_SaveThread();
        const hr_status status = work->run(work->state);
        const bool was_interrupted = is_watched && unwatch();
        PyEval_RestoreThread(thread);
        /* What a callback raised says more than the status that it caused. */
        if (PyErr_Occurred()) return -1;
        if (status != HR_CANCELLED || !was_interrupted) return hrpy_check(status);
        /* A handler that raises nothing wants the program to go on, so the work starts again. */
        if (PyErr_CheckSignals() < 0) return -1;
    }
}
