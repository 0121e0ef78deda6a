/* The memory plan: which results go straight into the table, which overwrite an input, and where
 * the rest lie in the arena, by lifetime. */
#ifndef HR_PLAN_ARENA_H
#define HR_PLAN_ARENA_H

#include "plan/plan.h"

/* For a plan whose steps are bound, and whose places say which slots are views. */
hr_status hr_plan_memory(hr_plan *plan);

#endif
