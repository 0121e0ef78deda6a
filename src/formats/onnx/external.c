#include "formats/onnx/external.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "formats/mistaken_file.h"
#include "formats/onnx/fields.h"
#include "formats/tensors/bundle.h"

typedef struct reference {
    const char *location;
    uint64_t offset, length;
} reference;

hr_status hr_onnx_read_entry(hr_bytes message, hr_pool *pool, const char **out_key,
                             const char **out_value) {
    *out_key = *out_value = "";
    hr_pb entry = hr_pb_open(message);
    while (hr_pb_next(&entry)) {
        if (entry.field == ENTRY_KEY) *out_key = hr_pb_text(&entry, pool);
        if (entry.field == ENTRY_VALUE) *out_value = hr_pb_text(&entry, pool);
    }
    return entry.status;
}

static hr_status parse_size(const char *key, const char *text, uint64_t *out_size) {
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > 18 || text[digits])
        return hr_fail(HR_BAD_FILE, "the %s of its external data is '%s'; expected a number", key,
                       text);
    *out_size = strtoull(text, NULL, 10);
    return HR_OK;
}

static hr_status read_reference(hr_bytes tensor, hr_pool *pool, reference *found) {
    hr_pb message = hr_pb_open(tensor);
    while (hr_pb_seek(&message, TENSOR_EXTERNAL_DATA)) {
        const char *key, *value;
        HR_TRY(hr_onnx_read_entry(hr_pb_bytes(&message), pool, &key, &value));
        if (strcmp(key, "location") == 0) found->location = value;
        if (strcmp(key, "offset") == 0) HR_TRY(parse_size(key, value, &found->offset));
        if (strcmp(key, "length") == 0) HR_TRY(parse_size(key, value, &found->length));
    }
    return message.status;
}

static bool climbs(const char *location) {
    int depth = 0;
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            depth--;
        else if (length != 1 || *part != '.')
            depth++;
        if (depth < 0) return true;
        part += length;
    }
    return *location == '/';
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* Whether `real_path` is under the folder that, with all links followed, holds `entry`. */
static bool lies_beside(const char *real_path, const char *entry, bool is_folder) {
    char real[PATH_MAX];
    if (!realpath(entry, real)) return false;
    size_t length = is_folder && real[1] ? strlen(real) : (size_t)folder_length(real) - 1;
    return strncmp(real_path, real, length) == 0 && real_path[length] == '/';
}

static hr_status leaves_folder(const char *location) {
    return hr_fail(HR_BAD_FILE, "its external data '%s' is outside the model's folder", location);
}

/* A link may also lead to where the model itself really is: download caches link both files into
 * one folder of blobs. */
static hr_status map_location(const char *model, const char *location, hr_pool *pool,
                              hr_buffer **out_buffer) {
    if (climbs(location)) return leaves_folder(location);
    const char *folder = hr_pool_format(pool, "%.*s.", folder_length(model), model);
    const char *path = hr_pool_format(pool, "%.*s%s", folder_length(model), model, location);
    if (!folder || !path) return HR_NO_MEMORY;
    char real[PATH_MAX];
    if (!realpath(path, real))
        return hr_fail(HR_IO_ERROR, "cannot open its external data %s: %s", path, strerror(errno));
    if (!lies_beside(real, folder, true) && !lies_beside(real, model, false))
        return leaves_folder(location);
    return hr_buffer_map(real, out_buffer);
}

static hr_status open_location(hr_onnx_storage *storage, const char *location, hr_pool *pool,
                               hr_buffer **out_buffer) {
    if (!*location) return hr_fail(HR_BAD_FILE, "its external data has no location");
    if (!storage->path)
        return hr_fail(
            HR_UNSUPPORTED,
            "its data is in the file '%s', which only a model opened by path can refer to",
            location);
    if ((*out_buffer = hr_map_get_text(&storage->by_location, location))) return HR_OK;
    HR_TRY(hr_reserve(&storage->external, &storage->external_capacity, storage->external_count + 1,
                      sizeof(hr_buffer *)));
    HR_TRY(map_location(storage->path, location, pool, out_buffer));
    storage->external[storage->external_count++] = *out_buffer;
    return hr_map_put_text(&storage->by_location, location, *out_buffer);
}

static hr_status find_given(const hr_bundle *given, const reference *found, size_t size,
                            hr_buffer **out_buffer, hr_bytes *out_bytes) {
    const hr_tensor *tensor = hr_map_get_text(&given->by_name, found->location);
    if (!tensor)
        return hr_fail(HR_INVALID, "its data '%s' is not among the weights", found->location);
    if (found->offset + size > hr_tensor_bytes(tensor))
        return hr_fail(HR_INVALID, "the weight '%s' has %zu bytes; expected at least %llu",
                       found->location, hr_tensor_bytes(tensor),
                       (unsigned long long)(found->offset + size));
    *out_buffer = tensor->buffer;
    *out_bytes = (hr_bytes){(const uint8_t *)tensor->data + found->offset, size};
    return HR_OK;
}

static hr_status find(hr_onnx_storage *storage, hr_bytes tensor, size_t size, hr_pool *pool,
                      hr_buffer **out_buffer, hr_bytes *out_bytes) {
    reference found = {"", 0, size};
    HR_TRY(read_reference(tensor, pool, &found));
    if (found.length && found.length != size)
        return hr_fail(HR_BAD_FILE, "its external data has %llu bytes; expected %zu",
                       (unsigned long long)found.length, size);
    if (storage->given) return find_given(storage->given, &found, size, out_buffer, out_bytes);
    HR_TRY(open_location(storage, found.location, pool, out_buffer));
    const hr_buffer *file = *out_buffer;
    if (found.offset + size > file->size) {
        const char *identity = hr_name_mistaken_file(file);
        return hr_fail(HR_BAD_FILE,
                       "its external data '%s' is %s: it has %zu bytes; expected at least %llu",
                       found.location, identity ? identity : "truncated", file->size,
                       (unsigned long long)(found.offset + size));
    }
    *out_bytes = (hr_bytes){(const uint8_t *)file->data + found.offset, size};
    return HR_OK;
}

hr_status hr_onnx_find_external(hr_onnx_storage *storage, hr_bytes tensor, size_t size,
                                hr_buffer **out_buffer, hr_bytes *out_bytes) {
    hr_pool pool = {0};
    hr_status status = find(storage, tensor, size, &pool, out_buffer, out_bytes);
    hr_pool_free(&pool);
    return status;
}

void hr_onnx_storage_clear(hr_onnx_storage *storage) {
    for (size_t i = 0; i < storage->external_count; i++) hr_buffer_release(storage->external[i]);
    hr_free(storage->external);
    hr_map_free(&storage->by_location);
}
