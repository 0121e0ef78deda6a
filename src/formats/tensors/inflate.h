/* Reading deflated data from memory, a part at a time. */
#ifndef HR_FORMATS_TENSORS_INFLATE_H
#define HR_FORMATS_TENSORS_INFLATE_H

#define ZLIB_CONST
#include <zlib.h>

#include "base/buffer.h"

/* The most that one compressed file may expand to. */
#define HR_MAX_INFLATED_BYTES ((uint64_t)16 << 30)

enum { HR_MAX_DEFLATE_RATIO = 1032 /* the best that the format can do */ };

typedef struct hr_inflater {
    z_stream stream;
    const uint8_t *end; /* of the compressed data */
    bool is_gzip, has_ended;
} hr_inflater;

bool hr_gzip_matches(const hr_buffer *file);

/* Takes a raw stream, or gzip members one after another. Close it even after a failure. */
hr_status hr_inflater_open(hr_inflater *inflater, const void *data, size_t size, bool is_gzip);
/* Fails unless there are `size` more bytes. */
hr_status hr_inflater_read(hr_inflater *inflater, void *bytes, size_t size);
/* If `status` is HR_OK, fails unless all has been read and gzip's checksum is right. Returns the
 * first failure. */
hr_status hr_inflater_close(hr_inflater *inflater, hr_status status);

/* Refuses a file whose compressed parts expand to more than the limit. */
hr_status hr_check_inflated_size(uint64_t size);

#endif
