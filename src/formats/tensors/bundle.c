#include "formats/tensors/bundle.h"

#include <string.h>

#include "base/integer.h"
#include "formats/files.h"
#include "formats/impostor.h"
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
    if (hr_path_ends_in(member->name, member_suffix)) length -= strlen(member_suffix);
    hr_buffer *content;
    HR_TRY(hr_zip_extract(file, member, &content));
    hr_status status = read_array(bundle, hr_npy_read, content, member->name, length);
    hr_buffer_release(content);
    return status;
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

hr_status hr_bundle_read(hr_bundle *bundle, hr_buffer *file) {
    if (hr_npy_matches(file)) return read_array(bundle, hr_npy_read, file, "", 0);
    /* It starts with a length, which may look like the signature of gzip or IDX. */
    if (hr_safetensors_matches(file)) return hr_safetensors_read(bundle, file, NULL);
    if (hr_zip_matches(file)) return read_npz(bundle, file);
    if (hr_idx_matches(file)) return read_array(bundle, hr_idx_read, file, "", 0);
    hr_status status = read_onnx_tensor(bundle, file);
    const char *impostor = status == HR_OK ? NULL : hr_name_impostor(file);
    if (impostor)
        return hr_fail(HR_BAD_FILE, "the file is %s; expected " EXPECTED_FORMATS, impostor);
    return status;
}

static hr_status write_array(hr_output_file *file, hr_zip *zip, const char *name,
                             const hr_tensor *array) {
    const char *member_name = hr_pool_format(&zip->names, "%s%s", name, member_suffix);
    if (!member_name) return HR_NO_MEMORY;
    hr_npy_header header = hr_npy_make_header(array->dtype, &array->shape);
    hr_zip_part parts[] = {{header.bytes, header.size}, {array->data, hr_tensor_bytes(array)}};
    return hr_zip_write_member(file, zip, member_name, parts, HR_COUNT_OF(parts));
}

static hr_status widen_to_f32(hr_tensor *to, const hr_tensor *from) {
    HR_TRY(hr_tensor_resize(to, HR_F32, &from->shape));
    hr_convert(to->data, HR_F32, from->data, from->dtype, hr_shape_count(&from->shape));
    return HR_OK;
}

static hr_status write_entry(hr_output_file *file, hr_zip *zip, const hr_bundle_entry *entry) {
    const hr_tensor *array = entry->tensor;
    if (array->kind != HR_DENSE)
        return hr_fail(HR_UNSUPPORTED, "'%s' is %s; .npz holds only dense tensors", entry->name,
                       hr_kind_name(array->kind));
    hr_tensor reordered = {0}, widened = {0};
    hr_status status = HR_OK;
    if (!hr_tensor_is_row_major(array)) {
        status = hr_tensor_assign(&reordered, array);
        array = &reordered;
    }
    if (status == HR_OK && array->dtype == HR_BF16) {
        status = widen_to_f32(&widened, array);
        array = &widened;
    }
    if (status == HR_OK) status = write_array(file, zip, entry->name, array);
    hr_tensor_clear(&reordered);
    hr_tensor_clear(&widened);
    return status;
}

hr_status hr_bundle_write_npz(const hr_bundle *bundle, const char *path) {
    hr_output_file file;
    HR_TRY(hr_output_open(&file, path));
    hr_zip zip = {0};
    hr_status status = HR_OK;
    for (size_t i = 0; i < bundle->count && status == HR_OK; i++)
        status = write_entry(&file, &zip, &bundle->entries[i]);
    if (status == HR_OK) status = hr_zip_write_directory(&file, &zip);
    hr_zip_clear(&zip);
    return hr_output_close(&file, status);
}
