#include "tensor/tensor.h"

#include <string.h>

#include "base/integer.h"
#include "base/memory.h"
#include "tensor/copy.h"
#include "tensor/layout.h"

hr_tensor hr_tensor_describe(hr_dtype dtype, const hr_shape *shape, void *data) {
    hr_tensor tensor = {.data = data, .dtype = dtype, .shape = *shape};
    hr_tensor_make_row_major(&tensor);
    return tensor;
}

hr_tensor hr_tensor_borrow(const hr_tensor *tensor) {
    hr_tensor borrowed = {.data = tensor->data,
                          .dtype = tensor->dtype,
                          .shape = tensor->shape,
                          .block = tensor->block};
    memcpy(borrowed.strides, tensor->strides, sizeof borrowed.strides);
    return borrowed;
}

hr_status hr_tensor_new(hr_tensor **out_tensor) {
    hr_tensor *tensor = hr_alloc(1, sizeof *tensor);
    if (!tensor) return HR_NO_MEMORY;
    atomic_init(&tensor->references, 1);
    *out_tensor = tensor;
    return HR_OK;
}

hr_tensor *hr_tensor_retain(hr_tensor *tensor) {
    if (tensor) atomic_fetch_add(&tensor->references, 1);
    return tensor;
}

void hr_tensor_release(hr_tensor *tensor) {
    if (!tensor || atomic_fetch_sub(&tensor->references, 1) != 1) return;
    hr_tensor_clear(tensor);
    hr_free(tensor);
}

void hr_tensor_clear(hr_tensor *tensor) {
    for (size_t i = 0; i < tensor->item_capacity; i++) hr_tensor_release(tensor->items[i]);
    hr_free(tensor->items);
    hr_tensor_release(tensor->lod);
    hr_buffer_release(tensor->buffer);
    tensor->data = NULL;
    tensor->buffer = NULL;
    tensor->lod = NULL;
    tensor->items = NULL;
    tensor->item_count = tensor->item_capacity = 0;
}

void hr_tensor_share_lod(hr_tensor *tensor, hr_tensor *lod) {
    if (tensor->lod == lod) return;
    hr_tensor_release(tensor->lod);
    tensor->lod = hr_tensor_retain(lod);
}

static hr_status make_room(hr_tensor *tensor, const hr_tensor *model) {
    size_t bytes = hr_tensor_bytes(model);
    hr_buffer *buffer = tensor->buffer;
    if (hr_tensor_is_callers(tensor)) {
        if (tensor->dtype == model->dtype && bytes <= buffer->size) return HR_OK;
        return hr_fail(HR_INVALID, "the result is %s%s, which does not fit the %s%s given for it",
                       hr_dtype_name(model->dtype), hr_shape_show(&model->shape).text,
                       hr_dtype_name(tensor->dtype), hr_shape_show(&tensor->shape).text);
    }
    bool is_ours = buffer && buffer->origin == HR_BUFFER_OWNED && buffer->references == 1;
    if (is_ours && bytes <= buffer->size) return HR_OK;
    /* What has grown once tends to grow again: past keys, or a list of detections. */
    HR_TRY(hr_buffer_create(is_ours ? bytes + bytes / 4 : bytes, &tensor->buffer));
    hr_buffer_release(buffer);
    return HR_OK;
}

hr_status hr_tensor_resize_like(hr_tensor *tensor, const hr_tensor *model) {
    HR_TRY(make_room(tensor, model));
    tensor->data = tensor->buffer->data;
    tensor->dtype = model->dtype;
    tensor->kind = HR_DENSE;
    tensor->shape = model->shape;
    tensor->block = model->block;
    memmove(tensor->strides, model->strides, sizeof tensor->strides);
    tensor->item_count = 0;
    tensor->constant_id = 0;
    hr_tensor_share_lod(tensor, NULL);
    return HR_OK;
}

hr_status hr_tensor_resize(hr_tensor *tensor, hr_dtype dtype, const hr_shape *shape) {
    hr_shape checked;
    HR_TRY(hr_shape_init(&checked, shape->rank, shape->dims));
    hr_tensor model = hr_tensor_describe(dtype, &checked, NULL);
    return hr_tensor_resize_like(tensor, &model);
}

hr_status hr_tensor_resize_items(hr_tensor *tensor, hr_kind kind, hr_dtype dtype, size_t count) {
    if (hr_tensor_is_callers(tensor))
        return hr_fail(HR_INVALID, "the result is %s, which cannot go into the memory given for it",
                       hr_kind_name(kind));
    HR_TRY(hr_reserve(&tensor->items, &tensor->item_capacity, count, sizeof(hr_tensor *)));
    for (size_t i = 0; i < count; i++) {
        hr_tensor *item = tensor->items[i];
        if (item && item->references == 1 && !hr_tensor_is_callers(item)) continue;
        HR_TRY(hr_tensor_new(&tensor->items[i]));
        hr_tensor_release(item);
    }
    tensor->data = NULL;
    tensor->kind = kind;
    tensor->dtype = dtype;
    tensor->shape = (hr_shape){0};
    tensor->item_count = count;
    tensor->constant_id = 0;
    hr_tensor_share_lod(tensor, NULL);
    return HR_OK;
}

hr_status hr_tensor_assign(hr_tensor *to, const hr_tensor *from) {
    if (to == from) return HR_OK;
    if (from->kind == HR_DENSE) {
        HR_TRY(hr_tensor_resize(to, from->dtype, &from->shape));
        hr_tensor_copy(to, from);
    } else {
        HR_TRY(hr_tensor_resize_items(to, from->kind, from->dtype, from->item_count));
        to->shape = from->shape;
        for (size_t i = 0; i < from->item_count; i++)
            HR_TRY(hr_tensor_assign(to->items[i], from->items[i]));
    }
    hr_tensor_share_lod(to, from->lod);
    return HR_OK;
}

size_t hr_tensor_bytes(const hr_tensor *tensor) {
    int64_t elements = tensor->block ? tensor->block : 1;
    for (int i = 0; i < tensor->shape.rank; i++) {
        int64_t size = tensor->shape.dims[i];
        if (size == 0) return 0;
        if (i == 1 && tensor->block) size = hr_ceil_div(size, tensor->block);
        elements += (size - 1) * tensor->strides[i];
    }
    return (size_t)elements * hr_dtype_size(tensor->dtype);
}

bool hr_tensor_is_aligned(const hr_tensor *tensor) {
    return ((uintptr_t)tensor->data & (hr_dtype_size(tensor->dtype) - 1)) == 0;
}

static char *element(const hr_tensor *tensor, int64_t index) {
    return (char *)tensor->data + index * (int64_t)hr_dtype_size(tensor->dtype);
}

int64_t hr_tensor_int(const hr_tensor *tensor, int64_t index) {
    int64_t value;
    hr_convert(&value, HR_I64, element(tensor, index), tensor->dtype, 1);
    return value;
}

double hr_tensor_float(const hr_tensor *tensor, int64_t index) {
    double value;
    hr_convert(&value, HR_F64, element(tensor, index), tensor->dtype, 1);
    return value;
}

void hr_tensor_set_float(hr_tensor *tensor, int64_t index, double value) {
    hr_convert(element(tensor, index), tensor->dtype, &value, HR_F64, 1);
}

const char *hr_kind_name(hr_kind kind) {
    static const char *const names[] = {"a dense tensor", "sparse rows", "a tensor array",
                                        "an absent value"};
    return names[kind];
}
