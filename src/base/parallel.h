/* Parallel loops, on the calling thread's thread pool. */
#ifndef HR_BASE_PARALLEL_H
#define HR_BASE_PARALLEL_H

#include "base/error.h"

/* The calling thread's settings for one call into the library. Outside any scope, work stays on
 * the calling thread. */
typedef struct hr_thread_scope {
    struct hr_thread_scope *outer;
    int threads;
    uint64_t callers_float_state;
    bool sleeps;     /* the option wait=sleep */
    bool is_sharing; /* a loop is in progress */
} hr_thread_scope;

/* Sets the thread count, which is 1 inside a parallel loop, and the floating-point state. */
void hr_threads_enter(hr_thread_scope *scope, int threads, bool sleeps);
/* Restores what the caller had. */
void hr_threads_leave(hr_thread_scope *scope);

/* Scratch memory per thread needs this many parts. Do not ask inside a loop. */
int hr_thread_count(void);

/* How many threads pay for work of this cost, in simple operations on one element: from 1 to
 * hr_thread_count(), and 1 inside a loop. */
int hr_threads_for(int64_t cost);

/* Handles items [begin, end). `thread` is below hr_thread_count(). */
typedef void hr_range_function(void *argument, int64_t begin, int64_t end, int thread);

/* Gives one contiguous range to each of as many threads as pay. The ranges and their `thread`
 * follow from the arguments and hr_thread_count() alone, whichever worker runs them, but some
 * values of `thread` may get none. Workers take the caller's floating-point state. */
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
