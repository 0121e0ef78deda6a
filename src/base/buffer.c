#include "base/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/snapshot.h"

hr_status hr_buffer_wrap(void *data, size_t size, void (*on_release)(void *), void *owner,
                         hr_buffer **out_buffer) {
    hr_buffer *buffer = hr_alloc(1, sizeof *buffer);
    if (!buffer) return HR_NO_MEMORY;
    *buffer = (hr_buffer){1, HR_BUFFER_FOREIGN, data, size, on_release, owner};
    *out_buffer = buffer;
    return HR_OK;
}

hr_status hr_buffer_create(size_t size, hr_buffer **out_buffer) {
    void *data = hr_alloc_aligned(size);
    if (!data || hr_buffer_wrap(data, size, hr_free, data, out_buffer) != HR_OK) {
        hr_free(data);
        return HR_NO_MEMORY;
    }
    (*out_buffer)->origin = HR_BUFFER_OWNED;
    return HR_OK;
}

static hr_status map_descriptor(int file, const char *path, hr_buffer **out_buffer) {
    struct stat facts;
    if (fstat(file, &facts) != 0)
        return hr_fail(HR_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return hr_fail(HR_IO_ERROR, "%s is %s; expected a file", path,
                       S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
    size_t size = (size_t)facts.st_size;
    if (size == 0) return hr_buffer_create(0, out_buffer);
    void *data;
    HR_TRY(hr_snapshot_map(file, &facts, path, &data));
    if (hr_buffer_wrap(data, size, NULL, NULL, out_buffer) != HR_OK) {
        munmap(data, size);
        return HR_NO_MEMORY;
    }
    (*out_buffer)->origin = HR_BUFFER_MAPPED;
    return HR_OK;
}

hr_status hr_buffer_map(const char *path, hr_buffer **out_buffer) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block the open */
    if (file < 0) return hr_fail(HR_IO_ERROR, "cannot open %s: %s", path, strerror(errno));
    hr_status status = map_descriptor(file, path, out_buffer);
    close(file);
    return status;
}

hr_buffer *hr_buffer_retain(hr_buffer *buffer) {
    if (buffer) atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

void hr_buffer_release(hr_buffer *buffer) {
    if (!buffer || atomic_fetch_sub(&buffer->references, 1) != 1) return;
    if (buffer->origin == HR_BUFFER_MAPPED) munmap(buffer->data, buffer->size);
    if (buffer->on_release) buffer->on_release(buffer->owner);
    hr_free(buffer);
}

void hr_buffer_drop_pages(const hr_buffer *buffer, const void *start, size_t size) {
    if (!buffer || buffer->origin != HR_BUFFER_MAPPED) return;
    size_t into_page = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)start - into_page, size + into_page, MADV_DONTNEED);
}
