/* For code that is compiled once per element type. A file defines TEMPLATE as the name of its
 * template and includes each_type.inc. The template then sees:
 *
 *     T                    the element type
 *     TYPED(name)          name_f32, name_i8 and so on
 *     IS_FLOAT, IS_SIGNED  0 or 1
 *     WIDE                 the 64-bit type of the same family
 *     WIDE_TYPED(name)     that type's instance of a function
 *     RING                 where to add and multiply: T, or uint64_t so that integers wrap */
#ifndef HR_OPS_COMMON_TYPED_H
#define HR_OPS_COMMON_TYPED_H

#include "tensor/dtype.h"

#define HR_JOIN(name, suffix) name##_##suffix
#define HR_SUFFIXED(name, suffix) HR_JOIN(name, suffix)
#define TYPED(name) HR_SUFFIXED(name, SUFFIX)
#define WIDE_TYPED(name) HR_SUFFIXED(name, WIDE_SUFFIX)

/* Initialises a table of the instances of a function, by hr_dtype. bool shares that of u8. */
#define HR_BY_TYPE(name)                                                                           \
    {                                                                                              \
        [HR_F32] = name##_f32, [HR_F64] = name##_f64, [HR_I8] = name##_i8, [HR_I16] = name##_i16,  \
        [HR_I32] = name##_i32, [HR_I64] = name##_i64, [HR_U8] = name##_u8, [HR_U16] = name##_u16,  \
        [HR_U32] = name##_u32, [HR_U64] = name##_u64, [HR_BOOL] = name##_u8                        \
    }

/* Lets the next loop be vectorised although its output may be one of its inputs. */
#ifdef __clang__
#define HR_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define HR_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* For a function that is to be compiled anew for each constant argument. */
#define HR_SPECIALISED static inline __attribute__((always_inline))

/* The type in which elements of `dtype` are computed. */
static inline hr_dtype hr_working_type(hr_dtype dtype) {
    return hr_dtype_is_half(dtype) ? HR_F32 : dtype;
}

#endif
