/* The plain provider: the operators' own kernels behind the kernel interface. */
#ifndef HR_KERNELS_PLAIN_H
#define HR_KERNELS_PLAIN_H

#include "graph/kernel.h"

/* Accepts any one node. A view costs nothing where the layouts allow it. */
extern const hr_kernel hr_plain_kernel;

/* Copies input 0 into the format of output 0, in a step without nodes. */
extern const hr_kernel hr_plain_reorder_kernel;

/* An `accepts` that takes one node, and makes a port of each of its inputs. */
bool hr_accept_any(hr_step *step);
/* For `lay_out` of an elementwise step: every input keeps its format unless that is blocked, and
 * the output takes that of the first full-size input that is not row-major. */
void hr_lay_out_elementwise(hr_step *step);

#endif
