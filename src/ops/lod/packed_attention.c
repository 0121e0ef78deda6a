/* Attention within each sequence of packed rows: see packed.h. */
#include <math.h>

#include "ops/lod/packed.h"
#include "ops/nn/attention.h"
#include "ops/rules.h"

static hr_status infer(hr_call *call) {
    for (int i = HR_PACKED_QUERY; i <= HR_PACKED_MASK; i++) {
        HR_TRY(hr_expect_type(call, i, HR_TYPE(HR_F32)));
        HR_TRY(hr_expect_rank(call, i, 4, 4));
    }
    HR_TRY(hr_expect_live(call, HR_PACKED_LIVE));
    const int64_t *live = call->in[HR_PACKED_LIVE]->shape.dims;
    hr_shape shape = call->in[HR_PACKED_QUERY]->shape;
    shape.dims[0] = 1;
    HR_TRY(hr_expect_shape(call, HR_PACKED_QUERY, &shape));
    HR_TRY(hr_expect_shape(call, HR_PACKED_KEY, &shape));
    shape.dims[3] = call->in[HR_PACKED_VALUE]->shape.dims[3];
    HR_TRY(hr_expect_shape(call, HR_PACKED_VALUE, &shape));
    hr_set_output(call, 0, HR_F32, &shape);
    if (live[1] > 0) call->scratch_bytes = live[1] * sizeof(double);
    return hr_expect_broadcast(call, HR_PACKED_MASK,
                               &(hr_shape){4, {live[0], shape.dims[2], live[1], live[1]}});
}

typedef struct place {
    int64_t sequence, head;
    hr_row_span span;
    int64_t first_row; /* of the span, among the packed ones */
} place;

static float *row_of(const hr_tensor *tensor, place at, int64_t position) {
    const int64_t *dims = tensor->shape.dims;
    return (float *)tensor->data + ((at.first_row + position) * dims[2] + at.head) * dims[3];
}

/* Leaves the softmax of one query in the scratch memory. */
static void weigh_keys(const hr_call *call, place at, int64_t query) {
    const hr_tensor *mask = call->in[HR_PACKED_MASK];
    const float *q = row_of(call->in[HR_PACKED_QUERY], at, query),
                *added = (const float *)mask->data + at.sequence * hr_attention_stride(mask, 0) +
                         at.head * hr_attention_stride(mask, 1) +
                         (at.span.first + query) * hr_attention_stride(mask, 2);
    double *weights = call->scratch, scale = hr_attr_float(call->node, "scale", 1),
           highest = -INFINITY, total = 0;
    for (int64_t key = 0; key < at.span.count; key++) {
        const float *k = row_of(call->in[HR_PACKED_KEY], at, key);
        double sum = 0;
        for (int64_t i = 0; i < call->in[HR_PACKED_KEY]->shape.dims[3]; i++)
            sum += (double)q[i] * k[i];
        /* In f32, where a large mask swallows the score. */
        weights[key] =
            (float)(sum * scale) + added[(at.span.first + key) * hr_attention_stride(mask, 3)];
        highest = fmax(highest, weights[key]);
    }
    for (int64_t key = 0; key < at.span.count; key++)
        total += weights[key] = exp(weights[key] - highest);
    bool is_zero = isnan(total) && hr_attr_int(call->node, "zeroes_nan", 0);
    for (int64_t key = 0; key < at.span.count; key++)
        weights[key] = is_zero ? 0 : weights[key] / total;
}

static void attend(const hr_call *call, place at, int64_t query) {
    const double *weights = call->scratch;
    float *result = row_of(call->out[0], at, query);
    weigh_keys(call, at, query);
    for (int64_t i = 0; i < call->out[0]->shape.dims[3]; i++) {
        double sum = 0;
        for (int64_t key = 0; key < at.span.count; key++)
            sum += weights[key] * row_of(call->in[HR_PACKED_VALUE], at, key)[i];
        result[i] = (float)sum;
    }
}

static hr_status run(const hr_call *call) {
    const hr_tensor *live = call->in[HR_PACKED_LIVE];
    const int64_t *dims = call->out[0]->shape.dims;
    HR_TRY(hr_check_live(live, dims[1]));
    for (place at = {0}; at.sequence < live->shape.dims[0]; at.sequence++) {
        at.span = hr_live_span(live, at.sequence);
        for (at.head = 0; at.head < dims[2]; at.head++)
            for (int64_t query = 0; query < at.span.count; query++) attend(call, at, query);
        at.first_row += at.span.count;
    }
    return HR_OK;
}

/* As if the sequences were equally long. */
static double flops(const hr_call *call) {
    double elements = (double)hr_shape_count(&call->in[HR_PACKED_QUERY]->shape) +
                      (double)hr_shape_count(&call->out[0]->shape);
    return 2 * elements * (double)call->out[0]->shape.dims[1] /
           (double)hr_max(call->in[HR_PACKED_LIVE]->shape.dims[0], 1);
}

const hr_op hr_packed_attention_ops[] = {
    {"PackedAttention", "scale:f zeroes_nan:i", 5, 5, .flags = HR_OP_NOT_ONNX, .infer = infer,
     .run = run, .flops = flops},
    {0},
};
