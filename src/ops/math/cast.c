/* Changes of type. "saturate" and "round_mode" concern only 8-bit floats, which we lack. */

#include "ops/emit.h"
#include "ops/math/elementwise.h"
#include "tensor/layout.h"

static hr_status infer_cast(hr_call *call) {
    hr_dtype to;
    HR_TRY(hr_attr_dtype(call->node, "to", HR_NO_DTYPE, HR_ANY_TYPE, &to));
    return hr_infer_broadcast(call, to);
}

static hr_status infer_cast_like(hr_call *call) {
    hr_set_output(call, 0, call->in[1]->dtype, &call->in[0]->shape);
    return HR_OK;
}

static hr_status copy_into_output(const hr_call *call, const hr_tensor *from) {
    hr_elementwise_run(&(hr_elementwise){HR_FN_COPY, call->out[0]->dtype, call->out[0], 1, {from}});
    return HR_OK;
}

static hr_status run_cast(const hr_call *call) {
    const hr_tensor *x = call->in[0], *y = call->out[0];
    hr_format format;
    if (x->dtype == y->dtype || !hr_tensor_find_format(y, &format) ||
        !hr_tensor_has_format(x, format))
        return copy_into_output(call, x);
    hr_convert_parallel(y->data, y->dtype, x->data, x->dtype, hr_shape_count(&y->shape));
    return HR_OK;
}

static void cast_gradient(hr_backward *backward) {
    hr_dtype from = backward->node->inputs[0]->tensor.dtype;
    hr_value *dy = backward->out_grads[0];
    if (backward->is_wanted[0] && hr_dtype_is_float(from) && hr_dtype_is_float(dy->tensor.dtype))
        backward->in_grads[0] = hr_emit_cast(backward->emitter, dy, from);
}

static hr_status infer_bit_cast(hr_call *call) {
    HR_TRY(infer_cast(call));
    hr_dtype from = call->in[0]->dtype, to = call->out[0]->dtype;
    if (hr_dtype_size(from) == hr_dtype_size(to)) return HR_OK;
    return hr_fail(HR_INVALID, "cannot read %s as %s; expected types of one size",
                   hr_dtype_name(from), hr_dtype_name(to));
}

static hr_status run_bit_cast(const hr_call *call) {
    hr_tensor bits = hr_tensor_borrow(call->in[0]);
    /* A byte is converted to bool, which holds only 0 or 1. */
    if (call->out[0]->dtype != HR_BOOL) bits.dtype = call->out[0]->dtype;
    return copy_into_output(call, &bits);
}

static bool makes_integers(const hr_node *node, int input) {
    return input == 0 && !hr_dtype_is_float(node->outputs[0]->tensor.dtype);
}

#define CAST(more)                                                                                 \
    .flags = HR_OP_KEEPS_COUNTS | HR_OP_DISCONTINUOUS | (more), .run = run_cast,                   \
    .gradient = cast_gradient, .is_sensitive_to = makes_integers

const hr_op hr_cast_ops[] = {
    {"Cast", "to:i! saturate:i round_mode:s", 1, 1, CAST(HR_PER_ELEMENT), .infer = infer_cast},
    /* Not elementwise: the second input gives only a type, and does not broadcast. */
    {"CastLike", "saturate:i round_mode:s", 2, 2,
     CAST(HR_OP_TAKES_HALF | HR_OP_KEEPS_RANK | HR_OP_READS_TYPE | HR_OP_KEEPS_ROWS),
     .infer = infer_cast_like},
    {"BitCast", "to:i!", 1, 1, .flags = HR_PER_ELEMENT | HR_OP_READS_TYPE | HR_OP_DISCONTINUOUS,
     .infer = infer_bit_cast, .run = run_bit_cast},
    {0},
};
