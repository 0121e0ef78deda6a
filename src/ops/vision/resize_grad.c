/* ResizeGrad(dy, and the inputs of Resize) spreads each output's gradient over its taps, one axis
 * at a time. It reads only the shape of x. */
#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/carve.h"
#include "ops/rules.h"
#include "ops/vision/resize.h"

/* [planes, out, inner] to [planes, in, inner]. */
typedef struct pass {
    const hr_resize_axis *along;
    int64_t inner;
    int32_t *indices;
    double *weights;
    const void *from;
    void *to;
} pass;

#define TEMPLATE "ops/vision/resize_grad.inc"
#include "ops/common/each_float.inc"

static hr_status read_resize(const hr_call *call, hr_resize *out_resize) {
    return hr_resize_of(&(hr_call){call->node, call->in + 1, .in_count = call->in_count - 1},
                        out_resize);
}

static size_t carve(const hr_call *call, const hr_resize *resize, pass *p, void *buffers[2]) {
    hr_carver carver = {call->scratch};
    hr_shape shape = call->in[0]->shape;
    int64_t entries = 0, largest = 0;
    for (int i = 0; i < resize->rank; i++) {
        const hr_resize_axis *along = &resize->axes[i];
        if (along->is_identity) continue;
        entries = hr_max(entries, along->out * along->taps);
        shape.dims[i] = along->in;
        largest = hr_max(largest, hr_shape_count(&shape));
    }
    p->indices = hr_carve(&carver, entries, 1, sizeof(int32_t));
    p->weights = hr_carve(&carver, entries, 1, sizeof(double));
    for (int i = 0; i < 2; i++)
        buffers[i] = hr_carve(&carver, largest, 1,
                              call->in[0]->dtype == HR_F64 ? sizeof(double) : sizeof(float));
    return carver.used;
}

static hr_status infer(hr_call *call) {
    hr_resize resize;
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(read_resize(call, &resize));
    hr_shape resized = {resize.rank};
    for (int i = 0; i < resize.rank; i++) resized.dims[i] = resize.axes[i].out;
    HR_TRY(hr_expect_shape(call, 0, &resized));
    hr_set_output(call, 0, call->in[0]->dtype, &call->in[1]->shape);
    void *buffers[2];
    if (hr_shape_count(&resized) > 0 && hr_shape_count(&call->in[1]->shape) > 0 &&
        hr_shape_is_known(&call->in[0]->shape))
        call->scratch_bytes = carve(call, &resize, &(pass){0}, buffers);
    return HR_OK;
}

static void fill_table(const hr_resize *resize, int axis, const pass *p) {
    bool interpolates = resize->mode != HR_RESIZE_NEAREST;
    hr_resize_table(resize, axis, p->indices, HR_F64, interpolates ? p->weights : NULL);
    for (int64_t tap = 0; tap < p->along->out * p->along->taps; tap++) {
        if (!interpolates) p->weights[tap] = 1;
        if (resize->crops && hr_resize_is_outside(resize, axis, tap / p->along->taps))
            p->weights[tap] = 0;
    }
}

static hr_status run(const hr_call *call) {
    const hr_tensor *dy = call->in[0], *dx = call->out[0];
    if (hr_shape_count(&dy->shape) == 0) {
        memset(dx->data, 0, hr_tensor_bytes(dx));
        return HR_OK;
    }
    hr_resize resize;
    HR_TRY(read_resize(call, &resize));
    pass p = {.from = dy->data};
    void *buffers[2];
    carve(call, &resize, &p, buffers);
    for (int axis = 0, count = 0; axis < resize.rank; axis++) {
        p.along = &resize.axes[axis];
        if (p.along->is_identity) continue;
        p.inner = hr_shape_product(&dy->shape, axis + 1, resize.rank);
        p.to = buffers[count++ % 2];
        fill_table(&resize, axis, &p);
        hr_parallel_for(hr_shape_product(&dx->shape, 0, axis), p.along->out * p.inner,
                        FOR_FLOAT(dy->dtype, spread_planes), &p);
        p.from = p.to;
    }
    memcpy(dx->data, p.from, hr_tensor_bytes(dx));
    return HR_OK;
}

const hr_op hr_resize_grad_ops[] = {
    {"ResizeGrad", HR_RESIZE_ATTRIBUTES, 2, 5, .flags = HR_OP_NOT_ONNX,
     .shape_operands = 1 << 2 | 1 << 3 | 1 << 4, .infer = infer, .run = run, .is_gradient = true},
    {0},
};
