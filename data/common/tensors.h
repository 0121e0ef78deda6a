/* The elements of row-major tensors of any type. */
#ifndef DATA_COMMON_TENSORS_H
#define DATA_COMMON_TENSORS_H

#include "common/support.h"

static inline bool is_float(hr_dtype dtype) {
    return dtype == HR_F32 || dtype == HR_F64 || dtype == HR_F16 || dtype == HR_BF16;
}

static inline size_t tensor_bytes(const hr_tensor *tensor) {
    return (size_t)hr_tensor_count(tensor) * hr_dtype_size(hr_tensor_dtype(tensor));
}

/* The number of elements under one index of the first axis. */
static inline size_t row_length(const hr_tensor *tensor) {
    size_t length = 1;
    for (int axis = 1; axis < hr_tensor_rank(tensor); axis++)
        length *= (size_t)hr_tensor_dims(tensor)[axis];
    return length;
}

/* Releases what `place` holds, and stores `tensor` there. */
static inline void hrd_replace(hr_tensor **place, hr_tensor *tensor) {
    hr_tensor_release(*place);
    *place = tensor;
}

/* How many values to read at a time, so that a large tensor needs no larger copy. */
enum { VALUE_CHUNK = 4096 };

/* Reads up to `capacity` elements, from `first` on, and stores how many. */
hr_status hrd_read_values(const hr_tensor *tensor, size_t first, double *values, size_t capacity,
                          size_t *out_count);

/* These replace `*tensor`, which stays the caller's after a failure too. */
hr_status hrd_change_type(hr_tensor **tensor, hr_dtype dtype);
/* Floats may round, short of overflowing; any other change of a value is a failure. */
hr_status hrd_convert_input(hr_tensor **tensor, hr_dtype dtype, const hr_port *port,
                            const char *origin);

#endif
