/* Element types, and conversion between them. */
#ifndef HR_TENSOR_DTYPE_H
#define HR_TENSOR_DTYPE_H

#include "headrace.h"

static inline bool hr_dtype_is_half(hr_dtype dtype) {
    return dtype == HR_F16 || dtype == HR_BF16;
}

static inline bool hr_dtype_is_float(hr_dtype dtype) {
    return dtype == HR_F32 || dtype == HR_F64 || hr_dtype_is_half(dtype);
}

static inline bool hr_dtype_is_signed_integer(hr_dtype dtype) {
    return dtype == HR_I8 || dtype == HR_I16 || dtype == HR_I32 || dtype == HR_I64;
}

static inline bool hr_dtype_is_integer(hr_dtype dtype) {
    return hr_dtype_is_signed_integer(dtype) || dtype == HR_U8 || dtype == HR_U16 ||
           dtype == HR_U32 || dtype == HR_U64;
}

/* Converts `count` elements; neither side need be aligned, and they must not overlap. Floats round
 * to nearest even. A float is truncated to an integer, saturating at 64 bits, with NaN as 0;
 * integers wrap. Anything but zero is true. */
void hr_convert(void *to, hr_dtype to_dtype, const void *from, hr_dtype from_dtype, int64_t count);

/* As hr_convert, on the thread pool. */
void hr_convert_parallel(void *to, hr_dtype to_dtype, const void *from, hr_dtype from_dtype,
                         int64_t count);

#endif
