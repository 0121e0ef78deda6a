#include "formats/mxnet/params.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "formats/bools.h"
#include "formats/files.h"
#include "formats/limits.h"
#include "formats/mistaken_file.h"
#include "formats/tensors/little_endian.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/zip.h"

#define ARRAY_V1 0xF993FAC8u
#define ARRAY_V2 0xF993FAC9u
#define ARRAY_V3 0xF993FACAu

enum { LIST_MAGIC = 0x112, PREFIX_LENGTH = 4, ZIP_FIRST_NAME = 30, SMALLEST_ARRAY = 4 };
enum { DENSE, ROW_SPARSE, CSR };

static const struct {
    const char *name;
    hr_dtype dtype;
} types[] = {{"float32", HR_F32},  {"float64", HR_F64}, {"float16", HR_F16}, {"uint8", HR_U8},
             {"int32", HR_I32},    {"int8", HR_I8},     {"int64", HR_I64},   {"bool", HR_BOOL},
             {"int16", HR_I16},    {"uint16", HR_U16},  {"uint32", HR_U32},  {"uint64", HR_U64},
             {"bfloat16", HR_BF16}};

hr_dtype hr_mx_dtype_of_code(int64_t code) {
    return code >= 0 && code < HR_COUNT_OF(types) ? types[code].dtype : HR_NO_DTYPE;
}

hr_dtype hr_mx_dtype_of_name(const char *name) {
    for (int i = 0; i < HR_COUNT_OF(types); i++)
        if (strcmp(name, types[i].name) == 0) return types[i].dtype;
    return HR_NO_DTYPE;
}

static size_t prefix_length(const char *name, size_t length) {
    bool has_prefix = length >= PREFIX_LENGTH && (memcmp(name, "arg:", PREFIX_LENGTH) == 0 ||
                                                  memcmp(name, "aux:", PREFIX_LENGTH) == 0);
    return has_prefix ? PREFIX_LENGTH : 0;
}

static bool is_list(const hr_buffer *file) {
    return file->size >= 8 && hr_load_little(file->data, 8) == LIST_MAGIC;
}

bool hr_mx_is_params(const hr_buffer *file) {
    return is_list(file) ||
           (hr_zip_matches(file) && file->size > ZIP_FIRST_NAME &&
            prefix_length((const char *)file->data + ZIP_FIRST_NAME, file->size - ZIP_FIRST_NAME));
}

static hr_status append(hr_bundle *arrays, const char *name, size_t length, hr_tensor *array) {
    size_t skipped = prefix_length(name, length);
    return hr_bundle_append(arrays, name + skipped, length - skipped, array);
}

/* ---- Sparse arrays ---- */

static hr_status fill_rows(hr_tensor *dense, const hr_tensor *values, const hr_tensor *rows) {
    int64_t count = hr_shape_count(&rows->shape),
            width = hr_shape_product(&dense->shape, 1, dense->shape.rank);
    size_t bytes = width * hr_dtype_size(dense->dtype);
    int64_t stored = hr_shape_count(&values->shape);
    if (!width) return HR_OK;
    if (stored % width || stored / width != count)
        return hr_fail(HR_BAD_FILE, "%" PRId64 " values for %" PRId64 " rows of %" PRId64, stored,
                       count, width);
    for (int64_t i = 0; i < count; i++) {
        int64_t row = hr_tensor_int(rows, i);
        if (row < 0 || row >= dense->shape.dims[0])
            return hr_fail(HR_BAD_FILE, "row %" PRId64 " is outside the array", row);
        memcpy((char *)dense->data + row * bytes, (const char *)values->data + i * bytes, bytes);
    }
    return HR_OK;
}

static hr_status fill_compressed(hr_tensor *dense, const hr_tensor *values, const hr_tensor *starts,
                                 const hr_tensor *columns) {
    const int64_t *dims = dense->shape.dims;
    int64_t count = hr_shape_count(&values->shape);
    size_t size = hr_dtype_size(dense->dtype);
    if (!count) return HR_OK;
    if (dense->shape.rank != 2 || hr_shape_count(&starts->shape) != dims[0] + 1 ||
        hr_shape_count(&columns->shape) != count)
        return hr_fail(HR_BAD_FILE, "the indices do not fit a CSR matrix of shape %s",
                       hr_shape_show(&dense->shape).text);
    for (int64_t row = 0; row < dims[0]; row++) {
        int64_t begin = hr_tensor_int(starts, row), end = hr_tensor_int(starts, row + 1);
        if (begin < 0 || end < begin || end > count)
            return hr_fail(HR_BAD_FILE, "row %" PRId64 " is outside the stored values", row);
        for (int64_t i = begin; i < end; i++) {
            int64_t column = hr_tensor_int(columns, i);
            if (column < 0 || column >= dims[1])
                return hr_fail(HR_BAD_FILE, "column %" PRId64 " is outside the array", column);
            memcpy((char *)dense->data + (row * dims[1] + column) * size,
                   (const char *)values->data + i * size, size);
        }
    }
    return HR_OK;
}

/* `starts` is NULL for a row-sparse array. */
static hr_status densify(hr_tensor *dense, const hr_shape *shape, const hr_tensor *values,
                         const hr_tensor *starts, const hr_tensor *indices, uint64_t *densified) {
    if (shape->rank < 1) return hr_fail(HR_BAD_FILE, "a sparse array has no dimensions");
    HR_TRY(hr_count_densified(densified, hr_shape_count(shape) * hr_dtype_size(values->dtype)));
    HR_TRY(hr_tensor_resize(dense, values->dtype, shape));
    if (hr_tensor_bytes(dense)) memset(dense->data, 0, hr_tensor_bytes(dense));
    return starts ? fill_compressed(dense, values, starts, indices)
                  : fill_rows(dense, values, indices);
}

/* ---- The list of arrays ---- */

typedef struct reader {
    hr_buffer *file;
    size_t at;
    uint64_t densified;
} reader;

static hr_status take(reader *r, uint64_t size, void **out_bytes) {
    if (size > r->file->size - r->at)
        return hr_fail(HR_BAD_FILE, "truncated: %" PRIu64 " bytes are needed at byte %zu of %zu",
                       size, r->at, r->file->size);
    *out_bytes = (char *)r->file->data + r->at;
    r->at += size;
    return HR_OK;
}

static hr_status take_number(reader *r, size_t width, int64_t *out_number) {
    void *bytes;
    HR_TRY(take(r, width, &bytes));
    *out_number = (int64_t)hr_load_little(bytes, width);
    return HR_OK;
}

static hr_status take_dims(reader *r, int64_t rank, size_t width, hr_shape *out_shape) {
    int64_t dims[HR_MAX_RANK];
    for (int i = 0; i < hr_min(rank, HR_MAX_RANK); i++) HR_TRY(take_number(r, width, &dims[i]));
    return hr_shape_init(out_shape, rank, dims) == HR_OK ? HR_OK : HR_BAD_FILE;
}

static hr_status take_shape(reader *r, hr_shape *out_shape) {
    int64_t rank;
    HR_TRY(take_number(r, 4, &rank));
    out_shape->rank = HR_UNKNOWN;
    return rank == UINT32_MAX ? HR_OK : take_dims(r, rank, 8, out_shape);
}

static hr_status take_dtype(reader *r, hr_dtype *out_dtype) {
    int64_t code;
    HR_TRY(take_number(r, 4, &code));
    *out_dtype = hr_mx_dtype_of_code(code);
    return *out_dtype ? HR_OK : hr_fail(HR_BAD_FILE, "unknown element type %" PRId64, code);
}

/* Points a tensor that has its type and shape at the file. */
static hr_status take_data(reader *r, hr_tensor *tensor) {
    if (tensor->shape.rank < 0) return hr_fail(HR_BAD_FILE, "a part has no shape");
    *tensor = hr_tensor_describe(tensor->dtype, &tensor->shape, NULL);
    HR_TRY(take(r, hr_tensor_bytes(tensor), &tensor->data));
    return hr_check_bools(tensor);
}

static hr_status take_sparse(reader *r, bool is_csr, const hr_shape *shape, hr_tensor *values,
                             hr_tensor *dense) {
    hr_tensor indices[2] = {0};
    for (int i = 0; i <= is_csr; i++) {
        HR_TRY(take_dtype(r, &indices[i].dtype));
        HR_TRY(take_shape(r, &indices[i].shape));
    }
    HR_TRY(take_data(r, values));
    for (int i = 0; i <= is_csr; i++) HR_TRY(take_data(r, &indices[i]));
    return densify(dense, shape, values, is_csr ? &indices[0] : NULL, &indices[is_csr],
                   &r->densified);
}

/* Leaves `array` without a type where the record stands for none. */
static hr_status take_array(reader *r, hr_tensor *array) {
    int64_t magic, storage = DENSE, device;
    hr_tensor values = {0};
    hr_shape shape;
    HR_TRY(take_number(r, 4, &magic));
    if (magic == ARRAY_V2 || magic == ARRAY_V3) HR_TRY(take_number(r, 4, &storage));
    if (storage == UINT32_MAX) storage = DENSE;
    if (storage > CSR) return hr_fail(HR_BAD_FILE, "unknown storage type %" PRId64, storage);
    if (storage != DENSE) HR_TRY(take_shape(r, &values.shape));
    HR_TRY(magic >= ARRAY_V1 && magic <= ARRAY_V3 ? take_shape(r, &shape)
                                                  : take_dims(r, magic, 4, &shape));
    if (shape.rank < (magic == ARRAY_V3 ? 0 : 1)) return HR_OK;
    HR_TRY(take_number(r, 8, &device));
    HR_TRY(take_dtype(r, &values.dtype));
    if (storage != DENSE) return take_sparse(r, storage == CSR, &shape, &values, array);
    values.shape = shape;
    HR_TRY(take_data(r, &values));
    array->data = values.data;
    array->dtype = values.dtype;
    array->shape = shape;
    memcpy(array->strides, values.strides, sizeof values.strides);
    array->buffer = hr_buffer_retain(r->file);
    return HR_OK;
}

static hr_status take_named(reader *r, hr_tensor **list, int64_t count, hr_bundle *arrays) {
    for (int64_t i = 0; i < count; i++) {
        HR_TRY(hr_tensor_new(&list[i]));
        hr_status status = take_array(r, list[i]);
        if (status != HR_OK)
            return hr_fail_in(status, "array %" PRId64 " of %" PRId64, i + 1, count);
    }
    int64_t name_count, length;
    HR_TRY(take_number(r, 8, &name_count));
    if (name_count != count)
        return hr_fail(HR_BAD_FILE, "%" PRId64 " names for %" PRId64 " arrays", name_count, count);
    for (int64_t i = 0; i < count; i++) {
        void *name;
        HR_TRY(take_number(r, 8, &length));
        HR_TRY(take(r, length, &name));
        if (list[i]->dtype) HR_TRY(append(arrays, name, length, list[i]));
    }
    return HR_OK;
}

static hr_status read_list(hr_buffer *file, hr_bundle *arrays) {
    reader r = {file, 8};
    int64_t reserved, count;
    HR_TRY(take_number(&r, 8, &reserved));
    HR_TRY(take_number(&r, 8, &count));
    if ((uint64_t)count > file->size / SMALLEST_ARRAY)
        return hr_fail(HR_BAD_FILE, "truncated: %zu bytes cannot hold %" PRIu64 " arrays",
                       file->size, (uint64_t)count);
    hr_tensor **list = hr_alloc(count, sizeof(hr_tensor *));
    if (!list) return HR_NO_MEMORY;
    hr_status status = take_named(&r, list, count, arrays);
    for (int64_t i = 0; i < count; i++) hr_tensor_release(list[i]);
    hr_free(list);
    return status;
}

/* ---- The zip: NAME.npy, or NAME/data.npy and its companions for a sparse array ---- */

static hr_status read_member(hr_buffer *file, const hr_zip_member *member, hr_bundle *members) {
    if (!hr_path_ends_in(member->name, ".npy") || hr_path_ends_in(member->name, "/format.npy"))
        return HR_OK;
    hr_buffer *content;
    hr_tensor *array;
    HR_TRY(hr_zip_extract(file, member, &content));
    hr_status status = hr_npy_read(content, &array);
    hr_buffer_release(content);
    HR_TRY(status);
    status = append(members, member->name, strlen(member->name) - strlen(".npy"), array);
    hr_tensor_release(array);
    return status;
}

static const hr_tensor *companion(hr_bundle *members, const char *name, size_t length,
                                  const char *part) {
    const char *key = hr_pool_format(&members->names, "%.*s/%s", (int)length, name, part);
    return key ? hr_map_get_text(&members->by_name, key) : NULL;
}

static hr_status join_sparse(hr_bundle *members, hr_bundle_entry values, uint64_t *densified) {
    size_t length = strlen(values.name) - strlen("/data");
    const hr_tensor *sizes = companion(members, values.name, length, "shape"),
                    *indices = companion(members, values.name, length, "indices");
    if (!sizes || !indices) return HR_OK;
    int64_t rank = hr_shape_count(&sizes->shape), dims[HR_MAX_RANK];
    for (int i = 0; i < hr_min(rank, HR_MAX_RANK); i++) dims[i] = hr_tensor_int(sizes, i);
    hr_shape shape;
    hr_tensor *dense;
    HR_TRY(hr_shape_init(&shape, rank, dims));
    HR_TRY(hr_tensor_new(&dense));
    hr_status status =
        densify(dense, &shape, values.tensor, companion(members, values.name, length, "indptr"),
                indices, densified);
    if (status == HR_OK) status = hr_bundle_append(members, values.name, length, dense);
    hr_tensor_release(dense);
    return status;
}

static hr_status read_zip(hr_buffer *file, hr_bundle *arrays) {
    hr_zip zip = {0};
    hr_status status = hr_zip_list(file, &zip);
    for (size_t i = 0; i < zip.count && status == HR_OK; i++)
        if ((status = read_member(file, &zip.members[i], arrays)) != HR_OK)
            hr_prefix_message("member '%s'", zip.members[i].name);
    hr_zip_clear(&zip);
    uint64_t densified = 0;
    for (size_t i = 0, count = arrays->count; i < count && status == HR_OK; i++)
        if (hr_path_ends_in(arrays->entries[i].name, "/data") &&
            (status = join_sparse(arrays, arrays->entries[i], &densified)) != HR_OK)
            hr_prefix_message("member '%s'", arrays->entries[i].name);
    return status;
}

hr_status hr_mx_read_arrays(hr_buffer *file, hr_bundle *arrays) {
    if (is_list(file)) return read_list(file, arrays);
    if (hr_zip_matches(file)) return read_zip(file, arrays);
    const char *identity = hr_name_mistaken_file(file);
    return hr_fail(HR_BAD_FILE, "the file is %s; expected MXNet's weights",
                   identity ? identity : "of an unknown format");
}

hr_status hr_mx_read_params(const char *path, hr_bundle *arrays) {
    hr_buffer *file;
    HR_TRY(hr_buffer_map(path, &file));
    hr_status status = hr_mx_read_arrays(file, arrays);
    hr_buffer_release(file);
    return status == HR_OK ? HR_OK : hr_fail_in(status, "%s", path);
}
