/* Parallel loops, and all use of OpenMP: floating-point state, nesting and fork. Loops run on a
 * team of our own, or on OpenMP's in calls where oneDNN uses that too. */
#ifndef HR_BASE_PARALLEL_H
#define HR_BASE_PARALLEL_H

#include "base/error.h"

/* The calling thread's settings for one call into the library. Outside any scope, work stays on
 * the calling thread. */
typedef struct hr_thread_scope {
    struct hr_thread_scope *outer;
    int threads;
    int callers_omp_threads; /* 0 while OpenMP's setting is untouched */
    uint64_t callers_float_state;
    bool sleeps;     /* the option wait=sleep */
    bool is_sharing; /* a loop is in progress */
    bool uses_openmp, has_lent;
    double gap; /* seconds since the end of the last call that lent */
} hr_thread_scope;

/* Sets the team size (1 inside the caller's own parallel region) and flushes denormals. */
void hr_threads_enter(hr_thread_scope *scope, int threads, bool sleeps);
/* Restores all that the caller and the workers had. */
void hr_threads_leave(hr_thread_scope *scope);

/* The present team size: scratch memory per thread needs this many parts. */
int hr_thread_count(void);

/* The team size for work of this cost, in simple operations on one element: full, or 1. */
int hr_threads_for(int64_t cost);

/* Readies OpenMP for a library that opens its own regions, with a size from hr_threads_for. Call
 * it before creating or running a oneDNN primitive. */
hr_status hr_threads_lend(int threads);

/* Handles items [begin, end). `thread` is below hr_thread_count(). */
typedef void hr_range_function(void *argument, int64_t begin, int64_t end, int thread);

/* Gives each thread one contiguous range, or the calling thread all if the work is small. */
void hr_parallel_for(int64_t count, int64_t cost_per_item, hr_range_function *function,
                     void *argument);

/* As hr_parallel_for, but a thread that has finished its range takes single items from the ends of
 * the others'. For heavy items, whose result does not depend on which thread has them. */
void hr_parallel_balanced(int64_t count, int64_t cost_per_item, hr_range_function *function,
                          void *argument);

/* Brackets work that takes locks of ours or of oneDNN's, so that a fork waits for it. May nest. */
void hr_fork_block(void);
void hr_fork_unblock(void);

#endif
