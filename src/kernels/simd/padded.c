#include "kernels/simd/padded.h"
#include "tensor/copy.h"
#include "tensor/layout.h"

hr_status hr_padded_plan(const hr_tensor *x, const int64_t *before, const int64_t *after,
                         hr_padded *out_padded) {
    int rank = x->shape.rank;
    hr_padded p = {.is_copy =
                       !hr_tensor_has_format(x, hr_format_of_layout(HR_CHANNELS_LAST, rank))};
    hr_shape whole = {2 + HR_MAX_SPATIAL, {x->shape.dims[0], x->shape.dims[1]}};
    for (int i = 0; i < HR_MAX_SPATIAL; i++) {
        int axis = rank - HR_MAX_SPATIAL + i;
        p.before[i] = before[i];
        whole.dims[2 + i] = p.dims[i] =
            before[i] + (axis >= 2 ? x->shape.dims[axis] : 1) + after[i];
        p.is_copy |= before[i] || after[i];
    }
    if (!hr_shape_fits(&whole)) return hr_fail(HR_UNSUPPORTED, "the padding is too large");
    p.batch_step = x->shape.dims[1];
    for (int i = HR_MAX_SPATIAL - 1; i >= 0; i--) {
        p.steps[i] = p.batch_step;
        p.batch_step *= p.dims[i];
    }
    p.bytes = p.is_copy ? hr_align((size_t)(p.batch_step * x->shape.dims[0]) * sizeof(float)) : 0;
    *out_padded = p;
    return HR_OK;
}

/* Zeroes all that lies between one line of the input and the next. */
static void zero_borders(const hr_padded *p, const int64_t *sizes, int64_t batch, float *copy) {
    int64_t done = 0;
    for (int64_t line = 0; line < batch * sizes[0] * sizes[1]; line++) {
        int64_t plane = line / sizes[1];
        int64_t start = plane / sizes[0] * p->batch_step +
                        (plane % sizes[0] + p->before[0]) * p->steps[0] +
                        (line % sizes[1] + p->before[1]) * p->steps[1] + p->before[2] * p->steps[2];
        memset(copy + done, 0, (size_t)(start - done) * sizeof(float));
        done = start + sizes[2] * p->steps[2];
    }
    memset(copy + done, 0, (size_t)(batch * p->batch_step - done) * sizeof(float));
}

const float *hr_padded_fill(const hr_padded *padded, const hr_tensor *x, void *scratch) {
    if (!padded->is_copy) return x->data;
    hr_tensor inside = {
        .data = scratch, .dtype = HR_F32, .shape = x->shape, .strides = {padded->batch_step, 1}};
    int64_t sizes[HR_MAX_SPATIAL];
    for (int i = 0; i < HR_MAX_SPATIAL; i++) {
        int axis = x->shape.rank - HR_MAX_SPATIAL + i;
        sizes[i] = axis >= 2 ? x->shape.dims[axis] : 1;
        if (axis >= 2) inside.strides[axis] = padded->steps[i];
        inside.data = (float *)inside.data + padded->before[i] * padded->steps[i];
    }
    zero_borders(padded, sizes, x->shape.dims[0], scratch);
    hr_tensor_copy(&inside, x);
    return scratch;
}
