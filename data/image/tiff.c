#include <stdio.h>
#include <tiffio.h>

#include "image/decoders.h"

enum { CAUSE_SIZE = 1024 /* as libtiff's functions ask */ };

static tmsize_t read_bytes(thandle_t file, void *bytes, tmsize_t size) {
    return (tmsize_t)hrd_take_bytes(file, bytes, (size_t)size);
}

static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    encoded_image *file = handle;
    size_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? file->position : file->size;
    return file->position = origin + offset;
}

static int close_nothing(thandle_t file) {
    return 0;
}

static toff_t measure(thandle_t file) {
    return ((encoded_image *)file)->size;
}

/* libtiff prints its messages unless it has handlers, which before 4.5 are the process's. */
#ifdef TIFFLIB_MAJOR_VERSION
static int keep_message(TIFF *tiff, void *cause, const char *module, const char *format,
                        va_list values) {
    if (cause) vsnprintf(cause, CAUSE_SIZE, format, values);
    return 1;
}

static TIFF *open_quietly(encoded_image *file, char *cause) {
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options) return NULL;
    TIFFOpenOptionsSetErrorHandlerExtR(options, keep_message, cause);
    TIFFOpenOptionsSetWarningHandlerExtR(options, keep_message, NULL);
    TIFF *tiff = TIFFClientOpenExt(file->path, "rm", file, read_bytes, read_bytes, seek,
                                   close_nothing, measure, NULL, NULL, options);
    TIFFOpenOptionsFree(options);
    return tiff;
}
#else
static TIFF *open_quietly(encoded_image *file, char *cause) {
    TIFFSetErrorHandler(NULL);
    TIFFSetWarningHandler(NULL);
    return TIFFClientOpen(file->path, "rm", file, read_bytes, read_bytes, seek, close_nothing,
                          measure, NULL, NULL);
}
#endif

static uint16_t short_field(TIFF *tiff, uint32_t tag) {
    uint16_t value = 0;
    TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
}

/* Grey and RGB in strips, which keep their 16 bits this way. */
static hr_status read_lines(TIFF *tiff, hrd_image *image) {
    size_t depth = image->is_deep ? 2 : 1, size = (size_t)image->channels * depth;
    size_t step = short_field(tiff, TIFFTAG_SAMPLESPERPIXEL) * depth;
    uint8_t *line = hrd_alloc((size_t)image->width, step), *next = image->samples;
    if (!line) return HR_NO_MEMORY;
    int row = 0;
    for (; row < image->height && TIFFReadScanline(tiff, line, (uint32_t)row, 0) == 1; row++)
        for (size_t column = 0; column < (size_t)image->width; column++)
            next = mempcpy(next, line + column * step, size);
    free(line);
    return row == image->height ? HR_OK : HR_BAD_FILE;
}

/* Palettes, inks, tiles, planes and the rest, in 8 bits. */
static hr_status read_converted(TIFF *tiff, char *cause, hrd_image *image) {
    /* libtiff would otherwise multiply the colours by alpha. */
    uint16_t extra_count = 0, *extras;
    if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras) && extra_count == 1)
        TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &(uint16_t){EXTRASAMPLE_ASSOCALPHA});
    TIFFRGBAImage reader;
    if (!TIFFRGBAImageOK(tiff, cause) || !TIFFRGBAImageBegin(&reader, tiff, 1, cause))
        return HR_BAD_FILE;
    reader.req_orientation = reader.orientation;
    size_t count = (size_t)image->height * (size_t)image->width;
    uint32_t *pixels = hrd_alloc(count, sizeof *pixels);
    hr_status status = pixels ? HR_OK : HR_NO_MEMORY;
    if (pixels && !TIFFRGBAImageGet(&reader, pixels, reader.width, reader.height))
        status = HR_BAD_FILE;
    for (size_t i = 0; status == HR_OK && i < count; i++)
        memcpy((uint8_t *)image->samples + COLOURS * i,
               (uint8_t[]){TIFFGetR(pixels[i]), TIFFGetG(pixels[i]), TIFFGetB(pixels[i])}, COLOURS);
    free(pixels);
    TIFFRGBAImageEnd(&reader);
    return status;
}

/* The cause of HR_BAD_FILE is left in `cause`. */
static hr_status decode(TIFF *tiff, const char *path, char *cause, hrd_image *image) {
    uint32_t height = 0, width = 0;
    TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &height);
    TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &width);
    TRY(hrd_check_image_size(path, height ? height : 1, width ? width : 1));
    int bits = short_field(tiff, TIFFTAG_BITSPERSAMPLE);
    if (short_field(tiff, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT || bits > 16)
        return hrd_fail(HR_UNSUPPORTED,
                        "%s has floating-point, signed or 32-bit samples, whose range is not "
                        "known; save it as an array",
                        path);
    int colours = short_field(tiff, TIFFTAG_PHOTOMETRIC);
    int channels = colours == PHOTOMETRIC_MINISBLACK ? 1 : COLOURS;
    int samples = short_field(tiff, TIFFTAG_SAMPLESPERPIXEL);
    if (channels == 1 && samples > 2)
        return hrd_fail(HR_UNSUPPORTED, "%s has %d bands; expected grey or colour", path, samples);
    bool is_plain =
        (channels == 1 || colours == PHOTOMETRIC_RGB) && (bits == 8 || bits == 16) &&
        samples >= channels && !TIFFIsTiled(tiff) &&
        (samples == 1 || short_field(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG);
    TRY(hrd_create_image((int)height, (int)width, is_plain ? channels : COLOURS,
                         is_plain && bits == 16, image));
    TRY(is_plain ? read_lines(tiff, image) : read_converted(tiff, cause, image));
    return hrd_turn_image(image, short_field(tiff, TIFFTAG_ORIENTATION));
}

hr_status hrd_decode_tiff(encoded_image *file, hrd_image *image) {
    char cause[CAUSE_SIZE] = "it is truncated or corrupt";
    TIFF *tiff = open_quietly(file, cause);
    hr_status status = tiff ? decode(tiff, file->path, cause, image) : HR_BAD_FILE;
    if (tiff) TIFFClose(tiff);
    return status == HR_BAD_FILE ? unreadable_image(file, cause) : status;
}
