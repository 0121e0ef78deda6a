/* The random operators. Draw i is a hash of a key and i (SplitMix64), so threads share no state and
 * their number changes nothing. */
#include <inttypes.h>
#include <math.h>
#include <time.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/map.h"
#include "base/parallel.h"
#include "ops/math/random.h"
#include "ops/rules.h"

enum { BATCH = 256 };

typedef struct draws {
    const hr_call *call;
    uint64_t key;
} draws;

static _Thread_local uint64_t current_position;

uint64_t hr_random_set_position(uint64_t position) {
    uint64_t before = current_position;
    current_position = position;
    return before;
}

uint64_t hr_random_key(const hr_node *node) {
    const hr_attr *seed = hr_attrs_find(node->attrs, "seed");
    if (seed) {
        uint64_t bits;
        memcpy(&bits, &seed->integer, sizeof bits); /* of the float, if it is one */
        return hr_random_bits(bits, (int64_t)current_position);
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
                    &(draws){call, hr_random_key(call->node)});
    return HR_OK;
}

static hr_status run_normal(const hr_call *call) {
    hr_parallel_for(hr_ceil_div(hr_shape_count(&call->out[0]->shape), 2), 64, fill_normal,
                    &(draws){call, hr_random_key(call->node)});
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
                    &(draws){call, hr_random_key(call->node)});
    return HR_OK;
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
    {0},
};
