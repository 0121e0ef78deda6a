/* Any step on plain kernels, whatever its nodes and formats: what runs when a fast kernel declines
 * a shape, and what check mode compares a fast kernel with. */
#ifndef HR_KERNELS_FALLBACK_H
#define HR_KERNELS_FALLBACK_H

#include "graph/kernel.h"

extern const hr_kernel hr_fallback_kernel;

/* Runs the nodes, leaving the step's outputs untouched and the results in the scratch memory. */
hr_status hr_fallback_compute(const hr_binding *binding);
/* Runs them again on the inputs that it saw, with `nudge` added to the f32 input of each Round. */
hr_status hr_fallback_recompute(const hr_binding *binding, float nudge);
/* Its own row-major copy of an input that is no constant, or NULL past the last. */
hr_tensor *hr_fallback_input(const hr_binding *binding, int index);
/* Output `index` of that, row-major. */
const hr_tensor *hr_fallback_result(const hr_binding *binding, int index);

#endif
