#include "formats/tensors/bundle.h"

#include <string.h>

#include "base/integer.h"
#include "formats/files.h"
#include "formats/mistaken_file.h"
#include "formats/onnx/tensor.h"
#include "formats/tensors/idx.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/safetensors.h"
#include "formats/tensors/zip.h"
#include "tensor/layout.h"

#define EXPECTED_FORMATS ".npy, .npz, safetensors, IDX or an ONNX tensor (.pb)"

static const char member_suffix[] = ".npy";

void hr_bundle_clear(hr_bundle *bundle) {
    for (size_t i = 0; i < bundle->count; i++) hr_tensor_release(bundle->entries[i].tensor);
    hr_free(bundle->entries);
    hr_free(bundle->skipped);
    hr_map_free(&bundle->by_name);
    hr_pool_free(&bundle->names);
    *bundle = (hr_bundle){0};
}

hr_status hr_bundle_append(hr_bundle *bundle, const char *name, size_t length, hr_tensor *tensor) {
    const char *copy = hr_pool_text(&bundle->names, name, length);
    if (!copy) return HR_NO_MEMORY;
    if (hr_map_get_text(&bundle->by_name, copy))
        return hr_fail(HR_INVALID, "two tensors are named '%s'", copy);
    HR_TRY(hr_reserve(&bundle->entries, &bundle->capacity, bundle->count + 1,
                      sizeof(hr_bundle_entry)));
    HR_TRY(hr_map_put_text(&bundle->by_name, copy, tensor));
    bundle->entries[bundle->count++] = (hr_bundle_entry){copy, hr_tensor_retain(tensor)};
    return HR_OK;
}

hr_status hr_bundle_skip(hr_bundle *bundle, const char *name, size_t length) {
    hr_bundle_skipped member = {.reason = hr_pool_format(&bundle->names, "%s", hr_last_error())};
    if (!member.reason || !(member.name = hr_pool_text(&bundle->names, name, length)))
        return HR_NO_MEMORY;
    HR_TRY(hr_reserve(&bundle->skipped, &bundle->skipped_capacity, bundle->skipped_count + 1,
                      sizeof member));
    bundle->skipped[bundle->skipped_count++] = member;
    return HR_OK;
}

typedef hr_status array_reader(const hr_buffer *file, hr_tensor **out_tensor);

static hr_status read_array(hr_bundle *bundle, array_reader *read, const hr_buffer *file,
                            const char *name, size_t length) {
    hr_tensor *tensor;
    HR_TRY(read(file, &tensor));
    hr_status status = hr_bundle_append(bundle, name, length, tensor);
    hr_tensor_release(tensor);
    return status;
}

static hr_status read_member(hr_bundle *bundle, hr_buffer *file, const hr_zip_member *member) {
    if (hr_path_ends_in(member->name, "/")) return HR_OK; /* a folder */
    size_t length = strlen(member->name);
    bool has_suffix = hr_path_ends_in(member->name, member_suffix);
    if (has_suffix) length -= strlen(member_suffix);
    hr_buffer *content;
    HR_TRY(hr_zip_extract(file, member, &content));
    bool is_other_file = !has_suffix && !hr_npy_matches(content);
    hr_status status = read_array(bundle, hr_npy_read, content, member->name, length);
    hr_buffer_release(content);
    if (status != HR_UNSUPPORTED && !is_other_file) return status;
    return hr_bundle_skip(bundle, member->name, length);
}

static hr_status read_npz(hr_bundle *bundle, hr_buffer *file) {
    hr_zip zip = {0};
    hr_status status = hr_zip_list(file, &zip);
    for (size_t i = 0; i < zip.count && status == HR_OK; i++) {
        status = read_member(bundle, file, &zip.members[i]);
        if (status != HR_OK) hr_prefix_message("member '%s'", zip.members[i].name);
    }
    hr_zip_clear(&zip);
    return status;
}

/* Protobuf has no signature, so this comes last, and a failure may mean any other format. */
static hr_status read_onnx_tensor(hr_bundle *bundle, hr_buffer *file) {
    hr_tensor *tensor;
    char *name;
    hr_status status = hr_onnx_read_tensor_file(file, &tensor, &name);
    if (status == HR_NO_MEMORY) return status;
    if (status != HR_OK)
        return hr_fail_in(status, "expected " EXPECTED_FORMATS "; read as the last of these");
    status = hr_bundle_append(bundle, name, strlen(name), tensor);
    hr_tensor_release(tensor);
    hr_free(name);
    return status;
}

static hr_status read_any_format(hr_bundle *bundle, hr_buffer *file) {
    if (hr_npy_matches(file)) return read_array(bundle, hr_npy_read, file, "", 0);
    /* It starts with a length, which may look like the signature of gzip or IDX. */
    if (hr_safetensors_matches(file)) return hr_safetensors_read(bundle, file, NULL);
    if (hr_zip_matches(file)) return read_npz(bundle, file);
    if (hr_idx_matches(file)) return read_array(bundle, hr_idx_read, file, "", 0);
    hr_status status = read_onnx_tensor(bundle, file);
    const char *identity = status == HR_OK ? NULL : hr_name_mistaken_file(file);
    if (identity)
        return hr_fail(HR_BAD_FILE, "the file is %s; expected " EXPECTED_FORMATS, identity);
    return status;
}

hr_status hr_bundle_read(hr_bundle *bundle, hr_buffer *file) {
    HR_TRY(read_any_format(bundle, file));
    if (bundle->count || !bundle->skipped_count) return HR_OK;
    return hr_fail(HR_UNSUPPORTED, "member '%s': %s", bundle->skipped->name,
                   bundle->skipped->reason);
}

/* What a member is written from. */
typedef struct stored_array {
    hr_npy_header header;
    hr_tensor reordered, widened;
} stored_array;

static hr_status widen_to_f32(hr_tensor *to, const hr_tensor *from) {
    HR_TRY(hr_tensor_resize(to, HR_F32, &from->shape));
    hr_convert(to->data, HR_F32, from->data, from->dtype, hr_shape_count(&from->shape));
    return HR_OK;
}

static hr_status store_entry(const hr_bundle_entry *entry, hr_pool *names, stored_array *stored,
                             hr_zip_content *out_member) {
    const hr_tensor *array = entry->tensor;
    if (array->kind != HR_DENSE)
        return hr_fail(HR_UNSUPPORTED, "'%s' is %s; .npz holds only dense tensors", entry->name,
                       hr_kind_name(array->kind));
    if (!hr_tensor_is_row_major(array)) {
        HR_TRY(hr_tensor_assign(&stored->reordered, array));
        array = &stored->reordered;
    }
    if (array->dtype == HR_BF16) {
        HR_TRY(widen_to_f32(&stored->widened, array));
        array = &stored->widened;
    }
    stored->header = hr_npy_make_header(array->dtype, &array->shape);
    *out_member = (hr_zip_content){hr_pool_format(names, "%s%s", entry->name, member_suffix),
                                   stored->header.bytes, array->data, stored->header.size,
                                   hr_tensor_bytes(array)};
    return out_member->name ? HR_OK : HR_NO_MEMORY;
}

hr_status hr_bundle_write_npz(const hr_bundle *bundle, const char *path) {
    hr_pool pool = {0};
    stored_array *stored = hr_pool_alloc(&pool, bundle->count + 1, sizeof *stored);
    hr_zip_content *members = hr_pool_alloc(&pool, bundle->count + 1, sizeof *members);
    hr_status status = stored && members ? HR_OK : HR_NO_MEMORY;
    for (size_t i = 0; i < bundle->count && status == HR_OK; i++)
        status = store_entry(&bundle->entries[i], &pool, &stored[i], &members[i]);
    if (status == HR_OK) status = hr_zip_write(members, bundle->count, path);
    for (size_t i = 0; stored && i < bundle->count; i++) {
        hr_tensor_clear(&stored[i].reordered);
        hr_tensor_clear(&stored[i].widened);
    }
    hr_pool_free(&pool);
    return status;
}
