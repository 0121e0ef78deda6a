/* Operands that are stretched to a result, and never the other way. */
#ifndef HR_OPS_NN_BROADCAST_H
#define HR_OPS_NN_BROADCAST_H

#include "graph/op.h"

/* For shape rules. Passes where the input is left out. */
static inline hr_status hr_expect_broadcast(const hr_call *call, int index, const hr_shape *shape) {
    const hr_tensor *operand = hr_call_input(call, index);
    hr_shape both;
    if (!operand || (hr_shape_broadcast(shape, &operand->shape, &both) == HR_OK &&
                     hr_shape_may_equal(&both, shape)))
        return HR_OK;
    return hr_fail(HR_INVALID, "input %d is %s; expected a shape that broadcasts to %s", index,
                   hr_shape_show(&operand->shape).text, hr_shape_show(shape).text);
}

#endif
