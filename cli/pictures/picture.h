/* Decoded pictures. Results are those of Pillow, with which most models were trained. */
#ifndef CLI_PICTURES_PICTURE_H
#define CLI_PICTURES_PICTURE_H

#include "report.h"

enum { MAX_PICTURE_PIXELS = 1 << 27, COLOURS = 3 };

static inline bool is_channel_count(int64_t size) {
    return size == 1 || size == COLOURS;
}

/* Rows of pixels, each of 1 (grey) or 3 (RGB) samples. */
typedef struct picture {
    int height, width, channels;
    bool is_deep;  /* samples have 16 bits, not 8 */
    void *samples; /* for free() */
} picture;

static inline size_t sample_index(const picture *image, int row, int column) {
    return ((size_t)row * (size_t)image->width + (size_t)column) * (size_t)image->channels;
}

static inline int get_sample(const picture *image, size_t index) {
    return image->is_deep ? ((const uint16_t *)image->samples)[index]
                          : ((const uint8_t *)image->samples)[index];
}

static inline void set_sample(picture *image, size_t index, int value) {
    if (image->is_deep)
        ((uint16_t *)image->samples)[index] = (uint16_t)value;
    else
        ((uint8_t *)image->samples)[index] = (uint8_t)value;
}

static inline int brightest_sample(const picture *image) {
    return image->is_deep ? UINT16_MAX : UINT8_MAX;
}

/* Fails, naming `path`, if a picture of this size would be past the limit. */
void check_picture_size(const char *path, int64_t height, int64_t width);
/* Black, and of a size that has been checked. */
picture create_picture(int height, int width, int channels, bool is_deep);
void replace_picture(picture *image, picture replacement);

/* Whether the file starts as a JPEG or a PNG does. */
bool is_picture_file(const char *path);
/* Fails if the file starts as a picture of another format does. Such signatures are short, so this
 * is only for a file that nothing else could read. */
void refuse_other_pictures(const char *path);
/* Upright, and without any alpha. */
picture read_picture(const char *path);

void make_grey(picture *image);

typedef enum resize_filter { FILTER_BILINEAR, FILTER_BICUBIC } resize_filter;

/* The filter widens as the picture shrinks, so that every pixel counts. */
void resize_picture(picture *image, int height, int width, resize_filter filter);

#endif
