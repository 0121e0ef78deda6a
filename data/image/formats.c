/* Telling an image's format by its content. */
#include <errno.h>
#include <headrace_data.h>
#include <stdio.h>
#include <sys/stat.h>

#include "image/decoders.h"

enum { HEAD_SIZE = 18 };

/* In a signature, ? stands for any byte. Those without a decoder are here to be named. */
#define SIGNATURE(text) text, sizeof(text) - 1
static const struct image_format {
    const char *name, *signature;
    size_t length;
    hr_status (*decode)(encoded_image *file, hrd_image *image);
} formats[] = {
    {"JPEG", SIGNATURE("\xff\xd8\xff"), hrd_decode_jpeg},
    {"PNG", SIGNATURE("\x89PN"), hrd_decode_png},
    {"WebP", SIGNATURE("RIFF????WEBP"), hrd_decode_webp},
    {"BMP", SIGNATURE("BM?????????????\0\0\0"), hrd_decode_bmp},
    {"GIF", SIGNATURE("GIF8?a"), hrd_decode_gif},
    {"TIFF", SIGNATURE("II*\0"), hrd_decode_tiff},
    {"TIFF", SIGNATURE("MM\0*"), hrd_decode_tiff},
    {"TIFF", SIGNATURE("II+\0\b\0"), hrd_decode_tiff},
    {"TIFF", SIGNATURE("MM\0+\0\b"), hrd_decode_tiff},
    {"HEIC", SIGNATURE("????ftyphei")},
    {"HEIF", SIGNATURE("????ftypmif1")},
    {"AVIF", SIGNATURE("????ftypavi")},
    {"JPEG 2000", SIGNATURE("\0\0\0\fjP  ")},
    {"JPEG XL", SIGNATURE("\0\0\0\fJXL ")},
    {"JPEG XL", SIGNATURE("\xff\n")},
};

static const struct image_format *match_format(const uint8_t *bytes, size_t size) {
    for (const struct image_format *format = formats; format < formats + COUNT_OF(formats);
         format++) {
        size_t same = 0;
        while (same < format->length && same < size &&
               (format->signature[same] == '?' || (uint8_t)format->signature[same] == bytes[same]))
            same++;
        if (same == format->length) return format;
    }
    return NULL;
}

/* NULL for anything but a regular file, since opening a pipe could wait for ever. */
static const struct image_format *find_format(const char *path) {
    struct stat facts;
    FILE *file = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "rbe") : NULL;
    if (!file) return NULL;
    uint8_t head[HEAD_SIZE];
    size_t size = fread(head, 1, sizeof head, file);
    fclose(file);
    return match_format(head, size);
}

bool hr_image_probe(const char *path) {
    const struct image_format *format = path ? find_format(path) : NULL;
    return format && format->decode;
}

const char *hrd_unreadable_format(const char *path) {
    const struct image_format *format = find_format(path);
    return format && !format->decode ? format->name : NULL;
}

size_t hrd_take_bytes(encoded_image *file, void *bytes, size_t size) {
    if (file->position >= file->size) return 0;
    if (size > file->size - file->position) size = file->size - file->position;
    memcpy(bytes, file->bytes + file->position, size);
    file->position += size;
    return size;
}

static hr_status read_bytes(encoded_image *file, size_t size) {
    if (!(file->bytes = hrd_alloc(size, 1))) return HR_NO_MEMORY;
    FILE *stream = fopen(file->path, "rbe");
    if (!stream) return hrd_fail(HR_IO_ERROR, "cannot open %s: %s", file->path, strerror(errno));
    file->size = fread(file->bytes, 1, size, stream);
    int cause = ferror(stream) ? errno : 0;
    fclose(stream);
    return cause ? hrd_fail(HR_IO_ERROR, "cannot read %s: %s", file->path, strerror(cause)) : HR_OK;
}

hr_status hrd_read_image(const char *path, hrd_image *image) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return hrd_fail(HR_IO_ERROR, "cannot open %s: %s", path, strerror(errno));
    const struct image_format *format = find_format(path);
    if (!format) return hrd_reject("%s is no image; expected " IMAGE_FORMATS, path);
    if (!format->decode)
        return hrd_fail(HR_UNSUPPORTED, "%s is an image in %s format; convert it to " IMAGE_FORMATS,
                        path, format->name);
    encoded_image file = {path, format->name};
    hr_status status = read_bytes(&file, (size_t)facts.st_size);
    if (status == HR_OK) status = format->decode(&file, image);
    if (status == HR_OK && (!image->height || !image->width))
        status = unreadable_image(&file, "it has no pixels");
    free(file.bytes);
    return status;
}
