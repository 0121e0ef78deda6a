#include <setjmp.h>
#include <stdio.h>

#include "image/decoders.h"

/* These need stdio.h first. */
#include <jerror.h>
#include <jpeglib.h>

/* Each scan of a progressive file visits the whole image; encoders write about ten. */
enum { MAX_SCANS = 256, EXIF_MARKER = JPEG_APP0 + 1, INK_COUNT = 4 };

typedef struct decoding {
    struct jpeg_decompress_struct decoder; /* first, so that callbacks find the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    const encoded_image *file;
    jmp_buf failure;
} decoding;

static void fail_to_decode(j_common_ptr decoder) {
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    unreadable_image(((decoding *)decoder)->file, message);
    longjmp(((decoding *)decoder)->failure, 1);
}

/* libjpeg only warns of missing data, and fills in grey. */
static void fail_on_lost_pixels(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC)
        fail_to_decode(decoder);
}

static void limit_scans(j_common_ptr decoder) {
    decoding *work = (decoding *)decoder;
    if (work->decoder.input_scan_number <= MAX_SCANS) return;
    hrd_set_message("%s is past the limit of %d JPEG scans", work->file->path, MAX_SCANS);
    longjmp(work->failure, 1);
}

/* Files hold CMYK inverted, as Photoshop writes it. */
static void convert_inks(hrd_image *image) {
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

static hr_status decode(decoding *work, hrd_image *image) {
    if (setjmp(work->failure)) return HR_BAD_FILE;
    struct jpeg_decompress_struct *decoder = &work->decoder;
    jpeg_create_decompress(decoder);
    decoder->progress = &work->progress;
    jpeg_mem_src(decoder, work->file->bytes, work->file->size);
    jpeg_save_markers(decoder, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(decoder, TRUE);
    TRY(hrd_check_image_size(work->file->path, decoder->image_height, decoder->image_width));
    if (decoder->out_color_space == JCS_UNKNOWN)
        return hrd_reject("%s has %d channels; expected grey, colour or CMYK", work->file->path,
                          decoder->num_components);

    jpeg_start_decompress(decoder);
    TRY(hrd_create_image((int)decoder->output_height, (int)decoder->output_width,
                         decoder->output_components, false, image));
    for (int row = 0; row < image->height; row++) {
        JSAMPROW samples = (uint8_t *)image->samples + sample_index(image, row, 0);
        jpeg_read_scanlines(decoder, &samples, 1);
    }
    if (image->channels == INK_COUNT) convert_inks(image);
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker; marker = marker->next)
        if (marker->data_length > strlen("Exif") &&
            memcmp(marker->data, "Exif", strlen("Exif")) == 0)
            return hrd_apply_exif(image, marker->data, marker->data_length);
    return HR_OK;
}

hr_status hrd_decode_jpeg(encoded_image *file, hrd_image *image) {
    decoding work = {.progress = {.progress_monitor = limit_scans}, .file = file};
    work.decoder.err = jpeg_std_error(&work.errors);
    work.errors.error_exit = fail_to_decode;
    work.errors.emit_message = fail_on_lost_pixels;
    hr_status status = decode(&work, image);
    jpeg_destroy_decompress(&work.decoder);
    return status;
}
