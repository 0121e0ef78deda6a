/* The random operators. Draw i is a hash of a key and i (SplitMix64), so threads share no state and
 * their number changes nothing. The attribute "seed" fixes the key; otherwise each call has its
 * own. */
#include <inttypes.h>
#include <math.h>
#include <time.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/map.h"
#include "base/parallel.h"
#include "ops/emit.h"
#include "ops/math/cast.h"
#include "ops/math/random.h"
#include "ops/rules.h"

enum { BATCH = 256 };

typedef struct draws {
    const hr_call *call;
    uint64_t key;
    double ratio; /* of Dropout */
} draws;

static uint64_t key_for(const hr_node *node) {
    const hr_attr *seed = hr_attrs_find(node->attrs, "seed");
    if (seed) {
        uint64_t bits;
        memcpy(&bits, &seed->integer, sizeof bits); /* of the float, if it is one */
        return hr_random_bits(bits, 0);
    }
    static atomic_int_least64_t calls;
    struct timespec now = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t unique[] = {now.tv_sec, now.tv_nsec, getpid(), atomic_fetch_add(&calls, 1)};
    return hr_hash(0, unique, sizeof unique);
}

static hr_status infer_random(hr_call *call) {
    const hr_tensor *like = hr_call_input(call, 0);
    hr_tensor *out = call->out[0];
    HR_TRY(hr_attr_dtype(call->node, "dtype", like ? like->dtype : HR_F32, HR_FLOATS, &out->dtype));
    if (like) {
        out->shape = like->shape;
        return HR_OK;
    }
    const int64_t *dims;
    int rank = hr_attr_ints(call->node, "shape", &dims);
    return hr_shape_init(&out->shape, rank, dims);
}

static void store_batch(const hr_tensor *out, int64_t first, const double *values, int64_t count) {
    hr_convert((char *)out->data + first * hr_dtype_size(out->dtype), out->dtype, values, HR_F64,
               count);
}

static int significant_bits(hr_dtype dtype) {
    if (hr_dtype_is_half(dtype)) return dtype == HR_F16 ? 11 : 8;
    return dtype == HR_F32 ? 24 : 53;
}

/* Fractions have no more bits than the type, so that none is rounded up to 1. */
static void fill_uniform(void *argument, int64_t begin, int64_t end, int thread) {
    const draws *job = argument;
    const hr_tensor *out = job->call->out[0];
    int bits = significant_bits(out->dtype);
    double low = hr_attr_float(job->call->node, "low", 0), values[BATCH];
    double unit = ldexp(hr_attr_float(job->call->node, "high", 1) - low, -bits);
    for (; begin < end; begin += BATCH) {
        int64_t count = hr_min(BATCH, end - begin);
        for (int64_t i = 0; i < count; i++)
            values[i] =
                low + unit * (double)(int64_t)(hr_random_bits(job->key, begin + i) >> (64 - bits));
        store_batch(out, begin, values, count);
    }
}

/* The Box-Muller transform makes two elements at a time, and the range counts such pairs. */
static void fill_normal(void *argument, int64_t begin, int64_t end, int thread) {
    const draws *job = argument;
    const hr_tensor *out = job->call->out[0];
    double mean = hr_attr_float(job->call->node, "mean", 0),
           scale = hr_attr_float(job->call->node, "scale", 1), values[BATCH];
    int64_t last = hr_min(2 * end, hr_shape_count(&out->shape));
    for (int64_t first = 2 * begin; first < last; first += BATCH) {
        int64_t count = hr_min(BATCH, last - first);
        for (int64_t i = 0; i < count; i += 2) {
            double radius = scale * sqrt(-2 * log(1 - hr_random_fraction(job->key, first + i)));
            double angle = 2 * M_PI * hr_random_fraction(job->key, first + i + 1);
            values[i] = mean + radius * cos(angle);
            values[i + 1] = mean + radius * sin(angle);
        }
        store_batch(out, first, values, count);
    }
}

static hr_status run_uniform(const hr_call *call) {
    hr_parallel_for(hr_shape_count(&call->out[0]->shape), 4, fill_uniform,
                    &(draws){call, key_for(call->node)});
    return HR_OK;
}

static hr_status run_normal(const hr_call *call) {
    hr_parallel_for(hr_ceil_div(hr_shape_count(&call->out[0]->shape), 2), 64, fill_normal,
                    &(draws){call, key_for(call->node)});
    return HR_OK;
}

static hr_status infer_multinomial(hr_call *call) {
    hr_dtype dtype;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_rank(call, 0, 2, 2));
    HR_TRY(hr_attr_dtype(call->node, "dtype", HR_I32, HR_INDICES, &dtype));
    int64_t samples = hr_attr_int(call->node, "sample_size", 1),
            classes = call->in[0]->shape.dims[1];
    if (samples < 0)
        return hr_fail(HR_INVALID, "attribute 'sample_size' is %" PRId64 "; expected 0 or more",
                       samples);
    if (classes == 0) return hr_fail(HR_INVALID, "the input has no classes; expected at least one");
    hr_set_output(call, 0, dtype, &(hr_shape){2, {call->in[0]->shape.dims[0], samples}});
    if (hr_shape_count(&call->in[0]->shape) > 0)
        call->scratch_bytes = classes * hr_thread_count() * sizeof(double);
    return HR_OK;
}

/* Turns log-probabilities into running totals of weights. */
static void accumulate_weights(double *values, int64_t count) {
    double highest = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++) highest = fmax(highest, values[i]);
    for (int64_t i = 0; i < count; i++) {
        if (!isnan(values[i])) total += values[i] == highest ? 1 : exp(values[i] - highest);
        values[i] = total;
    }
}

static int64_t first_above(const double *totals, int64_t count, double target) {
    int64_t low = 0, high = count - 1;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (totals[middle] > target)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void sample_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const draws *job = argument;
    const hr_tensor *x = job->call->in[0];
    hr_tensor *out = job->call->out[0];
    int64_t classes = x->shape.dims[1], samples = out->shape.dims[1];
    double *totals = (double *)job->call->scratch + thread * classes;
    for (int64_t row = begin; row < end; row++) {
        hr_convert(totals, HR_F64, (const char *)x->data + row * classes * hr_dtype_size(x->dtype),
                   x->dtype, classes);
        accumulate_weights(totals, classes);
        for (int64_t i = row * samples; i < (row + 1) * samples; i++)
            hr_tensor_set_float(
                out, i,
                (double)first_above(totals, classes,
                                    hr_random_fraction(job->key, i) * totals[classes - 1]));
    }
}

static hr_status run_multinomial(const hr_call *call) {
    const int64_t *dims = call->out[0]->shape.dims;
    hr_parallel_for(dims[0], 16 * (call->in[0]->shape.dims[1] + dims[1]), sample_rows,
                    &(draws){call, key_for(call->node)});
    return HR_OK;
}

static const double default_dropout_ratio = 0.5;

static hr_status infer_dropout(hr_call *call) {
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_type(call, 1, HR_FLOATS));
    HR_TRY(hr_expect_type(call, 2, HR_TYPE(HR_BOOL)));
    HR_TRY(hr_expect_count(call, 1, 1));
    HR_TRY(hr_expect_count(call, 2, 1));
    hr_set_output(call, 0, call->in[0]->dtype, &call->in[0]->shape);
    hr_set_output(call, 1, HR_BOOL, &call->in[0]->shape);
    return HR_OK;
}

static void drop_elements(void *argument, int64_t begin, int64_t end, int thread) {
    const draws *job = argument;
    const hr_tensor *x = job->call->in[0], *y = job->call->out[0],
                    *mask = hr_call_output(job->call, 1);
    double scale = 1 / (1 - job->ratio);
    for (; begin < end; begin += BATCH) {
        int64_t count = hr_min(BATCH, end - begin);
        uint8_t own[BATCH], *kept = mask ? (uint8_t *)mask->data + begin : own;
        for (int64_t i = 0; i < count; i++)
            kept[i] = hr_random_fraction(job->key, begin + i) >= job->ratio;
        if (x->dtype == HR_F32) {
            const float *from = (const float *)x->data + begin;
            float *to = (float *)y->data + begin;
            for (int64_t i = 0; i < count; i++) to[i] = from[i] * (float)kept[i] * (float)scale;
        } else {
            const double *from = (const double *)x->data + begin;
            double *to = (double *)y->data + begin;
            for (int64_t i = 0; i < count; i++) to[i] = from[i] * kept[i] * scale;
        }
    }
}

static hr_status run_dropout(const hr_call *call) {
    const hr_tensor *x = call->in[0], *ratio = hr_call_input(call, 1),
                    *training = hr_call_input(call, 2), *mask = hr_call_output(call, 1);
    int64_t count = hr_shape_count(&x->shape);
    if (!training || !hr_tensor_int(training, 0)) {
        hr_convert_parallel(call->out[0]->data, x->dtype, x->data, x->dtype, count);
        if (mask) memset(mask->data, 1, count);
        return HR_OK;
    }
    draws job = {call, key_for(call->node),
                 ratio ? hr_tensor_float(ratio, 0) : default_dropout_ratio};
    if (!(job.ratio >= 0 && job.ratio < 1))
        return hr_fail(HR_INVALID, "the ratio is %g; expected at least 0 and below 1", job.ratio);
    hr_parallel_for(count, 4, drop_elements, &job);
    return HR_OK;
}

/* Without the mask among the outputs, y tells which elements were kept, except where x is 0. There
 * the draw had no effect, so a new one is as good. */
static hr_value *emit_mask(hr_emitter *e, const hr_node *node) {
    if (node->output_count == 2) return node->outputs[1];
    hr_value *x = node->inputs[0], *zero = hr_emit_scalar_like(e, x, 0), *again[2];
    hr_emit_many(e, "Dropout", (hr_values){node->inputs, node->input_count}, node->attrs, again, 2);
    hr_value *survived =
        hr_emit_unary(e, "Not", hr_emit_binary(e, "Equal", node->outputs[0], zero));
    return hr_emit(e, "Where", HR_IN(hr_emit_binary(e, "Equal", x, zero), again[1], survived),
                   HR_NO_ATTRS);
}

static hr_value *emit_as_scalar(hr_emitter *e, hr_value *x) {
    return x->tensor.shape.rank == 0
               ? x
               : hr_emit_binary(e, "Reshape", x, hr_emit_ints(e, &(int64_t){0}, 0));
}

static void dropout_gradient(hr_backward *backward) {
    hr_emitter *e = backward->emitter;
    const hr_node *node = backward->node;
    hr_value *dy = backward->out_grads[0], *ratio = hr_node_input(node, 1),
             *training = hr_node_input(node, 2);
    if (!dy || !backward->is_wanted[0]) return;
    backward->in_grads[0] = dy;
    double is_training;
    if (!training || (hr_value_scalar(training, &is_training) && is_training == 0)) return;
    ratio = ratio ? hr_emit_cast(e, emit_as_scalar(e, ratio), dy->tensor.dtype)
                  : hr_emit_scalar_like(e, dy, default_dropout_ratio);
    hr_value *zero = hr_emit_scalar_like(e, dy, 0);
    ratio = hr_emit(e, "Where", HR_IN(emit_as_scalar(e, training), ratio, zero), HR_NO_ATTRS);
    hr_value *scaled = hr_emit_binary(
        e, "Div", dy, hr_emit_binary(e, "Sub", hr_emit_scalar_like(e, dy, 1), ratio));
    backward->in_grads[0] =
        hr_emit(e, "Where", HR_IN(emit_mask(e, node), scaled, zero), HR_NO_ATTRS);
}

enum { GENERATOR = HR_OP_RANDOM | HR_OP_TAKES_HALF };

const hr_op hr_random_ops[] = {
    {"RandomUniform", "shape:I! dtype:i low:f high:f seed:f", 0, 0, .flags = GENERATOR,
     .infer = infer_random, .run = run_uniform},
    {"RandomUniformLike", "dtype:i low:f high:f seed:f", 1, 1, .flags = GENERATOR,
     .infer = infer_random, .run = run_uniform},
    {"RandomNormal", "shape:I! dtype:i mean:f scale:f seed:f", 0, 0, .flags = GENERATOR,
     .infer = infer_random, .run = run_normal},
    {"RandomNormalLike", "dtype:i mean:f scale:f seed:f", 1, 1, .flags = GENERATOR,
     .infer = infer_random, .run = run_normal},
    {"Multinomial", "dtype:i sample_size:i seed:f", 1, 1, .flags = GENERATOR,
     .infer = infer_multinomial, .run = run_multinomial},
    {"Dropout", "seed:i", 1, 3, 2, .flags = HR_OP_RANDOM | HR_OP_KEEPS_ROWS, .infer = infer_dropout,
     .run = run_dropout, .gradient = dropout_gradient},
    {0}};
