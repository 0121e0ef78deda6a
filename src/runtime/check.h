/* Check mode: comparing what ran with what the reference kernels give. */
#ifndef HR_RUNTIME_CHECK_H
#define HR_RUNTIME_CHECK_H

#include "plan/plan.h"

/* Around a fast step that has a reference. That goes first, as the step may overwrite an input. */
hr_status hr_check_before(const hr_bound_step *step);
hr_status hr_check_after(const hr_bound_step *step);

/* Compares a run's outputs with those of `graph`, as imported, on reference kernels. */
hr_status hr_check_outputs(const hr_graph *graph, hr_tensor *const *outputs,
                           hr_tensor *const *expected);
/* hr_excuse for each of them, which are copies. */
hr_status hr_excuse_outputs(const hr_graph *graph, hr_tensor *const *outputs,
                            hr_tensor *const *expected, hr_tensor *const *jittered);

#endif
