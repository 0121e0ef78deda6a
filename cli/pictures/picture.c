#include "pictures/picture.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "pictures/decoders.h"
#include "text.h"

enum { SIGNATURE_SIZE = 3 };

static const struct picture_format {
    const char *signature;
    picture (*decode)(FILE *file, const char *path);
} formats[] = {{"\xff\xd8\xff", decode_jpeg}, {"\x89PN", decode_png}};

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

/* Leaves the file at its start. */
static const struct picture_format *find_format(FILE *file) {
    char start[SIGNATURE_SIZE];
    if (fread(start, sizeof start, 1, file) != 1 || fseek(file, 0, SEEK_SET) != 0) return NULL;
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (memcmp(start, formats[i].signature, sizeof start) == 0) return &formats[i];
    return NULL;
}

bool is_picture_file(const char *path) {
    struct stat facts; /* opening a pipe could wait for ever */
    FILE *file = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "rb") : NULL;
    if (!file) return false;
    bool is_picture = find_format(file) != NULL;
    fclose(file);
    return is_picture;
}

picture read_picture(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) fail("cannot open %s: %s", path, strerror(errno));
    const struct picture_format *format = find_format(file);
    if (!format) fail("%s is neither a JPEG nor a PNG picture", path);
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
