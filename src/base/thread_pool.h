/* The thread pool: each calling thread has workers of its own, which end with it. They stop
 * spinning soon after a call, and nobody waits for one that has not begun its part. */
#ifndef HR_BASE_THREAD_POOL_H
#define HR_BASE_THREAD_POOL_H

#include <pthread.h>

#include "base/error.h"

typedef void hr_part_function(void *argument, int part, int parts);

/* Runs every part in the caller's floating-point state, and returns when all are done. The caller
 * does part 0, and part i is always offered to worker i. Unless `spins`, workers sleep as soon as
 * they are done. */
void hr_thread_pool_run(int parts, bool spins, hr_part_function *function, void *argument);

/* Says that no more work is about to come: the workers sleep at once, or else after a moment in
 * which the next call of a stream finds them awake. */
void hr_thread_pool_rest(bool at_once);

/* Starts a thread that leaves signals to the host, and may run on all usable CPUs. */
bool hr_thread_start(pthread_t *out_thread, void *(*function)(void *), void *argument);

#endif
