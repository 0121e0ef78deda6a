#include "formats/tensors/zip.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <zip.h>

#include "base/memory.h"
#include "base/output_file.h"
#include "formats/tensors/inflate.h"

enum { SIGNATURE_SIZE = 4, FIRST_DATE = 1 << 5 | 1 /* 1 January 1980 */ };

static const char empty_archive[22] = "PK\5\6";

static hr_status unreadable(zip_error_t *error) {
    int code = zip_error_code_zip(error);
    if (code == ZIP_ER_MEMORY) return hr_fail(HR_NO_MEMORY, "out of memory in a zip archive");
    if (code == ZIP_ER_CRC)
        return hr_fail(HR_BAD_FILE, "the data is corrupt: its checksum is wrong");
    return hr_fail(HR_BAD_FILE, "the zip archive is truncated or corrupt: %s",
                   zip_error_strerror(error));
}

void hr_zip_clear(hr_zip *zip) {
    zip_discard(zip->archive);
    hr_free(zip->members);
    *zip = (hr_zip){0};
}

bool hr_zip_matches(const hr_buffer *file) {
    return file->size >= SIGNATURE_SIZE && (memcmp(file->data, "PK\3\4", SIGNATURE_SIZE) == 0 ||
                                            memcmp(file->data, empty_archive, SIGNATURE_SIZE) == 0);
}

/* Members that share bytes, or claim more than they can hold, would let a small file take any
 * amount of memory. */
static hr_status check_member(const zip_stat_t *facts, uint64_t *unclaimed, uint64_t *inflated) {
    bool is_deflated = facts->comp_method == ZIP_CM_DEFLATE;
    if (facts->encryption_method != ZIP_EM_NONE)
        return hr_fail(HR_UNSUPPORTED, "member '%s' is encrypted", facts->name);
    if (!is_deflated && facts->comp_method != ZIP_CM_STORE)
        return hr_fail(HR_UNSUPPORTED,
                       "member '%s' uses compression method %d; expected stored or deflated",
                       facts->name, facts->comp_method);
    bool is_possible = is_deflated ? facts->size / HR_MAX_DEFLATE_RATIO <= facts->comp_size
                                   : facts->size == facts->comp_size;
    if (facts->comp_size > *unclaimed || !is_possible)
        return hr_fail(HR_BAD_FILE,
                       "member '%s' claims %" PRIu64 " bytes, which the archive cannot hold",
                       facts->name, facts->size);
    *unclaimed -= facts->comp_size;
    if (is_deflated) *inflated += facts->size;
    return hr_check_inflated_size(*inflated);
}

/* Takes `source`, which may be NULL after a failure that `error` holds. */
static hr_status open_archive(zip_source_t *source, int flags, zip_error_t *error,
                              zip_t **out_archive) {
    *out_archive = source ? zip_open_from_source(source, flags, error) : NULL;
    hr_status status = *out_archive ? HR_OK : unreadable(error);
    if (!*out_archive) zip_source_free(source);
    zip_error_fini(error);
    return status;
}

hr_status hr_zip_list(const hr_buffer *file, hr_zip *out_zip) {
    zip_error_t error;
    zip_error_init(&error);
    HR_TRY(open_archive(zip_source_buffer_create(file->data, file->size, 0, &error), ZIP_RDONLY,
                        &error, &out_zip->archive));
    zip_t *archive = out_zip->archive;
    size_t count = (size_t)zip_get_num_entries(archive, 0);
    if (!(out_zip->members = hr_alloc(count, sizeof(hr_zip_member)))) return HR_NO_MEMORY;
    uint64_t unclaimed = file->size, inflated = 0;
    for (size_t i = 0; i < count; i++) {
        zip_stat_t facts;
        if (zip_stat_index(archive, i, ZIP_FL_ENC_RAW, &facts) != 0)
            return unreadable(zip_get_error(archive));
        HR_TRY(check_member(&facts, &unclaimed, &inflated));
        out_zip->members[out_zip->count++] = (hr_zip_member){facts.name, archive, i, facts.size};
    }
    return HR_OK;
}

/* The checksum is compared by the read that meets the end. */
static hr_status read_content(zip_file_t *stream, hr_buffer *content) {
    char surplus;
    if (zip_fread(stream, content->data, content->size) == (zip_int64_t)content->size &&
        zip_fread(stream, &surplus, 1) == 0)
        return HR_OK;
    if (zip_error_code_zip(zip_file_get_error(stream)) != ZIP_ER_OK)
        return unreadable(zip_file_get_error(stream));
    return hr_fail(HR_BAD_FILE, "the data is corrupt: its length is not what its header says");
}

hr_status hr_zip_extract(hr_buffer *file, const hr_zip_member *member, hr_buffer **out_content) {
    zip_file_t *stream = zip_fopen_index(member->archive, member->index, 0);
    if (!stream) return unreadable(zip_get_error(member->archive));
    hr_buffer *content = NULL;
    hr_status status = hr_buffer_create(member->size, &content);
    if (status == HR_OK) status = read_content(stream, content);
    zip_fclose(stream);
    hr_buffer_drop_pages(file, file->data, file->size);
    if (status == HR_OK)
        *out_content = content;
    else
        hr_buffer_release(content);
    return status;
}

typedef struct destination {
    FILE *stream;
    zip_error_t error;
} destination;

/* Makes libzip write to a stream, as to a file that is not there yet. */
static zip_int64_t serve_archive(void *user, void *data, zip_uint64_t size,
                                 zip_source_cmd_t order) {
    destination *to = user;
    const zip_source_args_seek_t *seek = data;
    zip_int64_t result = 0;
    if (order == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_WRITABLE;
    if (order == ZIP_SOURCE_ERROR) return zip_error_to_data(&to->error, data, size);
    if (order == ZIP_SOURCE_STAT) {
        zip_error_set(&to->error, ZIP_ER_READ, ENOENT);
        return -1;
    }
    if (order == ZIP_SOURCE_WRITE)
        result = fwrite(data, 1, size, to->stream) == size ? (zip_int64_t)size : -1;
    if (order == ZIP_SOURCE_SEEK_WRITE) result = fseeko(to->stream, seek->offset, seek->whence);
    if (order == ZIP_SOURCE_TELL_WRITE) result = ftello(to->stream);
    if (result < 0) zip_error_set(&to->error, ZIP_ER_WRITE, errno);
    return result;
}

/* With a fixed date, equal content gives equal files. */
static bool add_member(zip_t *archive, const hr_zip_content *member) {
    zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)member->head, member->head_size},
                                     {(zip_uint8_t *)member->body, member->body_size}};
    zip_source_t *source = zip_source_buffer_fragment(archive, parts, member->body_size ? 2 : 1, 0);
    zip_int64_t index = source ? zip_file_add(archive, member->name, source, ZIP_FL_ENC_GUESS) : -1;
    if (index < 0) zip_source_free(source);
    return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_dostime(archive, index, 0, FIRST_DATE, 0) == 0;
}

static hr_status write_members(const hr_output_file *file, const hr_zip_content *members,
                               size_t count) {
    destination to = {file->stream};
    zip_error_t error;
    zip_error_init(&error);
    zip_t *archive;
    HR_TRY(open_archive(zip_source_function_create(serve_archive, &to, &error), ZIP_CREATE, &error,
                        &archive));
    size_t added = 0;
    while (added < count && add_member(archive, &members[added])) added++;
    if (added == count && zip_close(archive) == 0) return HR_OK;
    hr_set_message("cannot write %s: %s", file->path, zip_strerror(archive));
    zip_discard(archive);
    return HR_IO_ERROR;
}

hr_status hr_zip_write(const hr_zip_content *members, size_t count, const char *path) {
    for (size_t i = 0; i < count; i++)
        if (strlen(members[i].name) > UINT16_MAX)
            return hr_fail(HR_UNSUPPORTED, "a name of %zu bytes is past zip's limit of 65535",
                           strlen(members[i].name));
    hr_output_file file;
    HR_TRY(hr_output_open(&file, path));
    /* libzip writes no archive without members. */
    return hr_output_close(&file,
                           count ? write_members(&file, members, count)
                                 : hr_output_write(&file, empty_archive, sizeof empty_archive));
}
