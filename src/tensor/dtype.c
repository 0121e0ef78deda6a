#include "tensor/dtype.h"

#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "base/parallel.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [HR_F32] = {"f32", 4},   [HR_U8] = {"u8", 1},   [HR_I8] = {"i8", 1},   [HR_U16] = {"u16", 2},
    [HR_I16] = {"i16", 2},   [HR_I32] = {"i32", 4}, [HR_I64] = {"i64", 8}, [HR_BOOL] = {"bool", 1},
    [HR_F16] = {"f16", 2},   [HR_F64] = {"f64", 8}, [HR_U32] = {"u32", 4}, [HR_U64] = {"u64", 8},
    [HR_BF16] = {"bf16", 2},
};

size_t hr_dtype_size(hr_dtype dtype) {
    return (unsigned)dtype < HR_COUNT_OF(dtypes) ? dtypes[dtype].size : 0;
}

const char *hr_dtype_name(hr_dtype dtype) {
    return hr_dtype_size(dtype) ? dtypes[dtype].name : "unknown";
}

typedef union float_bits {
    float value;
    uint32_t bits;
} float_bits;

static inline float from_bits(uint32_t bits) {
    return (float_bits){.bits = bits}.value;
}
static inline uint32_t to_bits(float value) {
    return (float_bits){.value = value}.bits;
}

/* No step makes or reads an f32 denormal, so the result is right while those are flushed. */
static inline float f16_to_float(uint16_t half) {
    uint32_t magnitude = half & 0x7fffu;
    uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224u : 112u) << 23);
    uint32_t tiny = to_bits((float)(int32_t)magnitude * 0x1p-24f);
    return from_bits((magnitude < 0x400 ? tiny : normal) | (uint32_t)(half & 0x8000u) << 16);
}

static inline uint16_t float_to_f16(float value) {
    uint32_t magnitude = to_bits(value) & 0x7fffffffu, sign = to_bits(value) >> 16 & 0x8000u, half;
    if (magnitude >= 0x47800000u) /* 65536 or more */
        half = magnitude > 0x7f800000u ? 0x7e00 : 0x7c00;
    else if (magnitude < 0x38800000u) /* a denormal: adding 0.5 rounds it to a multiple of 2^-24 */
        half = to_bits(from_bits(magnitude) + 0.5f) - to_bits(0.5f);
    else
        half = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    return (uint16_t)(sign | half);
}

static inline uint16_t float_to_bf16(float value) {
    uint32_t bits = to_bits(value);
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float bf16_to_float(uint16_t half) {
    return from_bits((uint32_t)half << 16);
}

/* Rounds to odd, so that a second rounding to 16 bits gives what a single one would. */
static inline float narrow_to_odd(double value) {
    float nearest = (float)value;
    if (!isfinite(nearest) || (double)nearest == value) return nearest;
    return from_bits((to_bits(nearest) - (fabs((double)nearest) > fabs(value))) | 1);
}

static inline int64_t truncate_saturating(double value, hr_dtype dtype) {
    if (value > -0x1p63 && value < 0x1p63) return (int64_t)value;
    if (isnan(value)) return 0;
    if (value < 0) return INT64_MIN;
    if (dtype != HR_U64) return INT64_MAX;
    return value < 0x1p64 ? (int64_t)(uint64_t)value : -1;
}

enum { CHUNK = 256 };

typedef union chunk {
    uint8_t u8[CHUNK];
    int8_t i8[CHUNK];
    uint16_t u16[CHUNK];
    int16_t i16[CHUNK];
    uint32_t u32[CHUNK];
    int32_t i32[CHUNK];
    uint64_t u64[CHUNK];
    int64_t i64[CHUNK];
    float f32[CHUNK];
    double f64[CHUNK];
} chunk;

#define EACH(statement)                                                                            \
    for (int i = 0; i < count; i++) (statement);                                                   \
    break

/* Writes `from` in a type that holds it exactly (f32, f64, i64 or u64), and returns that type. */
static hr_dtype widen(chunk *restrict to, const chunk *restrict from, hr_dtype dtype, int count) {
    switch (dtype) {
    case HR_F16:
        EACH(to->f32[i] = f16_to_float(from->u16[i]));
    case HR_BF16:
        EACH(to->f32[i] = bf16_to_float(from->u16[i]));
    case HR_BOOL:
        EACH(to->f32[i] = (float)(from->u8[i] != 0));
    case HR_U8:
        EACH(to->f32[i] = from->u8[i]);
    case HR_I8:
        EACH(to->f32[i] = from->i8[i]);
    case HR_U16:
        EACH(to->f32[i] = from->u16[i]);
    case HR_I16:
        EACH(to->f32[i] = from->i16[i]);
    case HR_U32:
        EACH(to->i64[i] = from->u32[i]);
    case HR_I32:
        EACH(to->i64[i] = from->i32[i]);
    default:
        memcpy(to, from, (size_t)count * hr_dtype_size(dtype));
        return dtype;
    }
    return dtype == HR_U32 || dtype == HR_I32 ? HR_I64 : HR_F32;
}

/* `target` is the type in which the integers will end. */
static void wide_to_integers(chunk *restrict to, hr_dtype target, const chunk *restrict from,
                             hr_dtype wide, int count) {
    switch (wide) {
    case HR_F32:
        EACH(to->i64[i] = target == HR_BOOL ? (to_bits(from->f32[i]) << 1) != 0
                                            : truncate_saturating(from->f32[i], target));
    case HR_F64:
        EACH(to->i64[i] =
                 target == HR_BOOL ? from->f64[i] != 0 : truncate_saturating(from->f64[i], target));
    default:
        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): widen filled `count`. */
        EACH(to->i64[i] = target == HR_BOOL ? from->i64[i] != 0 : from->i64[i]);
    }
}

static void wide_to_f64(chunk *restrict to, const chunk *restrict from, hr_dtype wide, int count) {
    switch (wide) {
    case HR_F32:
        EACH(to->f64[i] = from->f32[i]);
    case HR_F64:
        EACH(to->f64[i] = from->f64[i]);
    case HR_U64:
        EACH(to->f64[i] = (double)from->u64[i]);
    default:
        EACH(to->f64[i] = (double)from->i64[i]);
    }
}

static void wide_to_f32(chunk *restrict to, hr_dtype target, const chunk *restrict from,
                        hr_dtype wide, int count) {
    switch (wide) {
    case HR_F32:
        EACH(to->f32[i] = from->f32[i]);
    case HR_F64:
        EACH(to->f32[i] = target == HR_F32 ? (float)from->f64[i] : narrow_to_odd(from->f64[i]));
    case HR_U64:
        EACH(to->f32[i] = (float)from->u64[i]);
    default:
        EACH(to->f32[i] = (float)from->i64[i]);
    }
}

/* From f32, f64 or i64, whichever is of the same family as `dtype`. */
static void narrow(chunk *restrict to, hr_dtype dtype, const chunk *restrict from, int count) {
    size_t size = hr_dtype_size(dtype);
    switch (hr_dtype_is_float(dtype) ? dtype
            : size == 1              ? HR_U8
            : size == 2              ? HR_U16
            : size == 4              ? HR_U32
                                     : HR_U64) {
    case HR_F16:
        EACH(to->u16[i] = float_to_f16(from->f32[i]));
    case HR_BF16:
        EACH(to->u16[i] = float_to_bf16(from->f32[i]));
    case HR_U8:
        EACH(to->u8[i] = (uint8_t)from->i64[i]);
    case HR_U16:
        EACH(to->u16[i] = (uint16_t)from->i64[i]);
    case HR_U32:
        EACH(to->u32[i] = (uint32_t)from->i64[i]);
    default:
        memcpy(to, from, (size_t)count * size);
    }
}

/* A model in bf16 makes these two casts at every run. Data from a file may be unaligned. */
static void f32_to_bf16(char *restrict to, const char *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, from + i * sizeof value, sizeof value);
        const uint16_t half = float_to_bf16(value);
        memcpy(to + i * sizeof half, &half, sizeof half);
    }
}

static void bf16_to_f32(char *restrict to, const char *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, from + i * sizeof half, sizeof half);
        const float value = bf16_to_float(half);
        memcpy(to + i * sizeof value, &value, sizeof value);
    }
}

static void convert_in_chunks(void *to, hr_dtype to_dtype, const void *from, hr_dtype from_dtype,
                              int64_t count) {
    size_t to_size = hr_dtype_size(to_dtype), from_size = hr_dtype_size(from_dtype);
    chunk a, b;
    for (int64_t done = 0; done < count; done += CHUNK) {
        int part = (int)hr_min(CHUNK, count - done);
        memcpy(&a, (const char *)from + done * from_size, part * from_size);
        hr_dtype wide = widen(&b, &a, from_dtype, part);
        if (wide != to_dtype) {
            if (to_dtype == HR_F64)
                wide_to_f64(&a, &b, wide, part);
            else if (hr_dtype_is_float(to_dtype))
                wide_to_f32(&a, to_dtype, &b, wide, part);
            else
                wide_to_integers(&a, to_dtype, &b, wide, part);
            narrow(&b, to_dtype, &a, part);
        }
        memcpy((char *)to + done * to_size, &b, part * to_size);
    }
}

void hr_convert(void *to, hr_dtype to_dtype, const void *from, hr_dtype from_dtype, int64_t count) {
    if (count <= 0) return;
    if (to_dtype == from_dtype)
        memcpy(to, from, (size_t)count * hr_dtype_size(to_dtype));
    else if (to_dtype == HR_BF16 && from_dtype == HR_F32)
        f32_to_bf16(to, from, count);
    else if (to_dtype == HR_F32 && from_dtype == HR_BF16)
        bf16_to_f32(to, from, count);
    else
        convert_in_chunks(to, to_dtype, from, from_dtype, count);
}

typedef struct conversion {
    char *to;
    const char *from;
    hr_dtype to_dtype, from_dtype;
} conversion;

static void convert_range(void *argument, int64_t begin, int64_t end, int thread) {
    const conversion *job = argument;
    hr_convert(job->to + begin * hr_dtype_size(job->to_dtype), job->to_dtype,
               job->from + begin * hr_dtype_size(job->from_dtype), job->from_dtype, end - begin);
}

void hr_convert_parallel(void *to, hr_dtype to_dtype, const void *from, hr_dtype from_dtype,
                         int64_t count) {
    conversion job = {to, from, to_dtype, from_dtype};
    hr_parallel_for(count, 1, convert_range, &job);
}
