#include "formats/tensors/idx.h"

#include <string.h>

#include "formats/tensors/inflate.h"
#include "formats/tensors/little_endian.h"

enum { WORD_SIZE = 4 };

typedef struct source {
    const hr_buffer *file;
    hr_inflater *inflater; /* NULL unless the file is gzipped */
    size_t position;       /* where it is not */
} source;

/* HR_NO_DTYPE where this is not how an IDX file starts. */
static hr_dtype dtype_of_signature(const uint8_t signature[WORD_SIZE]) {
    static const hr_dtype by_code[] = {[0x08] = HR_U8,  [0x09] = HR_I8,  [0x0b] = HR_I16,
                                       [0x0c] = HR_I32, [0x0d] = HR_F32, [0x0e] = HR_F64};
    bool is_idx = !signature[0] && !signature[1] && signature[2] <= 0x0e;
    return is_idx ? by_code[signature[2]] : HR_NO_DTYPE;
}

static hr_status read_bytes(source *from, void *bytes, size_t size) {
    if (from->inflater) return hr_inflater_read(from->inflater, bytes, size);
    if (size > from->file->size - from->position)
        return hr_fail(HR_BAD_FILE, "the IDX header is truncated");
    memcpy(bytes, (const uint8_t *)from->file->data + from->position, size);
    from->position += size;
    return HR_OK;
}

static hr_status read_header(source *from, hr_tensor *out_description) {
    uint8_t word[WORD_SIZE];
    HR_TRY(read_bytes(from, word, sizeof word));
    hr_dtype dtype = dtype_of_signature(word);
    if (dtype == HR_NO_DTYPE)
        return hr_fail(HR_BAD_FILE,
                       "the file is a gzip archive that holds no IDX data; unpack it first");
    int rank = word[3];
    int64_t dims[HR_MAX_RANK];
    for (int i = 0; i < rank && i < HR_MAX_RANK; i++) {
        HR_TRY(read_bytes(from, word, sizeof word));
        hr_swap_bytes(word, sizeof word, sizeof word);
        dims[i] = (int64_t)hr_load_little(word, sizeof word);
    }
    hr_shape shape;
    if (hr_shape_init(&shape, rank, dims) != HR_OK)
        return hr_fail_in(HR_BAD_FILE, "the IDX header");
    *out_description = hr_tensor_describe(dtype, &shape, NULL);
    return HR_OK;
}

/* Comes before the allocation, so that a small file cannot ask for much memory. */
static hr_status check_size(const source *from, const hr_tensor *declared) {
    size_t size = hr_tensor_bytes(declared), left = from->file->size - from->position;
    if (from->inflater ? size / HR_MAX_DEFLATE_RATIO > left : size != left)
        return hr_fail(
            HR_BAD_FILE,
            "the IDX data is truncated or corrupt: %s%s needs %zu bytes, and %zu%s are there",
            hr_dtype_name(declared->dtype), hr_shape_show(&declared->shape).text, size, left,
            from->inflater ? " compressed ones" : "");
    return from->inflater ? hr_check_inflated_size(size) : HR_OK;
}

static hr_status read_tensor(source *from, hr_tensor *tensor) {
    hr_tensor declared;
    HR_TRY(read_header(from, &declared));
    HR_TRY(check_size(from, &declared));
    HR_TRY(hr_tensor_resize(tensor, declared.dtype, &declared.shape));
    size_t size = hr_tensor_bytes(tensor);
    if (!size) return HR_OK;
    HR_TRY(read_bytes(from, tensor->data, size));
    hr_swap_bytes(tensor->data, size, hr_dtype_size(tensor->dtype));
    return HR_OK;
}

static hr_status read_gzipped(const hr_buffer *file, hr_tensor *tensor) {
    hr_inflater inflater;
    hr_status status = hr_inflater_open(&inflater, file->data, file->size, true);
    if (status == HR_OK) status = read_tensor(&(source){file, &inflater}, tensor);
    return hr_inflater_close(&inflater, status);
}

bool hr_idx_matches(const hr_buffer *file) {
    return hr_gzip_matches(file) ||
           (file->size >= WORD_SIZE && dtype_of_signature(file->data) != HR_NO_DTYPE);
}

hr_status hr_idx_read(const hr_buffer *file, hr_tensor **out_tensor) {
    hr_tensor *tensor;
    HR_TRY(hr_tensor_new(&tensor));
    hr_status status =
        hr_gzip_matches(file) ? read_gzipped(file, tensor) : read_tensor(&(source){file}, tensor);
    if (status == HR_OK)
        *out_tensor = tensor;
    else
        hr_tensor_release(tensor);
    return status;
}
