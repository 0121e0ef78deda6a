#include <png.h>

#include "image/decoders.h"

static void fail_to_decode(png_structp decoder, png_const_charp message) {
    unreadable_image(png_get_error_ptr(decoder), message);
    png_longjmp(decoder, 1);
}

/* Warnings concern colour profiles and text, which are not used. */
static void ignore_warning(png_structp decoder, png_const_charp message) {}

static void read_bytes(png_structp decoder, png_bytep bytes, size_t size) {
    if (hrd_take_bytes(png_get_io_ptr(decoder), bytes, size) != size)
        png_error(decoder, "the file is truncated");
}

static hr_status decode(png_structp decoder, png_infop info, encoded_image *file,
                        hrd_image *image) {
    if (setjmp(png_jmpbuf(decoder))) return HR_BAD_FILE;
    png_set_read_fn(decoder, file, read_bytes);
    png_read_info(decoder, info);
    png_uint_32 height = png_get_image_height(decoder, info),
                width = png_get_image_width(decoder, info);
    TRY(hrd_check_image_size(file->path, height, width));

    png_set_expand(decoder);
    png_set_strip_alpha(decoder);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) png_set_swap(decoder);
    int passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    TRY(hrd_create_image((int)height, (int)width, png_get_channels(decoder, info),
                         png_get_bit_depth(decoder, info) == 16, image));
    size_t row_size = png_get_rowbytes(decoder, info);
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < height; row++)
            png_read_row(decoder, (uint8_t *)image->samples + row * row_size, NULL);
    png_read_end(decoder, info);

    png_bytep exif;
    png_uint_32 exif_size;
    if (!png_get_eXIf_1(decoder, info, &exif_size, &exif)) return HR_OK;
    return hrd_apply_exif(image, exif, exif_size);
}

hr_status hrd_decode_png(encoded_image *file, hrd_image *image) {
    png_structp decoder =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, file, fail_to_decode, ignore_warning);
    png_infop info = png_create_info_struct(decoder);
    hr_status status =
        info ? decode(decoder, info, file, image) : hrd_fail(HR_NO_MEMORY, "out of memory");
    png_destroy_read_struct(&decoder, &info, NULL);
    return status;
}
