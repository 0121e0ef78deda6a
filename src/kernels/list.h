/* The fast kernels of this build and this CPU. */
#ifndef HR_KERNELS_LIST_H
#define HR_KERNELS_LIST_H

#include "graph/kernel.h"

enum { HR_MOST_KERNELS = 96 };

/* Sets of providers, as bits. Plain kernels are always there. */
#define HR_PROVIDER_BIT(provider) (1u << (provider))

/* Writes those of the given providers in order of preference, and returns how many. */
int hr_list_kernels(unsigned providers, const hr_kernel *kernels[HR_MOST_KERNELS]);

/* The kernel for a step without nodes whose two ports are set. */
const hr_kernel *hr_choose_reorder(unsigned providers, hr_step *step);

/* Whether some fast kernel computes in f16 or bf16 here. */
bool hr_has_half_kernels(unsigned providers, hr_dtype dtype);

/* NULL in a build without oneDNN. */
const char *hr_onednn_version_or_null(void);

const char *hr_provider_name(hr_provider provider);

#endif
