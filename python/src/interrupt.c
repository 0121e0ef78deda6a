#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static struct sigaction displaced;
static hr_context *_Atomic watched;
static atomic_bool has_come;

static void on_interrupt(int number) {
    atomic_store(&has_come, true);
    hr_context_cancel(atomic_load(&watched));
    displaced.sa_handler(number);
}

bool hrpy_interrupt_watch(hr_context *context) {
    if (gettid() != getpid() || sigaction(SIGINT, NULL, &displaced) != 0) return false;
    if ((displaced.sa_flags & SA_SIGINFO) || displaced.sa_handler == SIG_DFL ||
        displaced.sa_handler == SIG_IGN)
        return false;
    atomic_store(&has_come, false);
    atomic_store(&watched, context);
    struct sigaction ours = displaced;
    ours.sa_handler = on_interrupt;
    return sigaction(SIGINT, &ours, NULL) == 0;
}

bool hrpy_interrupt_unwatch(void) {
    sigaction(SIGINT, &displaced, NULL);
    atomic_store(&watched, NULL);
    return atomic_load(&has_come);
}
