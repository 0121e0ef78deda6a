/* MaxUnpool. The indices refer to the shape that the window implies. A larger output_shape adds
 * zeros at the end of each axis. */
#include <inttypes.h>

#include "ops/nn/window.h"
#include "ops/rules.h"

static hr_status implied_shape(const hr_call *call, hr_shape *out_shape) {
    const hr_shape *x = &call->in[0]->shape;
    hr_window window;
    HR_TRY(hr_window_of_transposed(call->node, x, NULL, &window));
    *out_shape = hr_window_output(&window, x->dims[0], x->dims[1]);
    return HR_OK;
}

static hr_status infer(hr_call *call) {
    const hr_tensor *sizes = hr_call_input(call, 2);
    hr_shape shape;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    for (int i = 1; i <= 2; i++) HR_TRY(hr_expect_type(call, i, HR_TYPE(HR_I64)));
    HR_TRY(hr_expect_shape(call, 1, &call->in[0]->shape));
    HR_TRY(implied_shape(call, &shape));
    HR_TRY(hr_expect_count(call, 2, shape.rank));
    for (int axis = 0; sizes && axis < shape.rank; axis++) {
        int64_t least = shape.dims[axis] < 0 ? 0 : shape.dims[axis];
        if (hr_operand_size(sizes, axis, &shape.dims[axis]) && shape.dims[axis] < least)
            return hr_fail(HR_INVALID,
                           "output_shape has %" PRId64 " on axis %d; expected at least %" PRId64,
                           shape.dims[axis], axis, least);
    }
    hr_set_output(call, 0, call->in[0]->dtype, &shape);
    return HR_OK;
}

static hr_status run(const hr_call *call) {
    const hr_tensor *x = call->in[0], *y = call->out[0];
    const int64_t *indices = call->in[1]->data;
    hr_shape implied;
    HR_TRY(implied_shape(call, &implied));
    int64_t count = hr_shape_count(&x->shape), limit = hr_shape_count(&implied),
            size = (int64_t)hr_dtype_size(x->dtype);
    for (int64_t i = 0; i < count; i++)
        if (indices[i] < 0 || indices[i] >= limit)
            return hr_fail(HR_INVALID, "index %" PRId64 " is %" PRId64 "; expected 0 to %" PRId64,
                           i, indices[i], limit - 1);
    memset(y->data, 0, hr_tensor_bytes(y));
    bool is_enlarged = limit != hr_shape_count(&y->shape);
    for (int64_t i = 0; i < count; i++) {
        int64_t rest = indices[i], offset = is_enlarged ? 0 : rest;
        for (int axis = implied.rank - 1; is_enlarged && axis >= 0; axis--) {
            offset += rest % implied.dims[axis] * y->strides[axis];
            rest /= implied.dims[axis];
        }
        memcpy((char *)y->data + offset * size, (const char *)x->data + i * size, (size_t)size);
    }
    return HR_OK;
}

const hr_op hr_unpool_ops[] = {{"MaxUnpool", "kernel_shape:I! pads:I strides:I", 2, 3, 1,
                                HR_OP_TAKES_HALF, 1 << 2, .infer = infer, .run = run},
                               {0}};
