#include "ops/shape/cache.h"

#include "ops/shape/common.h"
#include "tensor/copy.h"

enum { PAST, NEW, PLACES, LENGTH };
enum { TIME = 2 };

static hr_status infer_cache_update(hr_call *call) {
    HR_TRY(hr_expect_same_type(call, PAST, NEW + 1));
    HR_TRY(hr_expect_rank(call, PAST, 4, 4));
    hr_shape result = call->in[PAST]->shape;
    const int64_t past = result.dims[TIME], *added = call->in[NEW]->shape.dims;
    result.dims[TIME] = HR_UNKNOWN;
    HR_TRY(hr_expect_shape(call, NEW, &result));
    HR_TRY(hr_expect_type(call, PLACES, HR_INDICES));
    HR_TRY(hr_expect_count(call, PLACES, result.dims[0]));
    HR_TRY(hr_expect_type(call, LENGTH, HR_INDICES));
    HR_TRY(hr_expect_count(call, LENGTH, 1));
    for (int axis = 0; axis < 4; axis++)
        if (axis != TIME && result.dims[axis] < 0) result.dims[axis] = added[axis];
    int64_t *length = &result.dims[TIME];
    if (!hr_call_input(call, PLACES))
        *length = past < 0 || added[TIME] < 0 ? HR_UNKNOWN : past + added[TIME];
    else if (!hr_call_input(call, LENGTH))
        *length = past;
    else if (hr_operand_size(call->in[LENGTH], 0, length) && *length < 0)
        return hr_fail(HR_INVALID, "the cache's length is %" PRId64, *length);
    if (*length >= 0 && added[TIME] > *length)
        return hr_fail(HR_INVALID, "%" PRId64 " new positions do not fit a cache of %" PRId64,
                       added[TIME], *length);
    hr_set_output(call, 0, call->in[PAST]->dtype, &result);
    return HR_OK;
}

static int64_t start_of(const hr_call *call, int64_t entry) {
    const hr_tensor *places = hr_call_input(call, PLACES);
    if (!places) return call->in[PAST]->shape.dims[TIME];
    const int64_t place = hr_index_at(places, entry), added = call->in[NEW]->shape.dims[TIME];
    return hr_attr_int(call->node, "ends", 0) && place >= 0 ? hr_max(place - added, 0) : place;
}

bool hr_cache_only_appends(const hr_call *call) {
    const int64_t *past = call->in[PAST]->shape.dims;
    for (int64_t entry = 0; entry < past[0]; entry++)
        if (start_of(call, entry) != past[TIME]) return false;
    return call->out[0]->shape.dims[TIME] == past[TIME] + call->in[NEW]->shape.dims[TIME];
}

/* Positions [first, first + count) of one entry. */
static hr_tensor part_of(const hr_tensor *cache, int64_t entry, int64_t first, int64_t count) {
    hr_tensor one = hr_tensor_band(cache, 0, entry, 1);
    return hr_tensor_band(&one, TIME, first, count);
}

static void copy_positions(const hr_tensor *to, int64_t to_first, const hr_tensor *from,
                           int64_t entry, int64_t count) {
    if (count == 0) return;
    const hr_tensor target = part_of(to, entry, to_first, count),
                    source = part_of(from, entry, 0, count);
    if (count > 1 || source.strides[3] != 1 || target.strides[3] != 1) {
        hr_tensor_copy(&target, &source);
        return;
    }
    /* One token: setting up a strided copy would cost more than the copy. */
    const int64_t element = (int64_t)hr_dtype_size(to->dtype);
    for (int64_t head = 0; head < to->shape.dims[1]; head++)
        memcpy((char *)target.data + head * target.strides[1] * element,
               (char *)source.data + head * source.strides[1] * element,
               (size_t)(to->shape.dims[3] * element));
}

static void zero_positions(const hr_tensor *cache, int64_t entry, int64_t first, int64_t end) {
    if (first >= end) return;
    const hr_tensor part = part_of(cache, entry, first, end - first);
    hr_tensor_fill(&part, NULL);
}

static hr_status run_cache_update(const hr_call *call) {
    const hr_tensor *past = call->in[PAST], *added = call->in[NEW], *y = call->out[0];
    const int64_t batch = y->shape.dims[0], length = y->shape.dims[TIME],
                  count = added->shape.dims[TIME];
    for (int64_t entry = 0; entry < batch; entry++)
        if (start_of(call, entry) < 0 || start_of(call, entry) > length - count)
            return hr_fail(HR_INVALID,
                           "%" PRId64 " positions from index %" PRId64
                           " do not fit a cache of %" PRId64,
                           count, start_of(call, entry), length);
    for (int64_t entry = 0; entry < batch; entry++) {
        const int64_t start = start_of(call, entry);
        if (y->data != past->data) {
            int64_t kept =
                hr_min(past->shape.dims[TIME], hr_attr_int(call->node, "ends", 0) ? start : length);
            copy_positions(y, 0, past, entry, kept);
            zero_positions(y, entry, kept, start);
            zero_positions(y, entry, hr_max(kept, start + count), length);
        }
        copy_positions(y, start, added, entry, count);
    }
    return HR_OK;
}

static hr_value *length_of(hr_emitter *e, hr_value *x) {
    return hr_emit(e, "Shape", HR_IN(x), HR_ATTRS(hr_int("start", TIME), hr_int("end", TIME + 1)));
}

hr_value *hr_emit_cache_starts(hr_emitter *e, const hr_node *node, hr_value *const *inputs) {
    if (!hr_node_input(node, PLACES)) return length_of(e, inputs[PAST]);
    hr_value *places = hr_emit_cast(e, inputs[PLACES], HR_I64);
    if (!hr_attr_int(node, "ends", 0)) return places;
    return hr_emit_binary(e, "Max", hr_emit_binary(e, "Sub", places, length_of(e, inputs[NEW])),
                          HR_INTS(e, 0));
}

/* [length, 1] */
static hr_value *positions_of(hr_emitter *e, hr_value *x) {
    hr_value *count = hr_emit_unary(e, "Squeeze", length_of(e, x));
    hr_value *all =
        hr_emit(e, "Range", HR_IN(hr_emit_int(e, 0), count, hr_emit_int(e, 1)), HR_NO_ATTRS);
    return hr_emit_binary(e, "Unsqueeze", all, HR_INTS(e, 1));
}

static void cache_update_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    hr_value *const *in = b->node->inputs, *dy = b->out_grads[0];
    hr_value *starts =
        hr_emit_binary(e, "Unsqueeze", hr_emit_cache_starts(e, b->node, in), HR_INTS(e, 1, 2, 3));
    if (b->is_wanted[NEW]) {
        hr_value *places =
            hr_emit_binary(e, "Expand", hr_emit_binary(e, "Add", starts, positions_of(e, in[NEW])),
                           hr_emit_unary(e, "Shape", in[NEW]));
        b->in_grads[NEW] =
            hr_emit(e, "GatherElements", HR_IN(dy, places), HR_ATTRS(hr_int("axis", TIME)));
    }
    if (!b->is_wanted[PAST]) return;
    hr_value *after = hr_emit_binary(e, "Sub", positions_of(e, in[PAST]), starts);
    hr_value *is_kept = hr_emit_binary(e, "Less", after, hr_emit_int(e, 0));
    if (!hr_attr_int(b->node, "ends", 0))
        is_kept = hr_emit_binary(e, "Or", is_kept,
                                 hr_emit_binary(e, "GreaterOrEqual", after, length_of(e, in[NEW])));
    hr_value *missing = hr_emit_binary(e, "Sub", length_of(e, in[PAST]), length_of(e, dy));
    hr_value *pads =
        hr_emit(e, "Concat", HR_IN(HR_INTS(e, 0), missing), HR_ATTRS(hr_int("axis", 0)));
    dy = hr_emit(e, "Pad", HR_IN(dy, pads, NULL, HR_INTS(e, TIME)), HR_NO_ATTRS);
    b->in_grads[PAST] = hr_emit_where(e, is_kept, dy, hr_emit_scalar_like(e, dy, 0));
}

const hr_op hr_cache_ops[] = {
    {"CacheUpdate", "ends:i", 2, 4, .flags = HR_OP_TAKES_HALF | HR_OP_KEEPS_LAYOUT | HR_OP_NOT_ONNX,
     .shape_operands = 1 << LENGTH, .infer = infer_cache_update, .run = run_cache_update,
     .gradient = cache_update_gradient},
    {0},
};
