#include "formats/tensors/inflate.h"

#include <inttypes.h>

#include "base/memory.h"

enum { GZIP_WRAPPER = 16 };

static void *allocate_for_zlib(void *unused, unsigned count, unsigned size) {
    return hr_alloc(count, size);
}

static void free_for_zlib(void *unused, void *memory) {
    hr_free(memory);
}

/* zlib counts in 32 bits. */
static unsigned chunk_of(size_t left) {
    return left < UINT32_MAX ? (unsigned)left : UINT32_MAX;
}

static bool starts_gzip(const uint8_t *bytes, size_t size) {
    return size >= 2 && bytes[0] == 0x1f && bytes[1] == 0x8b;
}

static hr_status unreadable(const char *cause) {
    return hr_fail(HR_BAD_FILE, "the compressed data cannot be read: %s", cause);
}

bool hr_gzip_matches(const hr_buffer *file) {
    return starts_gzip(file->data, file->size);
}

hr_status hr_inflater_open(hr_inflater *inflater, const void *data, size_t size, bool is_gzip) {
    *inflater =
        (hr_inflater){{.next_in = data, .zalloc = allocate_for_zlib, .zfree = free_for_zlib},
                      (const uint8_t *)data + size,
                      is_gzip};
    int window = is_gzip ? MAX_WBITS + GZIP_WRAPPER : -MAX_WBITS;
    if (inflateInit2(&inflater->stream, window) == Z_OK) return HR_OK;
    return hr_fail(HR_NO_MEMORY, "out of memory while starting to decompress");
}

/* Stops early only at the end of the data. */
static hr_status read_up_to(hr_inflater *inflater, uint8_t *bytes, size_t size, size_t *out_size) {
    z_stream *stream = &inflater->stream;
    for (*out_size = 0; *out_size < size && !inflater->has_ended;) {
        stream->next_out = bytes + *out_size;
        stream->avail_out = chunk_of(size - *out_size);
        stream->avail_in = chunk_of((size_t)(inflater->end - stream->next_in));
        int result = inflate(stream, Z_NO_FLUSH);
        *out_size = (size_t)(stream->next_out - bytes);
        if (result == Z_OK) continue;
        if (result == Z_MEM_ERROR) return HR_NO_MEMORY;
        if (result != Z_STREAM_END)
            return unreadable(stream->msg ? stream->msg : "it is truncated");
        if (inflater->is_gzip &&
            starts_gzip(stream->next_in, (size_t)(inflater->end - stream->next_in)))
            inflateReset(stream);
        else
            inflater->has_ended = true;
    }
    return HR_OK;
}

hr_status hr_inflater_read(hr_inflater *inflater, void *bytes, size_t size) {
    size_t found;
    HR_TRY(read_up_to(inflater, bytes, size, &found));
    return found == size ? HR_OK : unreadable("it is shorter than its header says");
}

hr_status hr_inflater_close(hr_inflater *inflater, hr_status status) {
    uint8_t byte;
    size_t surplus = 0;
    if (status == HR_OK) status = read_up_to(inflater, &byte, 1, &surplus);
    inflateEnd(&inflater->stream);
    return surplus ? unreadable("it is longer than its header says") : status;
}

hr_status hr_check_inflated_size(uint64_t size) {
    if (size <= HR_MAX_INFLATED_BYTES) return HR_OK;
    return hr_fail(HR_UNSUPPORTED,
                   "the file expands past the limit of %" PRIu64 " GiB; save it uncompressed",
                   HR_MAX_INFLATED_BYTES >> 30);
}
