/* What the rest of the library sees of oneDNN. */
#ifndef HR_KERNELS_ONEDNN_ONEDNN_H
#define HR_KERNELS_ONEDNN_ONEDNN_H

#include "graph/kernel.h"

/* In order of preference, ending in NULL. */
extern const hr_kernel *const hr_onednn_kernels[];

/* Copies input 0 into the format of output 0. Its step has no nodes, and `accepts` is called after
 * both ports have their value and format. */
extern const hr_kernel hr_onednn_reorder_kernel;

/* "3.13.1" */
const char *hr_onednn_version(void);

/* Whether this CPU computes in f16 or bf16 faster than in f32. */
bool hr_onednn_has_native(hr_dtype dtype);

#endif
