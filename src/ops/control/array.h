/* Building tensor arrays. */
#ifndef HR_OPS_CONTROL_ARRAY_H
#define HR_OPS_CONTROL_ARRAY_H

#include "tensor/tensor.h"

/* Appends a copy of a dense tensor, which must have the type of any items so far. */
hr_status hr_array_append(hr_tensor *array, const hr_tensor *item);

#endif
