#include "formats/tensors/safetensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "base/json.h"
#include "base/output_file.h"
#include "formats/tensors/little_endian.h"

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100 << 20 };

static const char metadata_key[] = "__metadata__";

static const char *const type_names[] = {
    [HR_F32] = "F32", [HR_U8] = "U8",   [HR_I8] = "I8",     [HR_U16] = "U16", [HR_I16] = "I16",
    [HR_I32] = "I32", [HR_I64] = "I64", [HR_BOOL] = "BOOL", [HR_F16] = "F16", [HR_F64] = "F64",
    [HR_U32] = "U32", [HR_U64] = "U64", [HR_BF16] = "BF16"};

bool hr_safetensors_matches(const hr_buffer *file) {
    const uint8_t *bytes = file->data;
    return file->size > LENGTH_BYTES && bytes[LENGTH_BYTES] == '{' &&
           hr_load_little(bytes, LENGTH_BYTES) <= LONGEST_HEADER;
}

typedef struct reader {
    hr_buffer *file;
    bool copies;
    size_t data_start;
    size_t unclaimed; /* bytes of data that no tensor has had, so that copies cannot outgrow the
                         file */
} reader;

static hr_status read_type(const json_t *entry, hr_dtype *out_dtype) {
    const char *name = json_string_value(json_object_get(entry, "dtype"));
    if (!name) return hr_fail(HR_BAD_FILE, "it has no dtype");
    for (int i = 0; i < HR_COUNT_OF(type_names); i++) {
        *out_dtype = (hr_dtype)i;
        if (type_names[i] && strcmp(name, type_names[i]) == 0) return HR_OK;
    }
    return hr_fail(HR_UNSUPPORTED,
                   "its type is %s; expected a bool, an integer or a float of 16 bits or more",
                   name);
}

/* Returns how many there are, or -1 unless it is a list of at most `room` sizes. */
static int read_sizes(const json_t *list, int64_t *sizes, size_t room) {
    if (!json_is_array(list) || json_array_size(list) > room) return -1;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || (sizes[i] = json_integer_value(item)) < 0) return -1;
    }
    return (int)json_array_size(list);
}

static hr_status locate(reader *r, const json_t *entry, hr_tensor *out_view) {
    hr_dtype dtype;
    hr_shape shape = {0};
    int64_t range[2] = {0};
    HR_TRY(read_type(entry, &dtype));
    shape.rank = read_sizes(json_object_get(entry, "shape"), shape.dims, HR_MAX_RANK);
    if (shape.rank < 0 || !hr_shape_fits(&shape))
        return hr_fail(HR_BAD_FILE, "its shape is missing, malformed or too large");
    if (read_sizes(json_object_get(entry, "data_offsets"), range, 2) != 2)
        return hr_fail(HR_BAD_FILE, "its data_offsets are not two offsets");
    int64_t bytes = hr_shape_count(&shape) * (int64_t)hr_dtype_size(dtype);
    if (range[1] - range[0] != bytes)
        return hr_fail(HR_BAD_FILE, "it has %" PRId64 " bytes; expected %" PRId64 " for %s%s",
                       range[1] - range[0], bytes, hr_dtype_name(dtype),
                       hr_shape_show(&shape).text);
    if ((uint64_t)range[1] > r->file->size - r->data_start)
        return hr_fail(HR_BAD_FILE,
                       "the file is truncated: it has %zu bytes of data; expected %" PRId64,
                       r->file->size - r->data_start, range[1]);
    if ((size_t)bytes > r->unclaimed)
        return hr_fail(HR_BAD_FILE, "its data overlaps that of another");
    r->unclaimed -= (size_t)bytes;
    *out_view = hr_tensor_describe(dtype, &shape, (char *)r->file->data + r->data_start + range[0]);
    return HR_OK;
}

static hr_status fill_tensor(const reader *r, hr_tensor *tensor, const hr_tensor *view) {
    if (!r->copies) {
        *tensor = *view;
        atomic_init(&tensor->references, 1);
        tensor->buffer = hr_buffer_retain(r->file);
        return HR_OK;
    }
    HR_TRY(hr_tensor_resize(tensor, view->dtype, &view->shape));
    /* As a bool, any byte but zero becomes 1. */
    hr_convert(tensor->data, view->dtype, view->data, view->dtype == HR_BOOL ? HR_U8 : view->dtype,
               hr_shape_count(&view->shape));
    return HR_OK;
}

static hr_status read_entry(reader *r, hr_bundle *bundle, const char *name, const json_t *entry) {
    hr_tensor view, *tensor;
    hr_status status = locate(r, entry, &view);
    if (status == HR_UNSUPPORTED) return hr_bundle_skip(bundle, name, strlen(name));
    HR_TRY(status);
    HR_TRY(hr_tensor_new(&tensor));
    status = fill_tensor(r, tensor, &view);
    if (status == HR_OK) status = hr_bundle_append(bundle, name, strlen(name), tensor);
    hr_tensor_release(tensor);
    return status;
}

static hr_status read_file(hr_bundle *bundle, hr_buffer *file, bool copies, json_t **out_metadata) {
    if (!hr_safetensors_matches(file)) return hr_fail(HR_BAD_FILE, "the file is not safetensors");
    size_t length = hr_load_little(file->data, LENGTH_BYTES);
    if (length > file->size - LENGTH_BYTES)
        return hr_fail(HR_BAD_FILE,
                       "the file is truncated: it has %zu bytes; expected a header of %zu",
                       file->size, length);
    json_error_t error;
    json_t *header = json_loadb((const char *)file->data + LENGTH_BYTES, length,
                                JSON_REJECT_DUPLICATES, &error),
           *entry;
    if (!header) return hr_fail(HR_BAD_FILE, "the safetensors header is not JSON: %s", error.text);
    reader r = {file, copies, LENGTH_BYTES + length, file->size - LENGTH_BYTES - length};
    hr_status status = HR_OK;
    const char *name;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, metadata_key) == 0 ||
            (status = read_entry(&r, bundle, name, entry)) == HR_OK)
            continue;
        hr_prefix_message("tensor '%s'", name);
        break;
    }
    if (status == HR_OK && out_metadata)
        *out_metadata = json_incref(json_object_get(header, metadata_key));
    json_decref(header);
    return status;
}

hr_status hr_safetensors_read(hr_bundle *bundle, hr_buffer *file, json_t **out_metadata) {
    return read_file(bundle, file, true, out_metadata);
}

hr_status hr_safetensors_view(hr_bundle *bundle, hr_buffer *file, json_t **out_metadata) {
    return read_file(bundle, file, false, out_metadata);
}

json_t *hr_shape_to_json(const hr_shape *shape) {
    json_t *list = json_array();
    for (int i = 0; i < shape->rank; i++) {
        if (json_array_append_new(list, json_integer(shape->dims[i])) == 0) continue;
        json_decref(list);
        return NULL;
    }
    return list;
}

static hr_status make_header(const hr_bundle *bundle, json_t *metadata, char **out_text) {
    json_t *header = json_pack("{sO}", metadata_key, metadata);
    json_int_t end = 0;
    for (size_t i = 0; header && i < bundle->count; i++) {
        const hr_tensor *tensor = bundle->entries[i].tensor;
        json_int_t start = end;
        end += (json_int_t)hr_tensor_bytes(tensor);
        json_t *entry = json_pack("{ss so s[II]}", "dtype", type_names[tensor->dtype], "shape",
                                  hr_shape_to_json(&tensor->shape), "data_offsets", start, end);
        if (json_object_set_new(header, bundle->entries[i].name, entry) == 0) continue;
        json_decref(header);
        return hr_fail(HR_INVALID, "the name '%s' is not UTF-8", bundle->entries[i].name);
    }
    return hr_json_finish(header, out_text);
}

static hr_status write_content(hr_output_file *file, const hr_bundle *bundle, const char *header) {
    size_t length = strlen(header), padding = -length % LENGTH_BYTES;
    uint8_t start[LENGTH_BYTES];
    hr_store_little(start, LENGTH_BYTES, length + padding);
    HR_TRY(hr_output_write(file, start, LENGTH_BYTES));
    HR_TRY(hr_output_write(file, header, length));
    HR_TRY(hr_output_write(file, "       ", padding));
    for (size_t i = 0; i < bundle->count; i++)
        HR_TRY(hr_output_write(file, bundle->entries[i].tensor->data,
                               hr_tensor_bytes(bundle->entries[i].tensor)));
    return HR_OK;
}

hr_status hr_safetensors_write(const hr_bundle *bundle, json_t *metadata, const char *path) {
    char *header;
    HR_TRY(make_header(bundle, metadata, &header));
    hr_output_file file;
    hr_status status = hr_output_open(&file, path);
    if (status == HR_OK) status = hr_output_close(&file, write_content(&file, bundle, header));
    hr_text_release(header);
    return status;
}
