/* Includes TEMPLATE for f32 and f64, with the type as T and names made by TYPED. */
#define T float
#define TYPED(name) name##_f32
#include TEMPLATE
#undef T
#undef TYPED

#define T double
#define TYPED(name) name##_f64
#include TEMPLATE
#undef T
#undef TYPED

#define FOR_FLOAT(dtype, name) ((dtype) == HR_F64 ? name##_f64 : name##_f32)
