/* Which steps take denormals as zero. Arithmetic on them is up to a hundred times slower, and
 * trained weights often hold some; yet a guard such as log(x + 1e-45) needs them. */
#ifndef HR_PLAN_DENORMALS_H
#define HR_PLAN_DENORMALS_H

#include "graph/kernel.h"

/* True for a step with a GEMM-like node, unless a denormal could decide a result. */
bool hr_step_may_flush_denormals(const hr_step *step);

#endif
