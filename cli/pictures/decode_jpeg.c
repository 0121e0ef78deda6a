#include "pictures/decoders.h"

#include <jerror.h>
#include <jpeglib.h>
#include <string.h>

/* Each scan of a progressive file visits the whole picture; encoders write about ten. */
enum { MAX_SCANS = 256, EXIF_MARKER = JPEG_APP0 + 1, INK_COUNT = 4 };

static void fail_to_decode(j_common_ptr decoder) {
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    fail("%s is not a readable JPEG picture: %s", (const char *)decoder->client_data, message);
}

/* libjpeg only warns of missing data, and fills in grey. */
static void fail_on_lost_pixels(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC)
        fail_to_decode(decoder);
}

static void limit_scans(j_common_ptr decoder) {
    if (((j_decompress_ptr)decoder)->input_scan_number > MAX_SCANS)
        fail("%s is past the limit of %d JPEG scans", (const char *)decoder->client_data,
             MAX_SCANS);
}

/* Files hold CMYK inverted, as Photoshop writes it. */
static void convert_inks(picture *image) {
    uint8_t *samples = image->samples;
    size_t pixels = (size_t)image->height * (size_t)image->width;
    for (size_t i = 0; i < pixels; i++) {
        int black = samples[INK_COUNT * i + 3];
        for (size_t channel = 0; channel < 3; channel++)
            samples[3 * i + channel] =
                (uint8_t)((samples[INK_COUNT * i + channel] * black + 127) / 255);
    }
    image->channels = 3;
}

static void turn_upright(picture *image, jpeg_saved_marker_ptr marker) {
    static const char prefix[] = "Exif\0";
    for (; marker; marker = marker->next) {
        if (marker->data_length < sizeof prefix || memcmp(marker->data, prefix, sizeof prefix) != 0)
            continue;
        apply_exif(image, marker->data + sizeof prefix, marker->data_length - sizeof prefix);
        return;
    }
}

picture decode_jpeg(FILE *file, const char *path) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors),
                                             .client_data = (void *)path};
    errors.error_exit = fail_to_decode;
    errors.emit_message = fail_on_lost_pixels;
    jpeg_create_decompress(&decoder);
    struct jpeg_progress_mgr progress = {.progress_monitor = limit_scans};
    decoder.progress = &progress;
    jpeg_stdio_src(&decoder, file);
    jpeg_save_markers(&decoder, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(&decoder, TRUE);
    check_picture_size(path, decoder.image_height, decoder.image_width);
    if (decoder.out_color_space == JCS_UNKNOWN)
        fail("%s has %d channels; expected grey, colour or CMYK", path, decoder.num_components);

    jpeg_start_decompress(&decoder);
    picture image = create_picture((int)decoder.output_height, (int)decoder.output_width,
                                   decoder.output_components, false);
    for (int row = 0; row < image.height; row++) {
        JSAMPROW samples = (uint8_t *)image.samples + sample_index(&image, row, 0);
        jpeg_read_scanlines(&decoder, &samples, 1);
    }
    if (image.channels == INK_COUNT) convert_inks(&image);
    turn_upright(&image, decoder.marker_list);
    jpeg_destroy_decompress(&decoder);
    return image;
}
