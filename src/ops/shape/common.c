#include "ops/shape/common.h"

#include "tensor/copy.h"

hr_status hr_expect_index_vector(const hr_call *call, int index) {
    HR_TRY(hr_expect_type(call, index, HR_INDICES));
    return hr_expect_rank(call, index, 0, 1);
}

static hr_status check_rank(int64_t rank) {
    if (rank <= HR_MAX_RANK) return HR_OK;
    return hr_fail(HR_UNSUPPORTED, "the result has rank %" PRId64 "; at most %d is supported", rank,
                   HR_MAX_RANK);
}

hr_status hr_shape_unknown(int64_t rank, hr_shape *out_shape) {
    HR_TRY(check_rank(rank));
    *out_shape = (hr_shape){.rank = rank < 0 ? HR_UNKNOWN : (int)rank};
    for (int i = 0; i < rank; i++) out_shape->dims[i] = HR_UNKNOWN;
    return HR_OK;
}

hr_status hr_shape_append(hr_shape *shape, const hr_shape *from, int begin, int end) {
    HR_TRY(check_rank(shape->rank + end - begin));
    for (int i = begin; i < end; i++) shape->dims[shape->rank++] = from->dims[i];
    return HR_OK;
}

hr_status hr_shape_insert(hr_shape *shape, int axis, int64_t size) {
    HR_TRY(check_rank(shape->rank + 1));
    for (int i = shape->rank++; i > axis; i--) shape->dims[i] = shape->dims[i - 1];
    shape->dims[axis] = size;
    return HR_OK;
}

void hr_shape_remove(hr_shape *shape, int axis) {
    shape->rank--;
    for (int i = axis; i < shape->rank; i++) shape->dims[i] = shape->dims[i + 1];
    shape->dims[shape->rank] = 0;
}

hr_status hr_shape_of_operand(const hr_call *call, int index, hr_shape *out_shape) {
    HR_TRY(hr_expect_index_vector(call, index));
    HR_TRY(hr_shape_unknown(hr_shape_count(&call->in[index]->shape), out_shape));
    for (int i = 0; i < out_shape->rank; i++)
        if (hr_operand_size(call->in[index], i, &out_shape->dims[i]) && out_shape->dims[i] < 0)
            return hr_fail(HR_INVALID, "element %d of input %d is %" PRId64 "; expected 0 or more",
                           i, index, out_shape->dims[i]);
    return HR_OK;
}

hr_tensor hr_tensor_band(const hr_tensor *tensor, int axis, int64_t first, int64_t size) {
    hr_tensor band = hr_tensor_borrow(tensor);
    band.shape.dims[axis] = size;
    if (hr_shape_count(&band.shape) > 0)
        band.data = hr_element_at(tensor, first * tensor->strides[axis]);
    return band;
}

hr_tensor hr_tensor_plane(const hr_tensor *tensor, int axis, int64_t index) {
    hr_tensor plane = hr_tensor_band(tensor, axis, index, 1);
    hr_shape_remove(&plane.shape, axis);
    for (int i = axis; i < plane.shape.rank; i++) plane.strides[i] = plane.strides[i + 1];
    return plane;
}

void hr_tensor_fill(const hr_tensor *tensor, const void *value) {
    static const int64_t zero = 0;
    hr_tensor scalar = {.data = (void *)(value ? value : &zero), .dtype = tensor->dtype};
    hr_tensor_copy(tensor, &scalar);
}

void hr_keep_order(const hr_node *node, const int *in_order, int *out_order) {
    for (int i = 0; i < node->inputs[0]->tensor.shape.rank; i++) out_order[i] = in_order[i];
}

void hr_plain_order(const hr_node *node, const int *in_order, int *out_order) {
    for (int i = 0; i < node->outputs[0]->tensor.shape.rank; i++) out_order[i] = i;
}
