/* Zip archives, zip64 included, as far as .npz needs them. Messages name no file. */
#ifndef HR_FORMATS_TENSORS_ZIP_H
#define HR_FORMATS_TENSORS_ZIP_H

#include "base/buffer.h"
#include "base/output_file.h"
#include "base/pool.h"

enum {
    HR_ZIP_LOCAL_HEADER = 0x04034b50,
    HR_ZIP_DIRECTORY_ENTRY = 0x02014b50,
    HR_ZIP_END = 0x06054b50,
    HR_ZIP64_END = 0x06064b50,
    HR_ZIP64_LOCATOR = 0x07064b50,
    HR_ZIP64_EXTRA = 1
};

typedef struct hr_zip_member {
    const char *name;
    uint64_t size, stored_size;
    uint64_t offset; /* of its local header */
    uint32_t crc;
    bool is_deflated;
} hr_zip_member;

/* The directory of an archive. Starts as {0}, and is to be cleared even after a failure. */
typedef struct hr_zip {
    hr_zip_member *members;
    size_t count, capacity;
    hr_pool names;
} hr_zip;

void hr_zip_clear(hr_zip *zip);

bool hr_zip_matches(const hr_buffer *file);
hr_status hr_zip_list(const hr_buffer *file, hr_zip *out_zip);
/* A new, read-only buffer with a member's content, whose checksum is right. It may point into
 * `file`, which it then keeps alive. */
hr_status hr_zip_extract(hr_buffer *file, const hr_zip_member *member, hr_buffer **out_content);

typedef struct hr_zip_part {
    const void *data;
    size_t size;
} hr_zip_part;

/* Writes a stored member that is the parts joined, and lists it in `zip`. */
hr_status hr_zip_write_member(hr_output_file *file, hr_zip *zip, const char *name,
                              const hr_zip_part *parts, size_t part_count);
/* Ends the archive. */
hr_status hr_zip_write_directory(hr_output_file *file, const hr_zip *zip);

#endif
