#include "image/image.h"

#include <inttypes.h>

hr_status hrd_check_image_size(const char *path, int64_t height, int64_t width) {
    if ((double)height * (double)width <= MAX_IMAGE_PIXELS) return HR_OK;
    return hrd_fail(HR_UNSUPPORTED,
                    "%s: an image of %" PRId64 "x%" PRId64 " is past the limit of %d pixels", path,
                    height, width, MAX_IMAGE_PIXELS);
}

hr_status hrd_create_image(int height, int width, int channels, bool is_deep, hrd_image *image) {
    *image = (hrd_image){height, width, channels, is_deep};
    image->samples = hrd_alloc(sample_index(image, height, 0), is_deep ? 2 : 1);
    return image->samples ? HR_OK : HR_NO_MEMORY;
}

void hrd_replace_image(hrd_image *image, hrd_image replacement) {
    free(image->samples);
    *image = replacement;
}

void hrd_make_grey(hrd_image *image) {
    if (image->channels == 1) return;
    size_t pixels = (size_t)image->height * (size_t)image->width;
    for (size_t i = 0; i < pixels; i++) set_sample(image, i, grey_level(image, COLOURS * i));
    image->channels = 1;
}

void hrd_crop_image(hrd_image *image, int top, int left, int height, int width) {
    size_t depth = image->is_deep ? 2 : 1, size = sample_index(image, 0, width) * depth;
    char *bytes = image->samples;
    for (int row = 0; row < height; row++)
        memmove(bytes + (size_t)row * size, bytes + sample_index(image, top + row, left) * depth,
                size);
    image->height = height;
    image->width = width;
}

hr_status hrd_turn_image(hrd_image *image, unsigned orientation) {
    enum { UPRIGHT = 1 };
    /* Of the stored image, by orientation: reverse its rows, its columns, then swap the two. */
    static const struct turn {
        bool flips, mirrors, transposes;
    } turns[] = {[2] = {0, 1, 0}, {1, 1, 0}, {1, 0, 0}, {0, 0, 1}, {1, 0, 1}, {1, 1, 1}, {0, 1, 1}};
    if (orientation <= UPRIGHT || orientation >= COUNT_OF(turns)) return HR_OK;

    struct turn turn = turns[orientation];
    int height = image->height, width = image->width;
    hrd_image upright;
    TRY(hrd_create_image(turn.transposes ? width : height, turn.transposes ? height : width,
                         image->channels, image->is_deep, &upright));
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
    hrd_replace_image(image, upright);
    return HR_OK;
}
