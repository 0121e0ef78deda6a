/* Integer products on oneDNN, for processors that add the products of bytes in 32 bits. */
#ifndef HR_KERNELS_ONEDNN_INTEGER_H
#define HR_KERNELS_ONEDNN_INTEGER_H

#include "graph/kernel.h"

/* Whether this CPU has VNNI or AMX. */
bool hr_onednn_has_exact_bytes(void);

/* To be offered only there: elsewhere it is exact only for u8 activations and weights of 7 bits. */
extern const hr_kernel hr_onednn_integer_kernel;

#endif
