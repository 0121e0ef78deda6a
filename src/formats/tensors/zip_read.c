#include "formats/tensors/zip.h"

#include <inttypes.h>
#include <string.h>

#include "formats/tensors/inflate.h"
#include "formats/tensors/little_endian.h"

enum { END_SIZE = 22, LOCATOR_SIZE = 20, STORED = 0, DEFLATED = 8, ENCRYPTED_FLAG = 1 };

/* Reading past the end gives zeros and is remembered, so that a record is checked once. */
typedef struct cursor {
    const uint8_t *data;
    uint64_t size, position;
    bool overran;
} cursor;

static cursor cursor_at(const hr_buffer *file, uint64_t position) {
    return (cursor){file->data, file->size, position};
}

static const uint8_t *take_bytes(cursor *at, uint64_t size) {
    at->overran |= at->position > at->size || size > at->size - at->position;
    if (at->overran) return NULL;
    at->position += size;
    return at->data + at->position - size;
}

static uint64_t take(cursor *at, size_t width) {
    const uint8_t *bytes = take_bytes(at, width);
    return bytes ? hr_load_little(bytes, width) : 0;
}

static hr_status corrupt(const char *part) {
    return hr_fail(HR_BAD_FILE, "the zip archive is truncated or corrupt: its %s cannot be read",
                   part);
}

/* The end record is followed only by a comment of up to 65,535 bytes. */
static hr_status find_end(const hr_buffer *file, uint64_t *out_position) {
    for (size_t back = END_SIZE; back <= file->size && back <= END_SIZE + UINT16_MAX; back++) {
        const uint8_t *record = (const uint8_t *)file->data + file->size - back;
        if (hr_load_little(record, 4) != HR_ZIP_END) continue;
        if (hr_load_little(record + END_SIZE - 2, 2) > back - END_SIZE) continue;
        *out_position = file->size - back;
        return HR_OK;
    }
    return corrupt("end record");
}

static hr_status find_directory(const hr_buffer *file, uint64_t *out_count, uint64_t *out_offset) {
    uint64_t end;
    HR_TRY(find_end(file, &end));
    cursor locator = cursor_at(file, end - LOCATOR_SIZE);
    bool is_zip64 = take(&locator, 4) == HR_ZIP64_LOCATOR;
    take(&locator, 4); /* disk */
    cursor at = cursor_at(file, is_zip64 ? take(&locator, 8) : end);
    if (take(&at, 4) != (is_zip64 ? HR_ZIP64_END : HR_ZIP_END)) return corrupt("end record");
    take_bytes(&at, is_zip64 ? 28 : 6); /* versions and disks */
    *out_count = take(&at, is_zip64 ? 8 : 2);
    take(&at, is_zip64 ? 8 : 4); /* the directory's size */
    *out_offset = take(&at, is_zip64 ? 8 : 4);
    return at.overran ? corrupt("end record") : HR_OK;
}

/* A 32-bit field that is all ones has its value in the zip64 extra field. */
static hr_status widen_fields(cursor extra, hr_zip_member *member) {
    while (extra.size - extra.position >= 4 && !extra.overran) {
        uint64_t tag = take(&extra, 2), size = take(&extra, 2);
        cursor field = {take_bytes(&extra, size), size};
        if (tag != HR_ZIP64_EXTRA || !field.data) continue;
        if (member->size == UINT32_MAX) member->size = take(&field, 8);
        if (member->stored_size == UINT32_MAX) member->stored_size = take(&field, 8);
        if (member->offset == UINT32_MAX) member->offset = take(&field, 8);
        return field.overran ? corrupt("directory") : HR_OK;
    }
    return HR_OK;
}

static hr_status read_entry(cursor *at, hr_pool *names, hr_zip_member *member) {
    if (take(at, 4) != HR_ZIP_DIRECTORY_ENTRY) return corrupt("directory");
    take(at, 4); /* versions */
    uint64_t flags = take(at, 2), method = take(at, 2);
    take(at, 4); /* time */
    member->crc = (uint32_t)take(at, 4);
    member->stored_size = take(at, 4);
    member->size = take(at, 4);
    uint64_t name_size = take(at, 2), extra_size = take(at, 2), comment_size = take(at, 2);
    take(at, 8); /* disk and attributes */
    member->offset = take(at, 4);
    const uint8_t *name = take_bytes(at, name_size), *extra = take_bytes(at, extra_size);
    if (!take_bytes(at, comment_size) || !name || !extra) return corrupt("directory");

    member->name = hr_pool_text(names, (const char *)name, name_size);
    if (!member->name) return HR_NO_MEMORY;
    if (flags & ENCRYPTED_FLAG)
        return hr_fail(HR_UNSUPPORTED, "member '%s' is encrypted", member->name);
    if (method != STORED && method != DEFLATED)
        return hr_fail(HR_UNSUPPORTED,
                       "member '%s' uses compression method %" PRIu64
                       "; expected stored or deflated",
                       member->name, method);
    member->is_deflated = method == DEFLATED;
    return widen_fields((cursor){extra, extra_size}, member);
}

/* Members that share bytes, or claim more than they can hold, would let a small file take any
 * amount of memory. */
static hr_status check_sizes(const hr_buffer *file, const hr_zip *zip) {
    uint64_t unclaimed = file->size, inflated = 0;
    for (size_t i = 0; i < zip->count; i++) {
        const hr_zip_member *member = &zip->members[i];
        bool is_possible = member->is_deflated
                               ? member->size / HR_MAX_DEFLATE_RATIO <= member->stored_size
                               : member->size == member->stored_size;
        if (member->stored_size > unclaimed || !is_possible)
            return hr_fail(HR_BAD_FILE,
                           "member '%s' claims %" PRIu64 " bytes, which the archive cannot hold",
                           member->name, member->size);
        unclaimed -= member->stored_size;
        if (member->is_deflated) inflated += member->size;
    }
    return hr_check_inflated_size(inflated);
}

void hr_zip_clear(hr_zip *zip) {
    hr_free(zip->members);
    hr_pool_free(&zip->names);
    *zip = (hr_zip){0};
}

bool hr_zip_matches(const hr_buffer *file) {
    cursor at = cursor_at(file, 0);
    uint64_t signature = take(&at, 4);
    return signature == HR_ZIP_LOCAL_HEADER || signature == HR_ZIP_END;
}

hr_status hr_zip_list(const hr_buffer *file, hr_zip *out_zip) {
    uint64_t count, offset;
    HR_TRY(find_directory(file, &count, &offset));
    cursor at = cursor_at(file, offset);
    for (; out_zip->count < count; out_zip->count++) {
        HR_TRY(hr_reserve(&out_zip->members, &out_zip->capacity, out_zip->count + 1,
                          sizeof(hr_zip_member)));
        HR_TRY(read_entry(&at, &out_zip->names, &out_zip->members[out_zip->count]));
    }
    return check_sizes(file, out_zip);
}

static hr_status inflate_member(const uint8_t *stored, const hr_zip_member *member, void *content) {
    hr_inflater inflater;
    hr_status status = hr_inflater_open(&inflater, stored, member->stored_size, false);
    if (status == HR_OK) status = hr_inflater_read(&inflater, content, member->size);
    return hr_inflater_close(&inflater, status);
}

static void release_archive(void *file) {
    hr_buffer_release(file);
}

hr_status hr_zip_extract(hr_buffer *file, const hr_zip_member *member, hr_buffer **out_content) {
    cursor at = cursor_at(file, member->offset);
    if (take(&at, 4) != HR_ZIP_LOCAL_HEADER) return corrupt("member header");
    take_bytes(&at, 22); /* what the directory says too */
    uint64_t name_size = take(&at, 2), extra_size = take(&at, 2);
    take_bytes(&at, name_size + extra_size);
    const uint8_t *stored = take_bytes(&at, member->stored_size);
    if (!stored) return corrupt("data");

    hr_buffer *content;
    hr_status status = HR_OK;
    if (member->is_deflated) {
        HR_TRY(hr_buffer_create(member->size, &content));
        status = inflate_member(stored, member, content->data);
    } else {
        HR_TRY(hr_buffer_wrap((void *)stored, member->size, release_archive, file, &content));
        hr_buffer_retain(file);
    }
    if (status == HR_OK && crc32_z(0, content->data, content->size) != member->crc)
        status = hr_fail(HR_BAD_FILE, "the data is corrupt: its checksum is wrong");
    if (status != HR_OK) {
        hr_buffer_release(content);
        return status;
    }
    *out_content = content;
    return HR_OK;
}
