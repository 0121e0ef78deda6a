/* ONNX's Dropout, and KeyedDropout, which training puts in its place. */
#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/gradient.h"
#include "ops/math/random.h"
#include "ops/rules.h"

static hr_status check_ratio(double ratio) {
    if (ratio >= 0 && ratio < 1) return HR_OK;
    return hr_fail(HR_INVALID, "the ratio is %g; expected at least 0 and below 1", ratio);
}

/* ---- Dropout ---- */

enum { BATCH = 256 };

static const double default_dropout_ratio = 0.5;

typedef struct dropping {
    const hr_call *call;
    uint64_t key;
    double ratio;
} dropping;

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
    const dropping *job = argument;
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
    dropping job = {call, hr_random_key(call->node),
                    ratio ? hr_tensor_float(ratio, 0) : default_dropout_ratio};
    HR_TRY(check_ratio(job.ratio));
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
    return hr_emit_where(e, hr_emit_binary(e, "Equal", x, zero), again[1], survived);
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
    ratio = hr_emit_where(e, emit_as_scalar(e, training), ratio, zero);
    hr_value *scaled = hr_emit_binary(
        e, "Div", dy, hr_emit_binary(e, "Sub", hr_emit_scalar_like(e, dy, 1), ratio));
    backward->in_grads[0] = hr_emit_where(e, emit_mask(e, node), scaled, zero);
}

/* ---- KeyedDropout ---- */

/* KeyedDropout(x, key; ratio:f, stream:i) zeroes a share of an f32 tensor and scales up the rest.
 * Which elements go follows from the i64 key, the stream and their row-major index, so no mask is
 * kept: the gradient is the same operator. */

typedef struct keyed_mask {
    uint32_t offset, salt, threshold;
    float scale; /* of the elements that stay */
} keyed_mask;

static keyed_mask keyed_mask_of(const hr_node *node, int64_t key) {
    double ratio = hr_attr_float(node, "ratio", 0);
    uint64_t bits = hr_random_bits((uint64_t)key, hr_attr_int(node, "stream", 0));
    return (keyed_mask){(uint32_t)bits, (uint32_t)(bits >> 32), (uint32_t)(ratio * 0x1p32),
                        (float)(1 / (1 - ratio))};
}

/* A hash of the index with MurmurHash3's multipliers: all in 32 bits, so that it vectorises. */
static inline bool is_kept(keyed_mask mask, uint32_t index) {
    uint32_t bits = index + mask.offset;
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13 ^ mask.salt) * 0xc2b2ae35u;
    return bits >= mask.threshold;
}

static hr_status infer_keyed(hr_call *call) {
    HR_TRY(check_ratio(hr_attr_float(call->node, "ratio", 0)));
    HR_TRY(hr_expect_type(call, 0, HR_TYPE(HR_F32)));
    HR_TRY(hr_expect_type(call, 1, HR_TYPE(HR_I64)));
    hr_set_output(call, 0, HR_F32, &call->in[0]->shape);
    return hr_expect_count(call, 1, 1);
}

static void drop_range(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    keyed_mask mask = keyed_mask_of(call->node, hr_tensor_int(call->in[1], 0));
    const float *x = call->in[0]->data;
    float *y = call->out[0]->data;
    uint32_t index = (uint32_t)begin;
    for (int64_t i = begin; i < end; i++, index++)
        y[i] = x[i] * (is_kept(mask, index) ? mask.scale : 0);
}

static hr_status run_keyed(const hr_call *call) {
    hr_parallel_for(hr_shape_count(&call->in[0]->shape), 4, drop_range, (void *)call);
    return HR_OK;
}

static void keyed_gradient(hr_backward *b) {
    b->in_grads[0] = hr_emit(b->emitter, "KeyedDropout", HR_IN(b->out_grads[0], b->node->inputs[1]),
                             b->node->attrs);
}

const hr_op hr_dropout_ops[] = {
    {"Dropout", "seed:i", 1, 3, 2, .flags = HR_OP_RANDOM | HR_OP_KEEPS_ROWS, .infer = infer_dropout,
     .run = run_dropout, .gradient = dropout_gradient, .keeps_channels = true},
    {"KeyedDropout", "ratio:f! stream:i", 2, 2, .flags = HR_OP_NOT_ONNX | HR_OP_KEEPS_ROWS,
     .infer = infer_keyed, .run = run_keyed, .gradient = keyed_gradient},
    {0},
};
