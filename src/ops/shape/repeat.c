/* Operators that repeat their input: Expand and Tile. */
#include "ops/shape/common.h"
#include "tensor/copy.h"

static hr_status infer_expand(hr_call *call) {
    hr_shape wanted;
    HR_TRY(hr_shape_of_operand(call, 1, &wanted));
    hr_set_output(call, 0, call->in[0]->dtype, &wanted);
    if (wanted.rank < 0) return HR_OK;
    return hr_shape_broadcast(&call->in[0]->shape, &wanted, &call->out[0]->shape);
}

static int64_t view_expand(const hr_call *call, int index, hr_tensor *view) {
    const hr_tensor *x = call->in[0];
    for (int i = 0; i < view->shape.rank; i++) {
        int own = i - (view->shape.rank - x->shape.rank);
        if (view->shape.dims[i] != 1)
            view->strides[i] = own < 0 || x->shape.dims[own] == 1 ? 0 : x->strides[own];
    }
    return 0;
}

static hr_status infer_tile(hr_call *call) {
    const hr_shape *from = &call->in[0]->shape;
    hr_shape repeats, to;
    HR_TRY(hr_expect_count(call, 1, from->rank));
    HR_TRY(hr_shape_of_operand(call, 1, &repeats));
    HR_TRY(hr_shape_unknown(from->rank, &to));
    for (int i = 0; i < repeats.rank; i++) {
        hr_shape factors = {2, {from->dims[i], repeats.dims[i]}};
        if (from->dims[i] == 1)
            to.dims[i] = repeats.dims[i];
        else
            to.dims[i] = repeats.dims[i] == 1 ? from->dims[i] : hr_shape_count(&factors);
    }
    hr_set_output(call, 0, call->in[0]->dtype, &to);
    return HR_OK;
}

/* Adds an innermost axis to both sides of a copy; false where there is no room for it. */
static bool add_axis(hr_tensor *to, hr_tensor *from, int64_t size, int64_t to_stride,
                     int64_t from_stride) {
    if (size == 1) return true;
    if (to->shape.rank == HR_MAX_RANK) return false;
    int axis = to->shape.rank++;
    to->shape.dims[axis] = size;
    to->strides[axis] = to_stride;
    from->strides[axis] = from_stride;
    from->shape = to->shape;
    return true;
}

/* Axis i becomes two: half axis 2i counts the repeats, and does not move in `x`, and 2i + 1 is the
 * axis of `x`. Those that do not fit into the highest rank are visited a position at a time. */
static void tile_axes(const hr_tensor *y, const hr_tensor *x, int half_axis, hr_tensor to,
                      hr_tensor from) {
    if (half_axis == 2 * x->shape.rank) {
        hr_tensor_copy(&to, &from);
        return;
    }
    int axis = half_axis / 2;
    bool is_repeat = half_axis % 2 == 0;
    int64_t own = x->shape.dims[axis], size = is_repeat ? y->shape.dims[axis] / own : own;
    int64_t to_stride = y->strides[axis] * (is_repeat ? own : 1);
    int64_t from_stride = is_repeat ? 0 : x->strides[axis];
    int64_t turns = add_axis(&to, &from, size, to_stride, from_stride) ? 1 : size;
    for (int64_t i = 0; i < turns; i++) {
        hr_tensor to_part = hr_tensor_borrow(&to), from_part = hr_tensor_borrow(&from);
        to_part.data = hr_element_at(&to, i * to_stride);
        from_part.data = hr_element_at(&from, i * from_stride);
        tile_axes(y, x, half_axis + 1, to_part, from_part);
    }
}

static hr_status run_tile(const hr_call *call) {
    const hr_tensor *x = call->in[0], *y = call->out[0];
    tile_axes(y, x, 0, (hr_tensor){.data = y->data, .dtype = y->dtype},
              (hr_tensor){.data = x->data, .dtype = x->dtype});
    return HR_OK;
}

static void expand_gradient(hr_backward *b) {
    b->in_grads[0] = hr_emit_unbroadcast(b->emitter, b->out_grads[0], b->node->inputs[0]);
}

static void tile_gradient(hr_backward *b) {
    hr_emitter *e = b->emitter;
    hr_value *x = b->node->inputs[0];
    hr_value *sources = hr_emit_binary(e, "Tile", hr_emit_positions(e, x), b->node->inputs[1]);
    b->in_grads[0] = hr_emit_sum_at_positions(e, b->out_grads[0], sources, x);
}

const hr_op hr_repeat_ops[] = {
    {"Expand", "", 2, 2, .flags = HR_OP_MOVES_DATA, .shape_operands = 1 << 1, .infer = infer_expand,
     .view = view_expand, .view_order = hr_plain_order, .gradient = expand_gradient, .roles = "+-"},
    {"Tile", "", 2, 2, .flags = HR_OP_MOVES_DATA, .shape_operands = 1 << 1, .infer = infer_tile,
     .run = run_tile, .gradient = tile_gradient, .roles = "+-"},
    {0},
};
