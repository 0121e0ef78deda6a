/* QuantizeLinear and DequantizeLinear: per tensor, per axis and blocked. DynamicQuantizeLinear. */
#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/quant/grid.h"
#include "ops/rules.h"

enum { X, SCALE, ZERO_POINT };
enum { QUANTIZED_TYPES = HR_INTEGERS & ~HR_TYPE(HR_I64) & ~HR_TYPE(HR_U64) };

/* Consecutive elements that share one scale and zero point, or take consecutive ones. */
typedef struct run {
    int64_t first, length, parameter;
    bool varies;
} run;

typedef struct job job;
typedef void run_function(const job *j, run r);

/* The data is [outer, length, inner] about the axis. */
struct job {
    const hr_tensor *x, *scales, *zeros;
    hr_tensor *y;
    int64_t length, inner, block; /* a block of 0 means none */
    hr_dtype precision;           /* of the division */
    run_function *convert;
};

/* Rounds to nearest even and saturates. Adding 1.5 * 2^23 leaves the rounded value in the low bits,
 * which vectorises on any processor. NaN gives the lowest step. */
static inline int32_t to_step(float quotient, int32_t zero, int32_t lowest, int32_t highest) {
    enum { SHIFTER_BITS = 0x4B400000 };
    const float shifter = 0x1.8p23f;
    float shifted = quotient + shifter;
    float low = shifter + (float)(lowest - zero), high = shifter + (float)(highest - zero);
    shifted = shifted > low ? shifted : low;
    shifted = shifted < high ? shifted : high;
    int32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    return bits - SHIFTER_BITS + zero;
}

#define QUANTIZED uint8_t
#define DIFFERENCE int32_t
#define LOWEST 0
#define HIGHEST UINT8_MAX
#define TYPED(name) name##_u8
#include "ops/quant/linear_run.inc"

#define QUANTIZED int8_t
#define DIFFERENCE int32_t
#define LOWEST INT8_MIN
#define HIGHEST INT8_MAX
#define TYPED(name) name##_i8
#include "ops/quant/linear_run.inc"

#define QUANTIZED uint16_t
#define DIFFERENCE int32_t
#define LOWEST 0
#define HIGHEST UINT16_MAX
#define TYPED(name) name##_u16
#include "ops/quant/linear_run.inc"

#define QUANTIZED int16_t
#define DIFFERENCE int32_t
#define LOWEST INT16_MIN
#define HIGHEST INT16_MAX
#define TYPED(name) name##_i16
#include "ops/quant/linear_run.inc"

#define QUANTIZED int32_t
#define DIFFERENCE int64_t
#define TYPED(name) name##_i32
#include "ops/quant/linear_run.inc"

static const struct {
    run_function *quantize, *dequantize;
} single_precision[HR_BF16 + 1] = {[HR_U8] = {quantize_u8, dequantize_u8},
                                   [HR_I8] = {quantize_i8, dequantize_i8},
                                   [HR_U16] = {quantize_u16, dequantize_u16},
                                   [HR_I16] = {quantize_i16, dequantize_i16},
                                   [HR_I32] = {NULL, dequantize_i32}};

static double narrowed(double value, hr_dtype dtype) {
    char narrow[sizeof value];
    hr_convert(narrow, dtype, &value, HR_F64, 1);
    hr_convert(&value, HR_F64, narrow, dtype, 1);
    return value;
}

static double zero_point(const job *j, int64_t parameter) {
    return j->zeros ? hr_tensor_float(j->zeros, parameter) : 0;
}

/* For the rare types and precisions. */
static void quantize_any(const job *j, run r) {
    bool is_signed = hr_dtype_is_signed_integer(j->y->dtype);
    double limit = ldexp(1, 8 * (int)hr_dtype_size(j->y->dtype) - is_signed);
    for (int64_t i = 0; i < r.length; i++) {
        int64_t parameter = r.parameter + (r.varies ? i : 0);
        double x = narrowed(hr_tensor_float(j->x, r.first + i), j->precision);
        double scale = narrowed(hr_tensor_float(j->scales, parameter), j->precision);
        double step = rint(narrowed(x / scale, j->precision)) + zero_point(j, parameter);
        hr_tensor_set_float(j->y, r.first + i, fmin(fmax(step, is_signed ? -limit : 0), limit - 1));
    }
}

static void dequantize_any(const job *j, run r) {
    for (int64_t i = 0; i < r.length; i++) {
        int64_t parameter = r.parameter + (r.varies ? i : 0);
        double steps = hr_tensor_float(j->x, r.first + i) - zero_point(j, parameter);
        hr_tensor_set_float(j->y, r.first + i, steps * hr_tensor_float(j->scales, parameter));
    }
}

/* The longest run from element `first` on. */
static run run_at(const job *j, int64_t first) {
    int64_t row = first / j->inner, column = first % j->inner, position = row % j->length;
    if (!j->block && j->inner == 1) return (run){first, j->length - position, position, true};
    if (!j->block) return (run){first, j->inner - column, position, false};
    int64_t block = row / j->length * hr_ceil_div(j->length, j->block) + position / j->block;
    if (j->inner > 1) return (run){first, j->inner - column, block * j->inner + column, true};
    return (run){first, hr_min(j->block - position % j->block, j->length - position), block, false};
}

static void convert_range(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    while (begin < end) {
        run r = run_at(j, begin);
        r.length = hr_min(r.length, end - begin);
        j->convert(j, r);
        begin += r.length;
    }
}

static hr_status convert_all(const hr_call *call, run_function *convert, hr_dtype precision) {
    const hr_shape *shape = &call->in[X]->shape;
    int64_t count = hr_shape_count(shape);
    job j = {call->in[X], call->in[SCALE], hr_call_input(call, ZERO_POINT), call->out[0],
             .length = 1, .inner = count,  .precision = precision,          .convert = convert};
    if (hr_shape_count(&j.scales->shape) != 1) {
        int axis = hr_checked_axis(call, 1, shape->rank);
        j.length = shape->dims[axis];
        j.inner = hr_shape_product(shape, axis + 1, shape->rank);
        j.block = hr_min(hr_attr_int(call->node, "block_size", 0), j.length);
    }
    hr_parallel_for(count, 1, convert_range, &j);
    return HR_OK;
}

static hr_status check_parameters(const hr_call *call) {
    const hr_shape *x = &call->in[X]->shape;
    int64_t count = hr_shape_count(&call->in[SCALE]->shape);
    int64_t block = hr_attr_int(call->node, "block_size", 0);
    if (block < 0)
        return hr_fail(HR_INVALID, "block_size is %" PRId64 "; expected at least 0", block);
    if (count < 0) return HR_OK;
    if (count == 1) return hr_expect_count(call, ZERO_POINT, 1);
    int axis;
    HR_TRY(hr_axis_of(call, 1, x->rank, &axis));
    hr_shape expected = block ? *x : (hr_shape){1, {x->dims[axis]}};
    if (block && x->dims[axis] > 0) expected.dims[axis] = (x->dims[axis] - 1) / block + 1;
    HR_TRY(hr_expect_shape(call, SCALE, &expected));
    return hr_expect_shape(call, ZERO_POINT, &call->in[SCALE]->shape);
}

/* 0 stands for no type, and leaves `dtype` as it is. */
static hr_status read_dtype(const hr_node *node, const char *name, unsigned types,
                            hr_dtype *dtype) {
    return hr_attr_int(node, name, 0) ? hr_attr_dtype(node, name, *dtype, types, dtype) : HR_OK;
}

static hr_status infer_quantize(hr_call *call) {
    HR_TRY(hr_expect_type(call, X, HR_FLOATS | HR_TYPE(HR_I32)));
    HR_TRY(hr_expect_type(call, SCALE, HR_FLOATS | HR_TYPE(HR_I32)));
    HR_TRY(hr_expect_type(call, ZERO_POINT, QUANTIZED_TYPES));
    const hr_tensor *zeros = hr_call_input(call, ZERO_POINT);
    hr_dtype dtype = zeros ? zeros->dtype : HR_U8, precision = HR_F32;
    HR_TRY(read_dtype(call->node, "output_dtype", QUANTIZED_TYPES, &dtype));
    HR_TRY(read_dtype(call->node, "precision", HR_FLOATS, &precision));
    HR_TRY(hr_expect_type(call, ZERO_POINT, HR_TYPE(dtype)));
    hr_set_output(call, 0, dtype, &call->in[X]->shape);
    return check_parameters(call);
}

static hr_status run_quantize(const hr_call *call) {
    bool is_single = call->in[X]->dtype == HR_F32 && call->in[SCALE]->dtype == HR_F32;
    hr_dtype precision = is_single ? HR_F32 : HR_F64;
    HR_TRY(read_dtype(call->node, "precision", HR_FLOATS, &precision));
    run_function *fast = single_precision[call->out[0]->dtype].quantize;
    return convert_all(call, fast && is_single && precision == HR_F32 ? fast : quantize_any,
                       precision);
}

static hr_status infer_dequantize(hr_call *call) {
    HR_TRY(hr_expect_type(call, X, QUANTIZED_TYPES));
    HR_TRY(hr_expect_type(call, SCALE, HR_FLOATS));
    HR_TRY(hr_expect_type(call, ZERO_POINT, HR_TYPE(call->in[X]->dtype)));
    hr_dtype dtype = call->in[SCALE]->dtype;
    HR_TRY(read_dtype(call->node, "output_dtype", HR_FLOATS, &dtype));
    hr_set_output(call, 0, dtype, &call->in[X]->shape);
    return check_parameters(call);
}

static hr_status run_dequantize(const hr_call *call) {
    bool is_single = call->out[0]->dtype == HR_F32 && call->in[SCALE]->dtype == HR_F32;
    run_function *fast = single_precision[call->in[X]->dtype].dequantize;
    return convert_all(call, fast && is_single ? fast : dequantize_any, HR_F64);
}

static hr_status infer_dynamic(hr_call *call) {
    hr_set_output(call, 0, HR_U8, &call->in[X]->shape);
    hr_set_output(call, SCALE, HR_F32, &(hr_shape){0});
    hr_set_output(call, ZERO_POINT, HR_U8, &(hr_shape){0});
    return hr_expect_type(call, X, HR_TYPE(HR_F32));
}

static hr_status run_dynamic(const hr_call *call) {
    const float *x = call->in[X]->data;
    uint8_t *y = call->out[0]->data;
    int64_t count = hr_shape_count(&call->in[X]->shape);
    float low = 0, high = 0;
    for (int64_t i = 0; i < count; i++) {
        if (x[i] < low || isnan(x[i])) low = x[i];
        if (x[i] > high) high = x[i];
    }
    hr_uniform_grid grid = hr_dynamic_grid(low, high);
    for (int64_t i = 0; i < count; i++)
        y[i] = (uint8_t)to_step(x[i] / (float)grid.scale, (int32_t)grid.zero, 0, UINT8_MAX);
    hr_give_dynamic_grid(grid, call->out, call->out_count);
    return HR_OK;
}

const hr_op hr_linear_quantization_ops[] = {
    {"DynamicQuantizeLinear", "", 1, 1, 3, HR_OP_KEEPS_ROWS | HR_OP_QUANTIZES,
     .infer = infer_dynamic, .run = run_dynamic},
    {"QuantizeLinear", "axis:i block_size:i output_dtype:i precision:i saturate:i", 2, 3,
     .flags = HR_OP_KEEPS_ROWS | HR_OP_QUANTIZES, .infer = infer_quantize, .run = run_quantize},
    {"DequantizeLinear", "axis:i block_size:i output_dtype:i", 2, 3, .flags = HR_OP_KEEPS_ROWS,
     .infer = infer_dequantize, .run = run_dequantize},
    {0},
};
