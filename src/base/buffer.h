/* Reference-counted bytes: our own, a mapped file's, or the caller's. */
#ifndef HR_BASE_BUFFER_H
#define HR_BASE_BUFFER_H

#include <stdatomic.h>

#include "base/error.h"

typedef enum hr_buffer_origin {
    HR_BUFFER_OWNED,
    HR_BUFFER_MAPPED,
    HR_BUFFER_FOREIGN,
    HR_BUFFER_GROWING /* ours, and only ever appended to: see tensor/growing.h */
} hr_buffer_origin;

typedef struct hr_buffer {
    atomic_int references;
    hr_buffer_origin origin;
    void *data;
    size_t size;
    void (*on_release)(void *owner); /* of a foreign buffer; may be NULL */
    void *owner;
} hr_buffer;

/* Uninitialised and aligned. */
hr_status hr_buffer_create(size_t size, hr_buffer **out_buffer);
hr_status hr_buffer_wrap(void *data, size_t size, void (*on_release)(void *), void *owner,
                         hr_buffer **out_buffer);
/* Maps a private copy of a whole file, read-only. The message of a failure names the path. */
hr_status hr_buffer_map(const char *path, hr_buffer **out_buffer);

/* Both accept NULL. */
hr_buffer *hr_buffer_retain(hr_buffer *buffer);
void hr_buffer_release(hr_buffer *buffer);

/* Gives the pages of a range of a mapped file back to the system; they return when next read.
 * Does nothing for other buffers. */
void hr_buffer_drop_pages(const hr_buffer *buffer, const void *start, size_t size);

#endif
