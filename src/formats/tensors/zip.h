/* Zip archives, through libzip, as far as .npz needs them. Messages name no file. */
#ifndef HR_FORMATS_TENSORS_ZIP_H
#define HR_FORMATS_TENSORS_ZIP_H

#include "base/buffer.h"

typedef struct hr_zip_member {
    const char *name;
    struct zip *archive;
    uint64_t index, size;
} hr_zip_member;

/* The directory of an archive. Starts as {0}, and is to be cleared even after a failure. */
typedef struct hr_zip {
    struct zip *archive;
    hr_zip_member *members;
    size_t count;
} hr_zip;

void hr_zip_clear(hr_zip *zip);

bool hr_zip_matches(const hr_buffer *file);
/* `file` must outlive the directory. */
hr_status hr_zip_list(const hr_buffer *file, hr_zip *out_zip);
/* A new buffer with a member's content, whose checksum is right. */
hr_status hr_zip_extract(hr_buffer *file, const hr_zip_member *member, hr_buffer **out_content);

/* A member to write: its head, then its body. */
typedef struct hr_zip_content {
    const char *name;
    const void *head, *body;
    size_t head_size, body_size;
} hr_zip_content;

/* Members are stored as they are. On failure a file that was at `path` stays whole. */
hr_status hr_zip_write(const hr_zip_content *members, size_t count, const char *path);

#endif
