#include <webp/demux.h>

#include "image/decoders.h"

enum { RGBA = 4 };

static hr_status take_first_frame(WebPAnimDecoder *decoder, const encoded_image *file,
                                  hrd_image *image) {
    WebPAnimInfo info;
    uint8_t *canvas;
    if (!decoder || !WebPAnimDecoderGetInfo(decoder, &info) ||
        !WebPAnimDecoderGetNext(decoder, &canvas, &(int){0}))
        return unreadable_image(file, "it is truncated or corrupt");
    TRY(hrd_create_image((int)info.canvas_height, (int)info.canvas_width, COLOURS, false, image));
    for (size_t i = 0; i < (size_t)info.canvas_height * info.canvas_width; i++)
        memcpy((uint8_t *)image->samples + COLOURS * i, canvas + RGBA * i, COLOURS);

    WebPChunkIterator exif;
    if (!WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif)) return HR_OK;
    hr_status status = hrd_apply_exif(image, exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    return status;
}

/* The decoder of animations takes a still image as one frame. */
hr_status hrd_decode_webp(encoded_image *file, hrd_image *image) {
    int width, height;
    if (!WebPGetInfo(file->bytes, file->size, &width, &height))
        return unreadable_image(file, "its header is truncated or corrupt");
    TRY(hrd_check_image_size(file->path, height, width));
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){file->bytes, file->size}, NULL);
    hr_status status = take_first_frame(decoder, file, image);
    WebPAnimDecoderDelete(decoder);
    return status;
}
