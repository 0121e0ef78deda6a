#include "formats/tensors/zip.h"

#include <jansson.h>
#include <string.h>
#include <zlib.h>

#include "formats/tensors/little_endian.h"

enum {
    PLAIN_VERSION = 20,
    ZIP64_VERSION = 45,
    UTF8_FLAG = 1 << 11,
    FIRST_DATE = 1 << 5 | 1, /* 1 January 1980, so that equal content gives equal files */
    ZIP64_END_BODY_SIZE = 44
};

typedef struct record {
    uint8_t bytes[128];
    size_t size;
} record;

static void put(record *to, size_t width, uint64_t value) {
    hr_store_little(to->bytes + to->size, width, value);
    to->size += width;
}

static uint64_t at_most(uint64_t value, uint64_t limit) {
    return value < limit ? value : limit;
}

static bool needs_zip64(const hr_zip_member *member) {
    return member->size >= UINT32_MAX || member->offset >= UINT32_MAX;
}

/* Readers refuse a whole archive if one name is wrongly marked as UTF-8. */
static bool is_utf8(const char *text) {
    json_t *string = json_string(text);
    bool is_valid = string != NULL;
    json_decref(string);
    return is_valid;
}

/* A local header and a directory entry differ only at their ends. */
static hr_status write_header(hr_output_file *file, const hr_zip_member *member, bool is_entry) {
    record header = {0}, extra = {0};
    bool is_wide = needs_zip64(member);
    if (is_wide) {
        put(&extra, 2, HR_ZIP64_EXTRA);
        put(&extra, 2, is_entry ? 24 : 16);
        put(&extra, 8, member->size);
        put(&extra, 8, member->stored_size);
        if (is_entry) put(&extra, 8, member->offset);
    }
    put(&header, 4, is_entry ? HR_ZIP_DIRECTORY_ENTRY : HR_ZIP_LOCAL_HEADER);
    if (is_entry) put(&header, 2, ZIP64_VERSION);
    put(&header, 2, is_wide ? ZIP64_VERSION : PLAIN_VERSION);
    put(&header, 2, is_utf8(member->name) ? UTF8_FLAG : 0);
    put(&header, 4, 0); /* stored, at midnight */
    put(&header, 2, FIRST_DATE);
    put(&header, 4, member->crc);
    put(&header, 4, is_wide ? UINT32_MAX : member->stored_size);
    put(&header, 4, is_wide ? UINT32_MAX : member->size);
    put(&header, 2, strlen(member->name));
    put(&header, 2, extra.size);
    if (is_entry) {
        put(&header, 2, 0); /* no comment */
        put(&header, 8, 0); /* disk and attributes */
        put(&header, 4, is_wide ? UINT32_MAX : member->offset);
    }
    HR_TRY(hr_output_write(file, header.bytes, header.size));
    HR_TRY(hr_output_write(file, member->name, strlen(member->name)));
    return hr_output_write(file, extra.bytes, extra.size);
}

hr_status hr_zip_write_member(hr_output_file *file, hr_zip *zip, const char *name,
                              const hr_zip_part *parts, size_t part_count) {
    size_t length = strlen(name);
    if (length > UINT16_MAX)
        return hr_fail(HR_UNSUPPORTED, "a name of %zu bytes is past zip's limit of 65535", length);
    hr_zip_member member = {.name = hr_pool_text(&zip->names, name, length), .offset = file->size};
    if (!member.name) return HR_NO_MEMORY;
    for (size_t i = 0; i < part_count; i++) {
        if (parts[i].size) member.crc = (uint32_t)crc32_z(member.crc, parts[i].data, parts[i].size);
        member.size += parts[i].size;
    }
    member.stored_size = member.size;
    HR_TRY(hr_reserve(&zip->members, &zip->capacity, zip->count + 1, sizeof member));
    zip->members[zip->count++] = member;

    HR_TRY(write_header(file, &member, false));
    for (size_t i = 0; i < part_count; i++)
        HR_TRY(hr_output_write(file, parts[i].data, parts[i].size));
    return HR_OK;
}

static void put_zip64_end(record *end, uint64_t count, uint64_t offset, uint64_t size) {
    put(end, 4, HR_ZIP64_END);
    put(end, 8, ZIP64_END_BODY_SIZE);
    put(end, 2, ZIP64_VERSION);
    put(end, 2, ZIP64_VERSION);
    put(end, 8, 0); /* disks */
    put(end, 8, count);
    put(end, 8, count);
    put(end, 8, size);
    put(end, 8, offset);

    put(end, 4, HR_ZIP64_LOCATOR);
    put(end, 4, 0); /* disk */
    put(end, 8, offset + size);
    put(end, 4, 1); /* disks in all */
}

hr_status hr_zip_write_directory(hr_output_file *file, const hr_zip *zip) {
    uint64_t offset = file->size;
    for (size_t i = 0; i < zip->count; i++) HR_TRY(write_header(file, &zip->members[i], true));
    uint64_t size = file->size - offset;

    record end = {0};
    if (zip->count >= UINT16_MAX || file->size >= UINT32_MAX)
        put_zip64_end(&end, zip->count, offset, size);
    put(&end, 4, HR_ZIP_END);
    put(&end, 4, 0); /* disks */
    put(&end, 2, at_most(zip->count, UINT16_MAX));
    put(&end, 2, at_most(zip->count, UINT16_MAX));
    put(&end, 4, at_most(size, UINT32_MAX));
    put(&end, 4, at_most(offset, UINT32_MAX));
    put(&end, 2, 0); /* no comment */
    return hr_output_write(file, end.bytes, end.size);
}
