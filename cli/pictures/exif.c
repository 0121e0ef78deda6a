#include "pictures/decoders.h"

enum { ORIENTATION_TAG = 0x0112, ENTRY_SIZE = 12, UPRIGHT = 1 };

typedef struct tiff {
    const uint8_t *bytes;
    size_t size;
} tiff;

/* Zero past the end. The first byte of the block gives its byte order. */
static size_t read_field(tiff block, size_t offset, size_t width) {
    if (offset > block.size || width > block.size - offset) return 0;
    size_t value = 0;
    for (size_t i = 0; i < width; i++)
        value = value << 8 | block.bytes[offset + (block.bytes[0] == 'M' ? i : width - 1 - i)];
    return value;
}

static size_t find_orientation(tiff block) {
    size_t directory = read_field(block, 4, 4), count = read_field(block, directory, 2);
    for (size_t i = 0; i < count; i++) {
        size_t entry = directory + 2 + i * ENTRY_SIZE;
        if (read_field(block, entry, 2) == ORIENTATION_TAG) return read_field(block, entry + 8, 2);
    }
    return UPRIGHT;
}

void apply_exif(picture *image, const uint8_t *block, size_t size) {
    /* Of the stored picture, by orientation: reverse its rows, its columns, then swap the two. */
    static const struct turn {
        bool flips, mirrors, transposes;
    } turns[] = {[2] = {0, 1, 0}, {1, 1, 0}, {1, 0, 0}, {0, 0, 1}, {1, 0, 1}, {1, 1, 1}, {0, 1, 1}};
    size_t orientation = find_orientation((tiff){block, size});
    if (orientation <= UPRIGHT || orientation >= COUNT_OF(turns)) return;

    struct turn turn = turns[orientation];
    int height = image->height, width = image->width;
    picture upright =
        create_picture(turn.transposes ? width : height, turn.transposes ? height : width,
                       image->channels, image->is_deep);
    for (int row = 0; row < height; row++) {
        for (int column = 0; column < width; column++) {
            size_t from = sample_index(image, turn.flips ? height - 1 - row : row,
                                       turn.mirrors ? width - 1 - column : column);
            size_t to = sample_index(&upright, turn.transposes ? column : row,
                                     turn.transposes ? row : column);
            for (size_t channel = 0; channel < (size_t)image->channels; channel++)
                set_sample(&upright, to + channel, get_sample(image, from + channel));
        }
    }
    replace_picture(image, upright);
}
