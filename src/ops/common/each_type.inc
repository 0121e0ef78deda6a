/* Includes TEMPLATE once per element type, the widest of each family first: see typed.h. */

#define IS_FLOAT 1
#define IS_SIGNED 1
#define WIDE double
#define WIDE_SUFFIX f64
#define RING T
#define T double
#define SUFFIX f64
#include "ops/common/one_type.inc"
#define T float
#define SUFFIX f32
#include "ops/common/one_type.inc"
#undef IS_FLOAT
#undef IS_SIGNED
#undef WIDE
#undef WIDE_SUFFIX
#undef RING

#define IS_FLOAT 0
#define IS_SIGNED 1
#define WIDE int64_t
#define WIDE_SUFFIX i64
#define RING uint64_t
#define T int64_t
#define SUFFIX i64
#include "ops/common/one_type.inc"
#define T int32_t
#define SUFFIX i32
#include "ops/common/one_type.inc"
#define T int16_t
#define SUFFIX i16
#include "ops/common/one_type.inc"
#define T int8_t
#define SUFFIX i8
#include "ops/common/one_type.inc"
#undef IS_FLOAT
#undef IS_SIGNED
#undef WIDE
#undef WIDE_SUFFIX
#undef RING

#define IS_FLOAT 0
#define IS_SIGNED 0
#define WIDE uint64_t
#define WIDE_SUFFIX u64
#define RING uint64_t
#define T uint64_t
#define SUFFIX u64
#include "ops/common/one_type.inc"
#define T uint32_t
#define SUFFIX u32
#include "ops/common/one_type.inc"
#define T uint16_t
#define SUFFIX u16
#include "ops/common/one_type.inc"
#define T uint8_t
#define SUFFIX u8
#include "ops/common/one_type.inc"
#undef IS_FLOAT
#undef IS_SIGNED
#undef WIDE
#undef WIDE_SUFFIX
#undef RING
