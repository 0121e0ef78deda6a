/* Worker threads of our own, a team for each calling thread. Unlike OpenMP's, they stop spinning
 * soon after a call, and the caller never waits for one that has not begun its part. */
#ifndef HR_BASE_TEAM_H
#define HR_BASE_TEAM_H

#include "base/error.h"

typedef void hr_part_function(void *argument, int part, int parts);

/* Runs every part, and returns when all are done. The caller does part 0, and any that a worker has
 * not begun by then, or for which no worker could be started. Workers inherit the floating-point
 * state of the call that starts them. Unless `spins`, they sleep as soon as they are done. */
void hr_team_run(int parts, bool spins, hr_part_function *function, void *argument);

/* Says that no more work is about to come: the workers sleep at once, or else after a moment in
 * which the next call of a stream finds them awake. */
void hr_team_rest(bool at_once);

/* In the child of a fork, where the workers do not exist. */
void hr_team_forget_workers(void);

#endif
