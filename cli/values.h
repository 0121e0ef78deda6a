/* The elements of tensors of any type. */
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include "text.h"

static inline bool is_float(hr_dtype dtype) {
    return dtype == HR_F32 || dtype == HR_F64 || dtype == HR_F16 || dtype == HR_BF16;
}

/* Row-major, and for free(). */
static inline double *read_values(const hr_tensor *tensor) {
    size_t count = (size_t)hr_tensor_count(tensor);
    double *values = allocate(count, sizeof *values);
    require(hr_tensor_read(tensor, HR_F64, values, count * sizeof *values));
    return values;
}

#endif
