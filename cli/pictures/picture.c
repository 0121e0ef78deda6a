#include "pictures/picture.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "pictures/decoders.h"
#include "text.h"

enum { MAX_SIGNATURE_END = 12 };

/* Those without a decoder are here to be named in messages. */
static const struct picture_format {
    const char *name, *signature;
    size_t offset;
    picture (*decode)(FILE *file, const char *path);
} formats[] = {
    {"JPEG", "\xff\xd8\xff", 0, decode_jpeg},
    {"PNG", "\x89PN", 0, decode_png},
    {"WebP", "WEBP", 8},
    {"GIF", "GIF8"},
    {"BMP", "BM"},
    {"TIFF", "II*"},
    {"TIFF", "MM"},
    {"HEIC", "ftyphei", 4},
    {"AVIF", "ftypavif", 4},
};

void check_picture_size(const char *path, int64_t height, int64_t width) {
    if ((double)height * (double)width > MAX_PICTURE_PIXELS)
        fail("%s: a picture of %" PRId64 "x%" PRId64 " is past the limit of %d pixels", path,
             height, width, MAX_PICTURE_PIXELS);
}

picture create_picture(int height, int width, int channels, bool is_deep) {
    picture image = {height, width, channels, is_deep};
    image.samples = allocate(sample_index(&image, height, 0), is_deep ? 2 : 1);
    return image;
}

void replace_picture(picture *image, picture replacement) {
    free(image->samples);
    *image = replacement;
}

/* NULL for anything but a regular file, since opening a pipe could wait for ever. */
static const struct picture_format *find_format(const char *path) {
    struct stat facts;
    FILE *file = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "rb") : NULL;
    if (!file) return NULL;
    char start[MAX_SIGNATURE_END];
    size_t size = fread(start, 1, sizeof start, file);
    fclose(file);
    for (const struct picture_format *format = formats; format < formats + COUNT_OF(formats);
         format++) {
        size_t length = strlen(format->signature);
        if (format->offset + length <= size &&
            memcmp(start + format->offset, format->signature, length) == 0)
            return format;
    }
    return NULL;
}

bool is_picture_file(const char *path) {
    const struct picture_format *format = find_format(path);
    return format && format->decode;
}

void refuse_other_pictures(const char *path) {
    const struct picture_format *format = find_format(path);
    if (format && !format->decode)
        fail("%s is a picture in %s format; convert it to JPEG or PNG", path, format->name);
}

picture read_picture(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) fail("cannot open %s: %s", path, strerror(errno));
    const struct picture_format *format = find_format(path);
    if (!format || !format->decode) fail("%s is neither a JPEG nor a PNG picture", path);
    picture image = format->decode(file, path);
    fclose(file);
    return image;
}

void make_grey(picture *image) {
    if (image->channels == 1) return;
    size_t pixels = (size_t)image->height * (size_t)image->width;
    for (size_t i = 0; i < pixels; i++) {
        /* The weights of ITU-R BT.601, in 65536ths. */
        int64_t sum = 19595LL * get_sample(image, 3 * i) + 38470LL * get_sample(image, 3 * i + 1) +
                      7471LL * get_sample(image, 3 * i + 2);
        set_sample(image, i, (int)((sum + 32768) >> 16));
    }
    image->channels = 1;
}
