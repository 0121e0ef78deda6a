#include <png.h>

#include "pictures/decoders.h"

static void fail_to_decode(png_structp decoder, png_const_charp message) {
    fail("%s is not a readable PNG picture: %s", (const char *)png_get_error_ptr(decoder), message);
}

/* Warnings concern colour profiles and text, which are not used. */
static void ignore_warning(png_structp decoder, png_const_charp message) {}

static void read_bytes(png_structp decoder, png_bytep bytes, size_t size) {
    if (fread(bytes, 1, size, png_get_io_ptr(decoder)) != size)
        png_error(decoder, "the file is truncated");
}

picture decode_png(FILE *file, const char *path) {
    png_structp decoder =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, (void *)path, fail_to_decode, ignore_warning);
    png_infop info = png_create_info_struct(decoder);
    if (!info) fail("out of memory");
    png_set_read_fn(decoder, file, read_bytes);
    png_read_info(decoder, info);
    png_uint_32 height = png_get_image_height(decoder, info),
                width = png_get_image_width(decoder, info);
    check_picture_size(path, height, width);

    png_set_expand(decoder);
    png_set_strip_alpha(decoder);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) png_set_swap(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    picture image = create_picture((int)height, (int)width, png_get_channels(decoder, info),
                                   png_get_bit_depth(decoder, info) == 16);
    size_t row_size = png_get_rowbytes(decoder, info);
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < height; row++)
            png_read_row(decoder, (uint8_t *)image.samples + row * row_size, NULL);
    png_read_end(decoder, info);

    png_bytep exif;
    png_uint_32 exif_size;
    if (png_get_eXIf_1(decoder, info, &exif_size, &exif)) apply_exif(&image, exif, exif_size);
    png_destroy_read_struct(&decoder, &info, NULL);
    return image;
}
