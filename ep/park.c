#include "park.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE_NS = 50 * 1000, SECOND_NS = 1000 * 1000 * 1000 };

typedef struct parking {
    pthread_mutex_t lock;
    pthread_cond_t done;
    pthread_t caller;
    bool has_begun, has_ended;
    void (*work)(void *argument);
    void *argument;
} parking;

/* The caller does the work. If the workers have left it no task, one of them soon does. */
static void work_or_sleep(void *state, size_t task) {
    parking *p = state;
    pthread_mutex_lock(&p->lock);
    if (!p->has_begun && !pthread_equal(pthread_self(), p->caller)) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + PATIENCE_NS) / SECOND_NS;
        until.tv_nsec = (until.tv_nsec + PATIENCE_NS) % SECOND_NS;
        pthread_cond_timedwait(&p->done, &p->lock, &until);
    }
    if (!p->has_begun) {
        p->has_begun = true;
        pthread_mutex_unlock(&p->lock);
        p->work(p->argument);
        pthread_mutex_lock(&p->lock);
        p->has_ended = true;
        pthread_cond_broadcast(&p->done);
    }
    while (!p->has_ended) pthread_cond_wait(&p->done, &p->lock);
    pthread_mutex_unlock(&p->lock);
}

OrtStatus *ep_run_alone(const OrtKernelContext *kernel, void (*work)(void *argument),
                        void *argument) {
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    size_t tasks = cpus > 1 ? (size_t)cpus : 1;
    parking p = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, pthread_self(), .work = work,
                 .argument = argument};
    OrtStatus *status = ort->KernelContext_ParallelFor(kernel, work_or_sleep, tasks, 0, &p);
    pthread_cond_destroy(&p.done);
    pthread_mutex_destroy(&p.lock);
    return status;
}
