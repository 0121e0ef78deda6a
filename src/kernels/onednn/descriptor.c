#include "kernels/onednn/descriptor.h"

#include <string.h>

#include "base/integer.h"

static dnnl_data_type_t type_of(hr_dtype dtype) {
    static const dnnl_data_type_t types[HR_BF16 + 1] = {[HR_F16] = dnnl_f16,
                                                        [HR_BF16] = dnnl_bf16,
                                                        [HR_U8] = dnnl_u8,
                                                        [HR_I8] = dnnl_s8,
                                                        [HR_I32] = dnnl_s32};
    return types[dtype] ? types[dtype] : dnnl_f32;
}

hr_dnnl_tensor hr_dnnl_tensor_of(hr_dtype dtype, const hr_shape *shape, hr_format format) {
    hr_tensor ours = {.shape = shape->rank ? *shape : (hr_shape){1, {1}}};
    hr_tensor_set_format(&ours, format);
    hr_dnnl_tensor tensor = {type_of(dtype), ours.shape.rank, ours.block};
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.dims[axis] = ours.shape.dims[axis];
        tensor.strides[axis] = ours.strides[axis];
    }
    return tensor;
}

hr_dnnl_tensor hr_dnnl_vector(hr_dtype dtype, int64_t length) {
    return (hr_dnnl_tensor){type_of(dtype), 1, .dims = {length}, .strides = {1}};
}

hr_dnnl_tensor hr_dnnl_flat(const hr_tensor *tensor) {
    return hr_dnnl_vector(tensor->dtype,
                          (int64_t)(hr_tensor_bytes(tensor) / hr_dtype_size(tensor->dtype)));
}

hr_dnnl_tensor hr_dnnl_relaid(const hr_dnnl_tensor *tensor, hr_layout layout) {
    hr_shape shape = {tensor->rank};
    memcpy(shape.dims, tensor->dims, sizeof shape.dims);
    hr_dnnl_tensor relaid =
        hr_dnnl_tensor_of(HR_F32, &shape, hr_format_of_layout(layout, shape.rank));
    relaid.type = tensor->type;
    return relaid;
}

void hr_dnnl_raise_rank(hr_dnnl_tensor *tensor, int rank) {
    int added = rank - tensor->rank;
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->dims[axis];
    for (int axis = rank - 1; added > 0 && axis >= 0; axis--) {
        tensor->dims[axis] = axis < added ? 1 : tensor->dims[axis - added];
        tensor->strides[axis] = axis < added ? count : tensor->strides[axis - added];
    }
    tensor->rank = (int)hr_max(rank, tensor->rank);
}

void hr_dnnl_swap_axes(hr_dnnl_tensor *tensor, int a, int b) {
    hr_dnnl_tensor before = *tensor;
    tensor->dims[a] = before.dims[b];
    tensor->dims[b] = before.dims[a];
    tensor->strides[a] = before.strides[b];
    tensor->strides[b] = before.strides[a];
}

static dnnl_format_tag_t tag_of(const hr_dnnl_tensor *tensor) {
    static const dnnl_format_tag_t blocked[][2] = {
        {dnnl_nCw8c, dnnl_nCw16c}, {dnnl_nChw8c, dnnl_nChw16c}, {dnnl_nCdhw8c, dnnl_nCdhw16c}};
    if (tensor->is_any) return dnnl_format_tag_any;
    return tensor->rank >= 3 && tensor->rank <= 5 ? blocked[tensor->rank - 3][tensor->block == 16]
                                                  : dnnl_format_tag_undef;
}

hr_status hr_dnnl_describe(const hr_dnnl_tensor *tensor, dnnl_memory_desc_t *out_descriptor) {
    dnnl_status_t status =
        tensor->is_any || tensor->block
            ? hr_dnnl.memory_desc_create_with_tag(out_descriptor, tensor->rank, tensor->dims,
                                                  tensor->type, tag_of(tensor))
            : hr_dnnl.memory_desc_create_with_strides(out_descriptor, tensor->rank, tensor->dims,
                                                      tensor->type, tensor->strides);
    return hr_dnnl_check(status, "describe a tensor");
}

static hr_status query(const_dnnl_memory_desc_t descriptor, dnnl_query_t what, void *result) {
    return hr_dnnl_check(hr_dnnl.memory_desc_query(descriptor, what, result), "tell a layout");
}

static hr_status query_list(const_dnnl_memory_desc_t descriptor, dnnl_query_t what, int count,
                            dnnl_dims_t list) {
    const dnnl_dims_t *found;
    HR_TRY(query(descriptor, what, &found));
    memcpy(list, *found, (size_t)count * sizeof list[0]);
    return HR_OK;
}

hr_status hr_dnnl_fingerprint_of(const_dnnl_memory_desc_t descriptor,
                                 hr_dnnl_fingerprint *out_fingerprint) {
    dnnl_data_type_t type;
    int rank, block_count;
    HR_TRY(query(descriptor, dnnl_query_data_type, &type));
    HR_TRY(query(descriptor, dnnl_query_ndims_s32, &rank));
    HR_TRY(query(descriptor, dnnl_query_inner_nblks_s32, &block_count));
    *out_fingerprint = (hr_dnnl_fingerprint){type, rank, block_count,
                                             (int64_t)hr_dnnl.memory_desc_get_size(descriptor)};
    HR_TRY(query_list(descriptor, dnnl_query_dims, rank, out_fingerprint->dims));
    HR_TRY(query_list(descriptor, dnnl_query_padded_dims, rank, out_fingerprint->padded_dims));
    HR_TRY(query_list(descriptor, dnnl_query_strides, rank, out_fingerprint->strides));
    HR_TRY(
        query_list(descriptor, dnnl_query_inner_blks, block_count, out_fingerprint->block_sizes));
    return query_list(descriptor, dnnl_query_inner_idxs, block_count, out_fingerprint->block_axes);
}
