#include "image/decoders.h"

#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#ifndef __clang_analyzer__
#define STB_IMAGE_IMPLEMENTATION
#else
#undef STB_IMAGE_STATIC
#endif
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_image.h>

/* stb_image takes zeros for the bytes past the end, so the reader notes when it asks for any. */
typedef struct reader {
    encoded_image *file;
    bool is_truncated;
} reader;

static int read_bytes(void *user, char *bytes, int size) {
    reader *from = user;
    size_t count = hrd_take_bytes(from->file, bytes, (size_t)size);
    from->is_truncated |= count == 0;
    return (int)count;
}

static void skip_bytes(void *user, int count) {
    ((reader *)user)->file->position += (size_t)count;
}

static int is_at_end(void *user) {
    const encoded_image *file = ((reader *)user)->file;
    return file->position >= file->size;
}

hr_status hrd_decode_bmp(encoded_image *file, hrd_image *image) {
    static const stbi_io_callbacks callbacks = {read_bytes, skip_bytes, is_at_end};
    reader from = {file};
    int width, height, channels;
    /* A negative height means that the rows run from the top. */
    if (stbi_info_from_callbacks(&callbacks, &from, &width, &height, &channels))
        TRY(hrd_check_image_size(file->path, llabs(height), llabs(width)));
    file->position = 0;
    *image = (hrd_image){.channels = COLOURS};
    image->samples = stbi_load_from_callbacks(&callbacks, &from, &image->width, &image->height,
                                              &channels, COLOURS);
    if (from.is_truncated) return unreadable_image(file, "the file is truncated");
    if (image->samples) return HR_OK;
    return unreadable_image(file, stbi_failure_reason() ? stbi_failure_reason() : "it is corrupt");
}
