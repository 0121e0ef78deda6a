/* Decoded images. Results are those of Pillow, with which most models were trained. */
#ifndef DATA_IMAGE_IMAGE_H
#define DATA_IMAGE_IMAGE_H

#include "common/support.h"

#define IMAGE_FORMATS "JPEG, PNG, WebP, BMP, GIF or TIFF"

enum { MAX_IMAGE_PIXELS = 1 << 27, COLOURS = 3 };

static inline bool is_channel_count(int64_t size) {
    return size == 1 || size == COLOURS;
}

/* Rows of pixels, each of 1 (grey) or 3 (RGB) samples. It starts as {0}, and its samples are the
 * caller's to free() even after a failure. */
typedef struct hrd_image {
    int height, width, channels;
    bool is_deep; /* samples have 16 bits, not 8 */
    void *samples;
} hrd_image;

static inline size_t sample_index(const hrd_image *image, int row, int column) {
    return ((size_t)row * (size_t)image->width + (size_t)column) * (size_t)image->channels;
}

static inline int get_sample(const hrd_image *image, size_t index) {
    return image->is_deep ? ((const uint16_t *)image->samples)[index]
                          : ((const uint8_t *)image->samples)[index];
}

static inline void set_sample(hrd_image *image, size_t index, int value) {
    if (image->is_deep)
        ((uint16_t *)image->samples)[index] = (uint16_t)value;
    else
        ((uint8_t *)image->samples)[index] = (uint8_t)value;
}

static inline int brightest_sample(const hrd_image *image) {
    return image->is_deep ? UINT16_MAX : UINT8_MAX;
}

/* Of the pixel whose first sample is at `index`, by the weights of ITU-R BT.601 in 65536ths. */
static inline int grey_level(const hrd_image *image, size_t index) {
    if (image->channels == 1) return get_sample(image, index);
    return (int)((19595LL * get_sample(image, index) + 38470LL * get_sample(image, index + 1) +
                  7471LL * get_sample(image, index + 2) + 32768) >>
                 16);
}

/* Fails, naming `path`, if an image of this size would be past the limit. */
hr_status hrd_check_image_size(const char *path, int64_t height, int64_t width);
/* Black, and of a size that has been checked. */
hr_status hrd_create_image(int height, int width, int channels, bool is_deep, hrd_image *image);
void hrd_replace_image(hrd_image *image, hrd_image replacement);

/* The name of the file's image format if that cannot be read, such as "HEIC"; or NULL. */
const char *hrd_unreadable_format(const char *path);
/* Upright, and without any alpha. Of an animation or several pages, the first. */
hr_status hrd_read_image(const char *path, hrd_image *image);

void hrd_make_grey(hrd_image *image);
/* Keeps a part that lies within the image. */
void hrd_crop_image(hrd_image *image, int top, int left, int height, int width);
/* By an orientation of EXIF. A number that is none changes nothing. */
hr_status hrd_turn_image(hrd_image *image, unsigned orientation);

/* The filter widens as the image shrinks, so that every pixel counts. */
hr_status hrd_resize_image(hrd_image *image, int height, int width, bool is_bicubic);

enum { AUGMENT_CROP = 1, AUGMENT_FLIP = 2, AUGMENT_COLOUR = 4, AUGMENT_ALL = 7 };

typedef struct hrd_augmentation {
    unsigned changes;
    double least_area, jitter;
    uint64_t state; /* of the random numbers for one image */
} hrd_augmentation;

/* Keeps a random part, of about the proportions that it will be resized to. */
void hrd_crop_at_random(hrd_image *image, double width_over_height, hrd_augmentation *augmentation);
/* Flips the image and varies its colours, where the augmentation says so. */
hr_status hrd_vary_image(hrd_image *image, hrd_augmentation *augmentation);

#endif
