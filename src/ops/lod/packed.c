#include "ops/lod/packed.h"

#include <inttypes.h>
#include <math.h>

#include "ops/common/elements.h"
#include "ops/common/gradient.h"
#include "ops/rules.h"

hr_row_span hr_live_span(const hr_tensor *live, int64_t sequence) {
    int64_t first = 0, end = live->shape.dims[1];
    const uint8_t *row = hr_element_at(live, sequence * end);
    while (first < end && !row[first]) first++;
    while (first < end && !row[end - 1]) end--;
    return (hr_row_span){first, end - first};
}

hr_status hr_expect_live(const hr_call *call, int index) {
    HR_TRY(hr_expect_type(call, index, HR_TYPE(HR_BOOL)));
    return hr_expect_rank(call, index, 2, 2);
}

hr_status hr_check_live(const hr_tensor *live, int64_t rows) {
    int64_t total = 0;
    for (int64_t i = 0; i < live->shape.dims[0]; i++) total += hr_live_span(live, i).count;
    if (total == rows) return HR_OK;
    return hr_fail(HR_INVALID, "%" PRId64 " rows are live; expected %" PRId64, total, rows);
}

/* ---- LiveRows ----
 *
 * A row is dead if every mask hides it from every query, every weight is 0 there, and it is not
 * among the `first` or `last` few. Wherever dead rows could still reach a result, the whole
 * sequence is live: they may be or become NaN, which a weight of 0 passes on. */

/* A key at or below the first gets no weight beside one above the second, as scores of inputs
 * within the third are far smaller than the gap. */
static const float hiding_mask = -1e30f, showing_mask = -1e20f, largest_input = 1e9f;

static hr_status infer_live(hr_call *call) {
    int64_t masks = hr_attr_int(call->node, "masks", 0);
    if (masks < 1 || masks >= call->in_count)
        return hr_fail(HR_INVALID, "masks is %" PRId64 "; expected 1 to %d", masks,
                       call->in_count - 1);
    for (int i = 0; i <= masks; i++) {
        HR_TRY(hr_expect_type(call, i, HR_TYPE(HR_F32)));
        HR_TRY(i ? hr_expect_rank(call, i, 4, 4) : hr_expect_rank(call, i, 2, HR_MAX_RANK));
    }
    const int64_t *x = call->in[0]->shape.dims, masked = call->in[1]->shape.dims[0];
    int64_t batch = x[0] == 1 ? masked : x[0] < 0 && x[0] != masked ? HR_UNKNOWN : x[0];
    hr_set_output(call, 0, HR_BOOL, &(hr_shape){2, {batch, x[1]}});
    hr_set_output(call, 1, HR_I64, &(hr_shape){0});
    return HR_OK;
}

static bool is_moderate(const hr_tensor *x, int64_t sequence) {
    int64_t count = hr_shape_product(&x->shape, 1, x->shape.rank);
    const float *values = hr_element_at(x, sequence % x->shape.dims[0] * count);
    int is_within = 1;
    for (int64_t i = 0; i < count; i++) is_within &= fabsf(values[i]) <= largest_input;
    return is_within;
}

/* Both mark live rows of a sequence, and return false where they cannot tell. */
static bool mark_keys(const hr_tensor *mask, const hr_shape *live, int64_t sequence, uint8_t *row) {
    const int64_t *dims = mask->shape.dims, length = live->dims[1], queries = dims[1] * dims[2];
    if ((dims[0] != 1 && dims[0] != live->dims[0]) || dims[3] != length) return false;
    const float *keys = hr_element_at(mask, sequence % dims[0] * queries * length);
    for (int64_t query = 0; query < queries; query++, keys += length) {
        int sees_any = 0, is_bounded = 1;
        for (int64_t i = 0; i < length; i++) {
            row[i] |= keys[i] > hiding_mask;
            sees_any |= keys[i] > showing_mask;
            is_bounded &= keys[i] < INFINITY;
        }
        if (!sees_any || !is_bounded) return false;
    }
    return true;
}

static bool mark_weighted(const hr_tensor *weights, const hr_shape *live, int64_t sequence,
                          uint8_t *row) {
    const hr_shape *shape = &weights->shape;
    if (shape->rank < 2 || shape->dims[0] != live->dims[0] || shape->dims[1] != live->dims[1])
        return false;
    int64_t length = live->dims[1], width = hr_shape_product(shape, 2, shape->rank);
    for (int64_t i = 0; i < length; i++)
        for (int64_t k = 0; !row[i] && k < width; k++)
            row[i] = hr_tensor_float(weights, (sequence * length + i) * width + k) != 0;
    return true;
}

static hr_status run_live(const hr_call *call) {
    const hr_tensor *live = call->out[0];
    int64_t length = live->shape.dims[1], masks = hr_attr_int(call->node, "masks", 0),
            first = hr_attr_int(call->node, "first", 0), last = hr_attr_int(call->node, "last", 0),
            total = 0;
    for (int64_t sequence = 0; length && sequence < live->shape.dims[0]; sequence++) {
        uint8_t *row = hr_element_at(live, sequence * length);
        for (int64_t i = 0; i < length; i++) row[i] = i < first || length - i <= last;
        bool is_sure = is_moderate(call->in[0], sequence);
        for (int i = 1; is_sure && i < call->in_count; i++)
            is_sure =
                (i <= masks ? mark_keys : mark_weighted)(call->in[i], &live->shape, sequence, row);
        if (!is_sure) memset(row, 1, length);
        total += hr_live_span(live, sequence).count;
    }
    if (call->out_count > 1) *(int64_t *)call->out[1]->data = total;
    return HR_OK;
}

/* ---- PackRows and UnpackRows ---- */

enum { TENSOR, LIVE, ROWS };

static hr_status infer_pack(hr_call *call) {
    HR_TRY(hr_expect_rank(call, TENSOR, 2, HR_MAX_RANK));
    HR_TRY(hr_expect_live(call, LIVE));
    HR_TRY(hr_expect_type(call, ROWS, HR_TYPE(HR_I64)));
    HR_TRY(hr_expect_count(call, ROWS, 1));
    hr_shape shape = call->in[TENSOR]->shape;
    HR_TRY(hr_expect_shape(
        call, LIVE,
        &(hr_shape){2, {shape.dims[0] == 1 ? HR_UNKNOWN : shape.dims[0], shape.dims[1]}}));
    shape.dims[0] = 1;
    if (hr_operand_size(call->in[ROWS], 0, &shape.dims[1]) && shape.dims[1] < 0)
        return hr_fail(HR_INVALID, "%" PRId64 " rows; expected 0 or more", shape.dims[1]);
    hr_set_output(call, 0, call->in[TENSOR]->dtype, &shape);
    return HR_OK;
}

static hr_status infer_unpack(hr_call *call) {
    HR_TRY(hr_expect_rank(call, TENSOR, 2, HR_MAX_RANK));
    HR_TRY(hr_expect_live(call, LIVE));
    hr_shape shape = call->in[TENSOR]->shape;
    if (!hr_dim_may_equal(shape.dims[0], 1))
        return hr_fail(HR_INVALID, "the packed rows are %s; expected a batch of 1",
                       hr_shape_show(&shape).text);
    memcpy(shape.dims, call->in[LIVE]->shape.dims, 2 * sizeof(int64_t));
    hr_set_output(call, 0, call->in[TENSOR]->dtype, &shape);
    return HR_OK;
}

static hr_status move_rows(const hr_tensor *packed, const hr_tensor *padded, const hr_tensor *live,
                           bool packs) {
    HR_TRY(hr_check_live(live, packed->shape.dims[1]));
    size_t row_bytes =
        hr_shape_product(&packed->shape, 2, packed->shape.rank) * hr_dtype_size(packed->dtype);
    int64_t length = live->shape.dims[1];
    char *next = packed->data;
    for (int64_t sequence = 0; sequence < live->shape.dims[0]; sequence++) {
        hr_row_span span = hr_live_span(live, sequence);
        char *start = (char *)padded->data + sequence % padded->shape.dims[0] * length * row_bytes,
             *rows = start + span.first * row_bytes;
        size_t bytes = span.count * row_bytes;
        if (!packs) {
            memset(start, 0, rows - start);
            memset(rows + bytes, 0, (length - span.first - span.count) * row_bytes);
        }
        if (!bytes) continue;
        memcpy(packs ? next : rows, packs ? rows : next, bytes);
        next += bytes;
    }
    return HR_OK;
}

static hr_status run_pack(const hr_call *call) {
    return move_rows(call->out[0], call->in[TENSOR], call->in[LIVE], true);
}

static hr_status run_unpack(const hr_call *call) {
    return move_rows(call->in[TENSOR], call->out[0], call->in[LIVE], false);
}

static void pack_gradient(hr_backward *b) {
    hr_value *x = b->node->inputs[TENSOR];
    hr_value *dx = hr_emit_binary(b->emitter, "UnpackRows", b->out_grads[0], b->node->inputs[LIVE]);
    b->in_grads[TENSOR] = x->tensor.shape.dims[0] == 1 ? hr_emit_unbroadcast(b->emitter, dx, x)
                                                       : hr_emit_reshape_as(b->emitter, dx, x);
}

static void unpack_gradient(hr_backward *b) {
    hr_value *rows = hr_emit(b->emitter, "Shape", HR_IN(b->node->inputs[TENSOR]),
                             HR_ATTRS(hr_int("start", 1), hr_int("end", 2)));
    b->in_grads[TENSOR] = hr_emit(b->emitter, "PackRows",
                                  HR_IN(b->out_grads[0], b->node->inputs[LIVE], rows), HR_NO_ATTRS);
}

enum { FLAGS = HR_OP_NOT_ONNX | HR_OP_TAKES_HALF };

const hr_op hr_packed_ops[] = {
    {"LiveRows", "masks:i! first:i last:i", 2, HR_VARIADIC, 2, FLAGS, .infer = infer_live,
     .run = run_live},
    {"PackRows", "", 3, 3, .flags = FLAGS, .shape_operands = 1 << ROWS, .infer = infer_pack,
     .run = run_pack, .gradient = pack_gradient},
    {"UnpackRows", "", 2, 2, .flags = FLAGS, .infer = infer_unpack, .run = run_unpack,
     .gradient = unpack_gradient},
    {0},
};
