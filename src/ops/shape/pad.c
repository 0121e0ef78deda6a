/* Pad. Negative pads crop first, and what is left is what the modes repeat. */
#include "ops/shape/common.h"
#include "tensor/copy.h"

enum { PADS = 1, VALUE, AXES };
enum { CONSTANT, EDGE, REFLECT, WRAP };
static const char *const modes[] = {"constant", "edge", "reflect", "wrap", NULL};

typedef struct padding {
    int mode;
    int64_t before[HR_MAX_RANK], after[HR_MAX_RANK];
    uint32_t unknown_axes;
} padding;

static hr_status read_amount(const hr_call *call, int index, int axis, padding *pad,
                             int64_t *out_amount) {
    if (!hr_operand_size(call->in[PADS], index, out_amount))
        pad->unknown_axes |= 1u << axis;
    else if (*out_amount < -HR_MAX_ELEMENTS || *out_amount > HR_MAX_ELEMENTS)
        return hr_fail(HR_INVALID, "the pad %" PRId64 " is too large", *out_amount);
    return HR_OK;
}

static hr_status read_padding(const hr_call *call, padding *out_pad) {
    const hr_tensor *axes = hr_call_input(call, AXES);
    int rank = call->in[0]->shape.rank;
    *out_pad = (padding){0};
    HR_TRY(hr_attr_choice(call->node, "mode", modes, &out_pad->mode));
    if (!hr_operand_is_known(axes)) {
        out_pad->unknown_axes = UINT32_MAX;
        return HR_OK;
    }
    uint32_t distinct;
    if (axes && axes->data) HR_TRY(hr_read_axes(axes, rank, &distinct));
    int count = axes ? (int)hr_shape_count(&axes->shape) : rank;
    HR_TRY(hr_expect_count(call, PADS, 2 * (int64_t)count));
    for (int i = 0; i < count; i++) {
        int axis;
        HR_TRY(hr_resolve_axis(axes ? hr_tensor_int(axes, i) : i, rank, &axis));
        HR_TRY(read_amount(call, i, axis, out_pad, &out_pad->before[axis]));
        HR_TRY(read_amount(call, count + i, axis, out_pad, &out_pad->after[axis]));
    }
    return HR_OK;
}

static int64_t kept_size(const padding *pad, const hr_shape *shape, int axis) {
    return shape->dims[axis] + hr_min(pad->before[axis], 0) + hr_min(pad->after[axis], 0);
}

static hr_status infer_pad(hr_call *call) {
    const hr_shape *from = &call->in[0]->shape;
    padding pad;
    HR_TRY(hr_expect_index_vector(call, PADS));
    HR_TRY(hr_expect_index_vector(call, AXES));
    HR_TRY(hr_expect_type(call, VALUE, HR_TYPE(call->in[0]->dtype)));
    const hr_tensor *value = hr_call_input(call, VALUE);
    if (value && hr_shape_count(&value->shape) != 0) HR_TRY(hr_expect_count(call, VALUE, 1));
    HR_TRY(read_padding(call, &pad));
    hr_set_output(call, 0, call->in[0]->dtype, from);
    for (int i = 0; i < from->rank; i++) {
        int64_t *size = &call->out[0]->shape.dims[i], growth = pad.before[i] + pad.after[i];
        if ((pad.unknown_axes >> i & 1) || (*size < 0 && growth)) *size = HR_UNKNOWN;
        if (*size < 0) continue;
        *size += growth;
        if (*size < 0 || (*size > 0 && pad.mode != CONSTANT && kept_size(&pad, from, i) <= 0))
            return hr_fail(HR_INVALID,
                           "pads %" PRId64 " and %" PRId64 " leave nothing of axis %d of %s",
                           pad.before[i], pad.after[i], i, hr_shape_show(from).text);
    }
    return HR_OK;
}

/* One axis of the output, of which the planes [first, first + kept) are written. */
typedef struct border {
    const hr_tensor *whole;
    int axis, mode;
    int64_t first, kept;
    const void *value;
} border;

/* Writes `width` planes outward from the edge; `outward` is -1 before the data and 1 after it. */
static void write_border(const border *b, int64_t width, int64_t outward) {
    int mode = b->mode != CONSTANT && b->kept == 1 ? EDGE : b->mode;
    int64_t edge = outward < 0 ? b->first : b->first + b->kept - 1;
    int64_t most = mode == WRAP ? b->kept : mode == REFLECT ? b->kept - 1 : width;
    while (width > 0) {
        int64_t count = hr_min(width, most), first = outward < 0 ? edge - count : edge + 1;
        hr_tensor to = hr_tensor_band(b->whole, b->axis, first, count);
        int64_t source = mode == WRAP      ? first - outward * b->kept
                         : mode == REFLECT ? 2 * edge - first
                                           : edge;
        hr_tensor from = hr_tensor_band(b->whole, b->axis, source, count);
        from.strides[b->axis] *= mode == WRAP ? 1 : mode == REFLECT ? -1 : 0;
        if (mode == CONSTANT)
            hr_tensor_fill(&to, b->value);
        else
            hr_tensor_copy(&to, &from);
        edge += outward * count;
        width -= count;
    }
}

/* Copies the data, and then grows the written region by one axis at a time. */
static hr_status run_pad(const hr_call *call) {
    const hr_tensor *x = call->in[0], *y = call->out[0], *given = hr_call_input(call, VALUE);
    const void *value = given && hr_shape_count(&given->shape) ? given->data : NULL;
    padding pad;
    HR_TRY(read_padding(call, &pad));
    hr_tensor kept = hr_tensor_borrow(x), written = hr_tensor_borrow(y);
    for (int i = 0; i < x->shape.rank; i++) {
        int64_t size = kept_size(&pad, &x->shape, i);
        if (size <= 0) {
            hr_tensor_fill(y, value);
            return HR_OK;
        }
        kept = hr_tensor_band(&kept, i, hr_max(-pad.before[i], 0), size);
        written = hr_tensor_band(&written, i, hr_max(pad.before[i], 0), size);
    }
    hr_tensor_copy(&written, &kept);
    for (int i = x->shape.rank - 1; i >= 0; i--) {
        border b = {&written, i, pad.mode, hr_max(pad.before[i], 0), kept.shape.dims[i], value};
        written = hr_tensor_band(&written, i, -b.first, y->shape.dims[i]);
        write_border(&b, pad.before[i], -1);
        write_border(&b, pad.after[i], 1);
    }
    return HR_OK;
}

static void pad_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    hr_value *grad = b->out_grads[0], *pads = b->node->inputs[PADS];
    hr_value *value = hr_node_input(b->node, VALUE), *axes = hr_node_input(b->node, AXES);
    if (strcmp(hr_attr_text(b->node, "mode", modes[CONSTANT]), modes[CONSTANT]) != 0) {
        hr_value *sources = hr_emit_positions(e, b->node->inputs[0]);
        sources = hr_emit(e, "Pad", HR_IN(sources, pads, NULL, axes), b->node->attrs);
        b->in_grads[0] = hr_emit_sum_at_positions(e, grad, sources, b->node->inputs[0]);
        return;
    }
    hr_value *crops = hr_emit_unary(e, "Neg", pads);
    b->in_grads[0] = hr_emit(e, "Pad", HR_IN(grad, crops, NULL, axes), HR_NO_ATTRS);
    if (!value || !b->is_wanted[VALUE]) return;
    hr_value *inside = hr_emit(e, "Pad", HR_IN(b->in_grads[0], pads, NULL, axes), HR_NO_ATTRS);
    hr_value *outside = hr_emit_binary(e, "Sub", grad, inside);
    hr_value *total = hr_emit_unary(e, "ReduceSum", outside);
    b->in_grads[VALUE] = hr_emit_reshape_as(e, total, value);
}

const hr_op hr_pad_ops[] = {
    {"Pad", "mode:s", 2, 4, .flags = HR_OP_MOVES_DATA | HR_OP_KEEPS_RANK | HR_OP_KEEPS_LAYOUT,
     .shape_operands = 1 << PADS | 1 << AXES, .infer = infer_pad, .run = run_pad,
     .gradient = pad_gradient},
    {0},
};
