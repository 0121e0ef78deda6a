#include "ops/common/gradient.h"

void hr_zero_gradient(hr_backward *backward) {
    backward->in_grads[0] = NULL;
}

hr_value *hr_emit_unbroadcast(hr_emitter *e, hr_value *grad, hr_value *like) {
    if (hr_shape_equal(&grad->tensor.shape, &like->tensor.shape)) return grad;
    return hr_emit_binary(e, "Unbroadcast", grad, hr_emit_unary(e, "Shape", like));
}

hr_value *hr_emit_zeros_shaped(hr_emitter *e, hr_value *type_of, hr_value *shape_of) {
    hr_value *zero = hr_emit_scalar_like(e, type_of, 0);
    return hr_emit_binary(e, "Expand", zero, hr_emit_unary(e, "Shape", shape_of));
}

hr_value *hr_emit_reshape_as(hr_emitter *e, hr_value *x, hr_value *shape_of) {
    return hr_emit(e, "Reshape", HR_IN(x, hr_emit_unary(e, "Shape", shape_of)),
                   HR_ATTRS(hr_int("allowzero", 1)));
}

hr_value *hr_emit_positions(hr_emitter *e, hr_value *x) {
    hr_value *count = hr_emit_unary(e, "Size", x);
    hr_value *zero = hr_emit_int(e, 0), *one = hr_emit_int(e, 1);
    return hr_emit_reshape_as(e, hr_emit(e, "Range", HR_IN(zero, count, one), HR_NO_ATTRS), x);
}

hr_value *hr_emit_sum_at_positions(hr_emitter *e, hr_value *grad, hr_value *positions,
                                   hr_value *x) {
    hr_value *count = hr_emit_unary(e, "Size", x);
    hr_value *flat = hr_emit_binary(e, "Unsqueeze", count, HR_INTS(e, 0));
    hr_value *sums = hr_emit(e, "GatherGrad", HR_IN(grad, positions, flat), HR_NO_ATTRS);
    return hr_emit_reshape_as(e, sums, x);
}
