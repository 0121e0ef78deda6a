#include "tensor/dtype.h"

#include <math.h>
#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "base/cpu.h"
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

/* Data from a file may be unaligned. */
typedef union __attribute__((packed, may_alias)) chunk {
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

/* Of an integer, which wraps. */
#define CAST_WHOLE(value)                                                                          \
    switch (target) {                                                                              \
    case HR_F32:                                                                                   \
        EACH(to->f32[i] = (float)(value));                                                         \
    case HR_F64:                                                                                   \
        EACH(to->f64[i] = (double)(value));                                                        \
    case HR_BOOL:                                                                                  \
        EACH(to->u8[i] = (value) != 0);                                                            \
    case HR_U8:                                                                                    \
    case HR_I8:                                                                                    \
        EACH(to->u8[i] = (uint8_t)(value));                                                        \
    case HR_U16:                                                                                   \
    case HR_I16:                                                                                   \
        EACH(to->u16[i] = (uint16_t)(value));                                                      \
    case HR_U32:                                                                                   \
    case HR_I32:                                                                                   \
        EACH(to->u32[i] = (uint32_t)(value));                                                      \
    default:                                                                                       \
        EACH(to->u64[i] = (uint64_t)(value));                                                      \
    }                                                                                              \
    break

static void from_integers(chunk *restrict to, hr_dtype target, const chunk *restrict from,
                          hr_dtype source, int count) {
    switch (source) {
    case HR_BOOL:
        CAST_WHOLE((uint8_t)(from->u8[i] != 0));
    case HR_U8:
        CAST_WHOLE(from->u8[i]);
    case HR_I8:
        CAST_WHOLE(from->i8[i]);
    case HR_U16:
        CAST_WHOLE(from->u16[i]);
    case HR_I16:
        CAST_WHOLE(from->i16[i]);
    case HR_U32:
        CAST_WHOLE(from->u32[i]);
    case HR_I32:
        CAST_WHOLE(from->i32[i]);
    case HR_U64:
        CAST_WHOLE(from->u64[i]);
    default:
        CAST_WHOLE(from->i64[i]);
    }
}

/* Returns the type that it wrote: i32 where that holds all, since only that cast vectorises. */
static hr_dtype truncate_floats(chunk *restrict to, hr_dtype target, const chunk *restrict from,
                                hr_dtype source, int count) {
    int fits = source == HR_F32;
    for (int i = 0, checked = fits ? count : 0; i < checked; i++)
        fits &= -(fabsf(from->f32[i]) < 0x1p31f);
    for (int i = 0; fits && i < count; i++) to->i32[i] = (int32_t)from->f32[i];
    for (int i = 0; !fits && i < count; i++)
        to->i64[i] = truncate_saturating(source == HR_F32 ? from->f32[i] : from->f64[i], target);
    return fits ? HR_I32 : HR_I64;
}

#if defined(__x86_64__)
/* Both return how many they did. */
__attribute__((target("avx,f16c"))) static int widen_by_f16c(chunk *to, const chunk *from,
                                                             int count) {
    for (int i = 0; i + 8 <= count; i += 8)
        _mm256_storeu_ps((void *)((char *)to + 4L * i),
                         _mm256_cvtph_ps(_mm_loadu_si128((void *)((char *)from + 2L * i))));
    return count & -8;
}

__attribute__((target("avx,f16c"))) static int narrow_by_f16c(chunk *to, const chunk *from,
                                                              int count) {
    for (int i = 0; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)((char *)to + 2L * i),
                         _mm256_cvtps_ph(_mm256_loadu_ps((void *)((char *)from + 4L * i)),
                                         _MM_FROUND_TO_NEAREST_INT));
    return count & -8;
}
#define BY_F16C(function) (hr_cpu_isa() >= HR_ISA_AVX2 ? function(to, from, count) : 0)
#else
#define BY_F16C(function) 0
#endif

static void from_f32(chunk *restrict to, hr_dtype target, const chunk *restrict from, int count) {
    switch (target) {
    case HR_F16:
        for (int i = BY_F16C(narrow_by_f16c); i < count; i++)
            to->u16[i] = float_to_f16(from->f32[i]);
        break;
    case HR_BF16:
        EACH(to->u16[i] = float_to_bf16(from->f32[i]));
    case HR_F64:
        EACH(to->f64[i] = from->f32[i]);
    default:
        EACH(to->u8[i] = (from->u32[i] << 1) != 0);
    }
}

static void convert_chunk(chunk *restrict to, hr_dtype target, const chunk *restrict from,
                          hr_dtype source, int count) {
    chunk between;
    if (source == HR_F16 && target == HR_F32) {
        for (int i = BY_F16C(widen_by_f16c); i < count; i++)
            to->f32[i] = f16_to_float(from->u16[i]);
    } else if (source == HR_BF16 && target == HR_F32) {
        for (int i = 0; i < count; i++) to->f32[i] = bf16_to_float(from->u16[i]);
    } else if (source == HR_F64 && hr_dtype_is_half(target)) {
        for (int i = 0; i < count; i++) between.f32[i] = narrow_to_odd(from->f64[i]);
        from_f32(to, target, &between, count);
    } else if (hr_dtype_is_half(source) || (hr_dtype_is_half(target) && source != HR_F32)) {
        convert_chunk(&between, HR_F32, from, source, count);
        convert_chunk(to, target, &between, HR_F32, count);
    } else if (!hr_dtype_is_float(source)) {
        from_integers(to, target, from, source, count);
    } else if (!hr_dtype_is_float(target) && target != HR_BOOL) {
        from_integers(to, target, &between, truncate_floats(&between, target, from, source, count),
                      count);
    } else if (source == HR_F32) {
        from_f32(to, target, from, count);
    } else if (target == HR_F32) {
        for (int i = 0; i < count; i++) to->f32[i] = (float)from->f64[i];
    } else {
        for (int i = 0; i < count; i++) to->u8[i] = from->f64[i] != 0;
    }
}

void hr_convert(void *to, hr_dtype to_dtype, const void *from, hr_dtype from_dtype, int64_t count) {
    const size_t to_size = hr_dtype_size(to_dtype), from_size = hr_dtype_size(from_dtype);
    if (to_dtype == from_dtype && count > 0) memcpy(to, from, (size_t)count * to_size);
    for (int64_t done = 0; to_dtype != from_dtype && done < count; done += CHUNK)
        convert_chunk((chunk *)((char *)to + done * to_size), to_dtype,
                      (const chunk *)((const char *)from + done * from_size), from_dtype,
                      (int)hr_min(CHUNK, count - done));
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
