/* Kernel choice: groups nodes into steps, each with the first kernel that accepts it. */
#ifndef HR_PLAN_DISPATCH_H
#define HR_PLAN_DISPATCH_H

#include "plan/program.h"

/* Lists the tasks of the program's graph in running order, without formats or slots. They live in
 * its pool. */
hr_status hr_dispatch(hr_program *program, const hr_options *options, hr_task **out_first);

#endif
