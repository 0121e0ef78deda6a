/* The picture formats. */
#ifndef CLI_PICTURES_DECODERS_H
#define CLI_PICTURES_DECODERS_H

#include "pictures/picture.h"

picture decode_jpeg(FILE *file, const char *path);
picture decode_png(FILE *file, const char *path);

/* Turns a picture as its EXIF block, a TIFF structure, says. A damaged block changes nothing. */
void apply_exif(picture *image, const uint8_t *block, size_t size);

#endif
