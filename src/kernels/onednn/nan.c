#include "kernels/onednn/nan.h"

#include <math.h>
#include <stdatomic.h>

#include "base/parallel.h"
#include "tensor/dtype.h"

enum { MAGNITUDE = 0x7fff };

static int64_t length_of(const hr_tensor *tensor) {
    return (int64_t)(hr_tensor_bytes(tensor) / hr_dtype_size(tensor->dtype));
}

static int16_t half_bits(hr_dtype dtype, float value) {
    int16_t bits;
    hr_convert(&bits, dtype, &value, HR_F32, 1);
    return bits;
}

/* Turns the bits of a 16-bit float into an integer of the same order, and back. */
static int16_t ordered(int16_t bits) {
    return (int16_t)(bits ^ (bits >> 15 & MAGNITUDE));
}

typedef struct clipping {
    const hr_tensor *y;
    const void *x;
    float low, high;
} clipping;

static void clip_floats(void *argument, int64_t begin, int64_t end, int thread) {
    const clipping c = *(const clipping *)argument;
    const float *x = c.x;
    float *y = c.y->data;
    for (int64_t i = begin; i < end; i++) {
        float raised = x[i] < c.low ? c.low : x[i];
        y[i] = raised > c.high ? c.high : raised;
    }
}

static void clip_halves(void *argument, int64_t begin, int64_t end, int thread) {
    const clipping *c = argument;
    const hr_dtype dtype = c->y->dtype;
    const int16_t low = ordered(half_bits(dtype, c->low)),
                  high = ordered(half_bits(dtype, c->high)), infinity = half_bits(dtype, INFINITY),
                  *x = c->x;
    int16_t *y = c->y->data;
    for (int64_t i = begin; i < end; i++) {
        int16_t key = ordered(x[i]);
        key = (int16_t)(key < low ? low : key);
        key = (int16_t)(key > high ? high : key);
        y[i] = (int16_t)((int16_t)(x[i] & MAGNITUDE) > infinity ? x[i] : ordered(key));
    }
}

void hr_dnnl_clip(const hr_tensor *y, const void *x, float low, float high) {
    hr_parallel_for(length_of(y), 1, y->dtype == HR_F32 ? clip_floats : clip_halves,
                    &(clipping){y, x, low, high});
}

typedef struct search {
    const hr_tensor *tensor;
    float limit;
    atomic_bool is_found;
} search;

static void search_range(void *argument, int64_t begin, int64_t end, int thread) {
    search *s = argument;
    int found = 0;
    if (s->tensor->dtype == HR_F32) {
        const float *x = s->tensor->data, limit = s->limit;
        for (int64_t i = begin; i < end; i++) found |= !(fabsf(x[i]) <= limit);
    } else {
        const int16_t *x = s->tensor->data, limit = half_bits(s->tensor->dtype, s->limit);
        int16_t largest = 0;
        for (int64_t i = begin; i < end; i++) {
            const int16_t magnitude = (int16_t)(x[i] & MAGNITUDE);
            largest = (int16_t)(magnitude > largest ? magnitude : largest);
        }
        found = largest > limit;
    }
    if (found) atomic_store(&s->is_found, true);
}

/* Whether any element is NaN, or of a magnitude above `limit`. */
static bool exceeds(const hr_tensor *tensor, float limit) {
    search s = {tensor, limit};
    hr_parallel_for(length_of(tensor), 1, search_range, &s);
    return atomic_load(&s.is_found);
}

bool hr_dnnl_holds_nan(const hr_tensor *tensor) {
    return exceeds(tensor, INFINITY);
}

bool hr_dnnl_gelu_of_extremes(const hr_tensor *y, const void *x) {
    const float largest_safe = y->dtype == HR_F16 ? 65504 : 1e38F;
    hr_tensor source = hr_tensor_borrow(y), result = source;
    source.data = (void *)x;
    if (!exceeds(&source, largest_safe)) return false;
    for (int64_t i = 0, length = length_of(y); i < length; i++) {
        const double value = hr_tensor_float(&source, i);
        hr_tensor_set_float(&result, i, value * erfc(-value * M_SQRT1_2) / 2);
    }
    return true;
}
