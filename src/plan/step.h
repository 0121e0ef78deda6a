/* Binding one step of a plan. */
#ifndef HR_PLAN_STEP_H
#define HR_PLAN_STEP_H

#include "plan/plan.h"

typedef struct hr_binder {
    hr_plan *plan;
    const hr_options *options;
    hr_cache *store;
    hr_pool *pool; /* for all that the step keeps */
} hr_binder;

/* Infers the step's shapes, and prepares its kernel or makes it a view. `bound` starts with its
 * task and no binding, and is to be released even after a failure. */
hr_status hr_bind_step(const hr_binder *binder, hr_bound_step *bound);

#endif
