#include <gif_lib.h>

#include "image/decoders.h"

static int read_bytes(GifFileType *decoder, GifByteType *bytes, int size) {
    return (int)hrd_take_bytes(decoder->UserData, bytes, (size_t)size);
}

static hr_status unreadable(const encoded_image *file, int error) {
    return unreadable_image(file, GifErrorString(error) ? GifErrorString(error) : "it is corrupt");
}

/* Stores the index of the transparent colour, if the frame has one. */
static bool find_first_frame(GifFileType *decoder, int *background) {
    for (GifRecordType record; DGifGetRecordType(decoder, &record) == GIF_OK;) {
        if (record == IMAGE_DESC_RECORD_TYPE) return DGifGetImageDesc(decoder) == GIF_OK;
        int code;
        GifByteType *block;
        GraphicsControlBlock control;
        if (record != EXTENSION_RECORD_TYPE || DGifGetExtension(decoder, &code, &block) != GIF_OK)
            return false;
        if (code == GRAPHICS_EXT_FUNC_CODE && block &&
            DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK &&
            control.TransparentColor >= 0)
            *background = control.TransparentColor;
        while (block)
            if (DGifGetExtensionNext(decoder, &block) != GIF_OK) return false;
    }
    return false;
}

/* Into the start of the image, a byte to a pixel. */
static bool read_indices(GifFileType *decoder, hrd_image *image) {
    static const struct pass {
        int first, step;
    } whole[] = {{0, 1}, {0}}, interlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0}};
    const GifImageDesc *frame = &decoder->Image;
    for (const struct pass *pass = frame->Interlace ? interlaced : whole; pass->step; pass++)
        for (int row = pass->first; row < frame->Height; row += pass->step) {
            size_t start = sample_index(image, frame->Top + row, frame->Left) / COLOURS;
            if (DGifGetLine(decoder, (uint8_t *)image->samples + start, frame->Width) != GIF_OK)
                return false;
        }
    return true;
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

static hr_status decode(GifFileType *decoder, const encoded_image *file, hrd_image *image) {
    int background = 0;
    if (!find_first_frame(decoder, &background)) return unreadable(file, decoder->Error);
    const GifImageDesc *frame = &decoder->Image;
    const ColorMapObject *palette = frame->ColorMap ? frame->ColorMap : decoder->SColorMap;
    if (!palette || frame->Width <= 0) return unreadable_image(file, "it has no palette or pixels");
    int height = larger(decoder->SHeight, frame->Top + frame->Height),
        width = larger(decoder->SWidth, frame->Left + frame->Width);
    TRY(hrd_check_image_size(file->path, height, width));
    TRY(hrd_create_image(height, width, COLOURS, false, image));
    uint8_t *samples = image->samples;
    size_t pixels = (size_t)height * (size_t)width;
    memset(samples, background, pixels);
    if (!read_indices(decoder, image)) return unreadable(file, decoder->Error);
    while (pixels--) {
        GifColorType colour = samples[pixels] < palette->ColorCount
                                  ? palette->Colors[samples[pixels]]
                                  : (GifColorType){0};
        memcpy(samples + COLOURS * pixels, (uint8_t[]){colour.Red, colour.Green, colour.Blue},
               COLOURS);
    }
    return HR_OK;
}

hr_status hrd_decode_gif(encoded_image *file, hrd_image *image) {
    int error;
    GifFileType *decoder = DGifOpen(file, read_bytes, &error);
    if (!decoder) return unreadable(file, error);
    hr_status status = decode(decoder, file, image);
    DGifCloseFile(decoder, &error);
    return status;
}
