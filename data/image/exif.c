#include <libexif/exif-data.h>

#include "image/decoders.h"

hr_status hrd_apply_exif(hrd_image *image, const uint8_t *block, size_t size) {
    /* libexif needs the prefix that JPEG has, and PNG and WebP mostly have not. */
    static const char prefix[] = "Exif\0";
    size_t added =
        size >= sizeof prefix && memcmp(block, prefix, sizeof prefix) == 0 ? 0 : sizeof prefix;
    uint8_t *whole = hrd_alloc(added + size, 1);
    if (!whole) return HR_NO_MEMORY;
    memcpy(whole, prefix, added);
    memcpy(whole + added, block, size);
    ExifData *exif = exif_data_new_from_data(whole, (unsigned)(added + size));
    free(whole);
    if (!exif) return hrd_fail(HR_NO_MEMORY, "out of memory");
    const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(exif);
    unsigned orientation = 0;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort))
        orientation = exif_get_short(entry->data, order);
    if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= sizeof(ExifLong))
        orientation = exif_get_long(entry->data, order);
    exif_data_unref(exif);
    return hrd_turn_image(image, orientation);
}
