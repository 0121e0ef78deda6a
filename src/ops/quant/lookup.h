/* The operator LookUpBytes. */
#ifndef HR_OPS_QUANT_LOOKUP_H
#define HR_OPS_QUANT_LOOKUP_H

#include "tensor/tensor.h"

enum { HR_TABLE_ENTRIES = 256 };

/* `y` and `x` have one layout, without gaps or blocks, and may be the same memory. */
void hr_look_up_bytes(const hr_tensor *y, const hr_tensor *x, const hr_tensor *table);

#endif
