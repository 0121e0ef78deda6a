#include "formats/onnx/tensor.h"

#include <string.h>

#include "base/integer.h"
#include "formats/limits.h"
#include "formats/onnx/external.h"
#include "formats/onnx/fields.h"

hr_status hr_onnx_dtype(int64_t data_type, hr_dtype *out_dtype) {
    static const char *const lacking[] = {[0] = "undefined",
                                          [8] = "string",
                                          [14] = "complex64",
                                          [15] = "complex128",
                                          [17] = "float8e4m3fn",
                                          "float8e4m3fnuz",
                                          "float8e5m2",
                                          "float8e5m2fnuz",
                                          "uint4",
                                          "int4",
                                          "float4e2m1",
                                          "float8e8m0",
                                          "uint2",
                                          "int2",
                                          "float6e2m3",
                                          "float6e3m2"};
    if (data_type < 0 || data_type >= HR_COUNT_OF(lacking))
        return hr_fail(HR_UNSUPPORTED, "element type %lld is not supported", (long long)data_type);
    if (lacking[data_type])
        return hr_fail(HR_UNSUPPORTED, "the element type %s is not supported", lacking[data_type]);
    *out_dtype = (hr_dtype)data_type;
    return HR_OK;
}

static hr_status read_shape(hr_bytes message, uint32_t field, hr_shape *out_shape) {
    int64_t dims[HR_MAX_RANK], rank = 0;
    hr_pb_list list = hr_pb_list_open(message, field, HR_PB_VARINT);
    for (uint64_t size; hr_pb_list_next(&list, &size); rank++)
        if (rank < HR_MAX_RANK) dims[rank] = (int64_t)size;
    HR_TRY(list.message.status);
    return hr_shape_init(out_shape, rank, dims);
}

static hr_pb_list typed_data(hr_bytes message, hr_dtype dtype) {
    if (dtype == HR_F32) return hr_pb_list_open(message, TENSOR_FLOATS, HR_PB_FIXED32);
    if (dtype == HR_F64) return hr_pb_list_open(message, TENSOR_DOUBLES, HR_PB_FIXED64);
    uint32_t field = dtype == HR_I64                      ? TENSOR_INT64S
                     : dtype == HR_U32 || dtype == HR_U64 ? TENSOR_UINT64S
                                                          : TENSOR_INT32S;
    return hr_pb_list_open(message, field, HR_PB_VARINT);
}

static hr_status wrong_size(const hr_tensor *tensor, const char *how) {
    return hr_fail(HR_BAD_FILE, "it holds too %s data for %s%s", how, hr_dtype_name(tensor->dtype),
                   hr_shape_show(&tensor->shape).text);
}

static hr_status decode_numbers(hr_pb_list list, hr_tensor *tensor) {
    size_t count = (size_t)hr_shape_count(&tensor->shape), size = hr_dtype_size(tensor->dtype),
           done = 0;
    if (count > list.message.rest.size) return wrong_size(tensor, "little");
    HR_TRY(hr_tensor_resize(tensor, tensor->dtype, &tensor->shape));
    for (uint64_t number; hr_pb_list_next(&list, &number); done++) {
        if (done == count) return wrong_size(tensor, "much");
        if (tensor->dtype == HR_BOOL) number = number != 0;
        memcpy((char *)tensor->data + done * size, &number, size);
    }
    HR_TRY(list.message.status);
    return done == count ? HR_OK : wrong_size(tensor, "little");
}

static hr_status share(hr_buffer *buffer, hr_bytes bytes, hr_tensor *tensor) {
    size_t size = hr_tensor_bytes(tensor);
    if (bytes.size != size) return wrong_size(tensor, bytes.size < size ? "little" : "much");
    if (tensor->dtype != HR_BOOL) {
        tensor->data = (void *)bytes.data;
        tensor->buffer = hr_buffer_retain(buffer);
        return HR_OK;
    }
    /* Kernels rely on a bool being 0 or 1. */
    HR_TRY(hr_tensor_resize(tensor, HR_BOOL, &tensor->shape));
    for (size_t i = 0; i < size; i++) ((uint8_t *)tensor->data)[i] = bytes.data[i] != 0;
    return HR_OK;
}

/* Floats in one packed run lie just as raw data does. */
static bool is_one_run(hr_pb_list list, hr_bytes *out_run) {
    if (list.wire == HR_PB_VARINT || !hr_pb_seek(&list.message, list.field)) return false;
    *out_run = list.message.payload;
    return list.message.wire == HR_PB_BYTES && !hr_pb_seek(&list.message, list.field);
}

enum { UINT4 = 21, INT4, UINT2 = 25, INT2 };

int64_t hr_onnx_packed_type(const hr_value *packed) {
    return (hr_attr_int(packed->producer, "bits", 0) == 4 ? UINT4 : UINT2) +
           (packed->tensor.dtype == HR_I8);
}

hr_status hr_onnx_read_tensor(hr_onnx_storage *storage, hr_bytes message, hr_tensor *out_tensor) {
    return hr_onnx_read_packed_tensor(storage, message, out_tensor, NULL);
}

hr_status hr_onnx_read_packed_tensor(hr_onnx_storage *storage, hr_bytes message,
                                     hr_tensor *out_tensor, onnx_packing *out_packing) {
    *out_tensor = (hr_tensor){0};
    int64_t data_type = 0;
    bool is_external = false;
    hr_bytes raw = {0};
    hr_pb fields = hr_pb_open(message);
    while (hr_pb_next(&fields)) {
        if (fields.field == TENSOR_DATA_TYPE) data_type = hr_pb_int(&fields);
        if (fields.field == TENSOR_RAW_DATA) raw = hr_pb_bytes(&fields);
        if (fields.field == TENSOR_IS_EXTERNAL) is_external = hr_pb_int(&fields);
        if (fields.field == TENSOR_SEGMENT)
            return hr_fail(HR_UNSUPPORTED, "tensors in segments are not supported");
    }
    HR_TRY(fields.status);
    hr_dtype dtype = HR_U8;
    hr_shape shape;
    const int bits = data_type == UINT4 || data_type == INT4   ? 4
                     : data_type == UINT2 || data_type == INT2 ? 2
                                                               : 0;
    if (!bits || !out_packing) HR_TRY(hr_onnx_dtype(data_type, &dtype));
    HR_TRY(read_shape(message, TENSOR_DIMS, &shape));
    if (bits && out_packing) {
        *out_packing = (onnx_packing){bits, data_type == INT4 || data_type == INT2, shape};
        shape = (hr_shape){1, {hr_ceil_div(hr_shape_count(&shape) * bits, 8)}};
    }
    *out_tensor = hr_tensor_describe(dtype, &shape, NULL);

    hr_buffer *buffer = storage->file;
    size_t size = hr_tensor_bytes(out_tensor);
    if (is_external && size) HR_TRY(hr_onnx_find_external(storage, message, size, &buffer, &raw));
    hr_pb_list numbers = typed_data(message, dtype);
    if (raw.size || is_one_run(numbers, &raw)) return share(buffer, raw, out_tensor);
    return decode_numbers(numbers, out_tensor);
}

/* Indices are places in the flattened tensor, or rows of coordinates. Negative if out of range. */
static int64_t place_of(const hr_tensor *indices, int64_t entry, const hr_shape *shape) {
    if (indices->shape.rank == 1) {
        int64_t place = hr_tensor_int(indices, entry);
        return place < hr_shape_count(shape) ? place : -1;
    }
    int64_t place = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t index = hr_tensor_int(indices, entry * shape->rank + axis);
        if (index < 0 || index >= shape->dims[axis]) return -1;
        place = place * shape->dims[axis] + index;
    }
    return place;
}

static hr_status densify(hr_onnx_storage *storage, const hr_tensor *values,
                         const hr_tensor *indices, const hr_shape *shape, hr_tensor *dense) {
    int64_t count = hr_shape_count(&values->shape);
    size_t size = hr_dtype_size(values->dtype);
    hr_shape expected = {indices->shape.rank == 1 ? 1 : 2, {count, shape->rank}};
    if (!size ||
        (count && (indices->dtype != HR_I64 || !hr_shape_equal(&indices->shape, &expected))))
        return hr_fail(HR_BAD_FILE, "its indices do not match its %lld values", (long long)count);
    HR_TRY(hr_count_densified(&storage->densified, (size_t)hr_shape_count(shape) * size));
    HR_TRY(hr_tensor_resize(dense, values->dtype, shape));
    memset(dense->data, 0, hr_tensor_bytes(dense));
    for (int64_t i = 0; i < count; i++) {
        int64_t place = place_of(indices, i, shape);
        if (place < 0)
            return hr_fail(HR_BAD_FILE, "index %lld is outside the shape %s", (long long)i,
                           hr_shape_show(shape).text);
        memcpy((char *)dense->data + place * size, (const char *)values->data + i * size, size);
    }
    return HR_OK;
}

hr_status hr_onnx_read_sparse_tensor(hr_onnx_storage *storage, hr_bytes message,
                                     hr_tensor *out_tensor) {
    *out_tensor = (hr_tensor){0};
    hr_shape shape;
    HR_TRY(read_shape(message, SPARSE_DIMS, &shape));
    hr_tensor values = {0}, indices = {0};
    hr_pb fields = hr_pb_open(message);
    while (hr_pb_next(&fields)) {
        if (fields.field != SPARSE_VALUES && fields.field != SPARSE_INDICES) continue;
        hr_tensor *part = fields.field == SPARSE_VALUES ? &values : &indices;
        hr_tensor_clear(part);
        hr_pb_keep(&fields, hr_onnx_read_tensor(storage, hr_pb_bytes(&fields), part));
    }
    if (fields.status == HR_OK)
        fields.status = densify(storage, &values, &indices, &shape, out_tensor);
    hr_tensor_clear(&values);
    hr_tensor_clear(&indices);
    return fields.status;
}

hr_status hr_onnx_read_tensor_file(hr_buffer *file, hr_tensor **out_tensor, char **out_name) {
    hr_bytes message = {file->data, file->size}, name = {(const uint8_t *)"", 0};
    hr_pb fields = hr_pb_open(message);
    while (hr_pb_seek(&fields, TENSOR_NAME)) name = hr_pb_bytes(&fields);
    HR_TRY(fields.status);
    hr_tensor stored, *copy = NULL;
    hr_status status = hr_onnx_read_tensor(&(hr_onnx_storage){file}, message, &stored);
    if (status == HR_OK) status = hr_tensor_new(&copy);
    if (status == HR_OK) status = hr_tensor_assign(copy, &stored);
    if (status == HR_OK && !(*out_name = hr_copy_text((const char *)name.data, name.size)))
        status = HR_NO_MEMORY;
    hr_tensor_clear(&stored);
    if (status == HR_OK)
        *out_tensor = copy;
    else
        hr_tensor_release(copy);
    return status;
}
