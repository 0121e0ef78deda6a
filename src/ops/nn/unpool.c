/* MaxUnpool, over any number of spatial dimensions. The indices are offsets in the output. */
#include <inttypes.h>

#include "ops/nn/window.h"
#include "ops/rules.h"

static hr_status imply_shape(const hr_node *node, hr_shape *shape) {
    int rank = shape->rank - 2;
    int64_t kernel[HR_MAX_RANK] = {0}, strides[HR_MAX_RANK], pads[2 * HR_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) kernel[i] = strides[i] = 1;
    HR_TRY(hr_window_setting(node, "kernel_shape", rank, 1, kernel));
    HR_TRY(hr_window_setting(node, "strides", rank, 1, strides));
    HR_TRY(hr_window_setting(node, "pads", 2 * rank, 0, pads));
    for (int i = 0; i < rank; i++) {
        int64_t in = shape->dims[2 + i],
                out = (in - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i];
        if (in >= 0 && out < 0)
            return hr_fail(HR_INVALID,
                           "the pads leave axis %d with size %" PRId64 "; expected at least 0",
                           2 + i, out);
        shape->dims[2 + i] = in < 0 ? HR_UNKNOWN : out;
    }
    return HR_OK;
}

static hr_status infer(hr_call *call) {
    const hr_tensor *sizes = hr_call_input(call, 2);
    hr_shape shape = call->in[0]->shape;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_rank(call, 0, 2, HR_MAX_RANK));
    for (int i = 1; i <= 2; i++) HR_TRY(hr_expect_type(call, i, HR_TYPE(HR_I64)));
    HR_TRY(hr_expect_shape(call, 1, &shape));
    HR_TRY(hr_expect_count(call, 2, shape.rank));
    if (!sizes) HR_TRY(imply_shape(call->node, &shape));
    for (int axis = 0; sizes && axis < shape.rank; axis++)
        if (hr_operand_size(sizes, axis, &shape.dims[axis]) && shape.dims[axis] < 0)
            return hr_fail(HR_INVALID,
                           "output_shape has %" PRId64 " on axis %d; expected at least 0",
                           shape.dims[axis], axis);
    hr_set_output(call, 0, call->in[0]->dtype, &shape);
    return HR_OK;
}

static hr_status run(const hr_call *call) {
    const hr_tensor *x = call->in[0], *y = call->out[0];
    const int64_t *indices = call->in[1]->data;
    int64_t count = hr_shape_count(&x->shape), limit = hr_shape_count(&y->shape),
            size = (int64_t)hr_dtype_size(x->dtype);
    for (int64_t i = 0; i < count; i++)
        if (indices[i] < 0 || indices[i] >= limit)
            return hr_fail(HR_INVALID, "index %" PRId64 " is %" PRId64 "; expected 0 to %" PRId64,
                           i, indices[i], limit - 1);
    memset(y->data, 0, hr_tensor_bytes(y));
    for (int64_t i = 0; x->dtype == HR_F32 && i < count; i++)
        ((float *)y->data)[indices[i]] = ((const float *)x->data)[i];
    for (int64_t i = 0; x->dtype != HR_F32 && i < count; i++)
        memcpy((char *)y->data + indices[i] * size, (const char *)x->data + i * size, (size_t)size);
    return HR_OK;
}

const hr_op hr_unpool_ops[] = {
    {"MaxUnpool", "kernel_shape:I! pads:I strides:I", 2, 3, 1, HR_OP_TAKES_HALF, 1 << 2,
     .infer = infer, .run = run},
    {0},
};
