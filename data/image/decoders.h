/* The image formats. */
#ifndef DATA_IMAGE_DECODERS_H
#define DATA_IMAGE_DECODERS_H

#include "image/image.h"

/* A file in memory, and how far it has been read. */
typedef struct encoded_image {
    const char *path, *format;
    uint8_t *bytes;
    size_t size, position;
} encoded_image;

/* Copies the next bytes, and returns how many there were. */
size_t hrd_take_bytes(encoded_image *file, void *bytes, size_t size);

static inline hr_status unreadable_image(const encoded_image *file, const char *cause) {
    return hrd_reject("%s is not a readable %s image: %s", file->path, file->format, cause);
}

hr_status hrd_decode_jpeg(encoded_image *file, hrd_image *image);
hr_status hrd_decode_png(encoded_image *file, hrd_image *image);
hr_status hrd_decode_webp(encoded_image *file, hrd_image *image);
hr_status hrd_decode_bmp(encoded_image *file, hrd_image *image);
hr_status hrd_decode_gif(encoded_image *file, hrd_image *image);
hr_status hrd_decode_tiff(encoded_image *file, hrd_image *image);

/* Turns an image as its EXIF block says. A damaged block changes nothing. */
hr_status hrd_apply_exif(hrd_image *image, const uint8_t *block, size_t size);

#endif
