#include <math.h>
#include <stdlib.h>

#include "pictures/picture.h"
#include "text.h"

/* Pillow's precision: with it, samples round the same way. */
enum { WEIGHT_BITS = 22 };

static double triangle(double distance) {
    return fmax(1 - distance, 0);
}

/* Keys's cubic with a = -1/2. */
static double cubic(double distance) {
    if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
    return distance < 2 ? ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 : 0;
}

static const struct filter {
    double (*weight)(double distance);
    double radius;
} filters[] = {[FILTER_BILINEAR] = {triangle, 1}, [FILTER_BICUBIC] = {cubic, 2}};

/* The source pixels along one axis that make up one new pixel. */
typedef struct window {
    int first, count;
    int32_t *weights;
} filter_window;

static filter_window make_window(const struct filter *filter, int position, int old_size,
                                 int new_size) {
    double scale = (double)old_size / new_size, stretch = fmax(scale, 1);
    double centre = (position + 0.5) * scale, reach = filter->radius * stretch;
    filter_window window = {.first = (int)fmax(centre - reach + 0.5, 0)};
    window.count = (int)fmin(centre + reach + 0.5, old_size) - window.first;
    window.weights = allocate((size_t)window.count, sizeof(int32_t));

    double offset = window.first + 0.5 - centre, total = 0;
    for (int i = 0; i < window.count; i++) total += filter->weight(fabs(offset + i) / stretch);
    for (int i = 0; i < window.count; i++)
        window.weights[i] = (int32_t)lround(filter->weight(fabs(offset + i) / stretch) / total *
                                            (1 << WEIGHT_BITS));
    return window;
}

static int blend(const picture *image, size_t start, size_t step, const filter_window *window) {
    int64_t sum = 1 << (WEIGHT_BITS - 1);
    for (int i = 0; i < window->count; i++)
        sum += (int64_t)window->weights[i] *
               get_sample(image, start + (size_t)(window->first + i) * step);
    int64_t value = sum < 0 ? 0 : sum >> WEIGHT_BITS;
    return value > brightest_sample(image) ? brightest_sample(image) : (int)value;
}

/* The samples are [outer, size, inner], where `size` is the axis that changes. */
static void resize_axis(picture *image, bool is_vertical, int new_size,
                        const struct filter *filter) {
    int old_size = is_vertical ? image->height : image->width;
    if (new_size == old_size) return;
    picture resized =
        create_picture(is_vertical ? new_size : image->height,
                       is_vertical ? image->width : new_size, image->channels, image->is_deep);
    size_t outer = is_vertical ? 1 : (size_t)image->height;
    size_t inner = is_vertical ? sample_index(image, 1, 0) : (size_t)image->channels;
    for (int position = 0; position < new_size; position++) {
        filter_window window = make_window(filter, position, old_size, new_size);
        for (size_t line = 0; line < outer; line++) {
            size_t from = line * (size_t)old_size * inner,
                   to = (line * (size_t)new_size + (size_t)position) * inner;
            for (size_t i = 0; i < inner; i++)
                set_sample(&resized, to + i, blend(image, from + i, inner, &window));
        }
        free(window.weights);
    }
    replace_picture(image, resized);
}

void resize_picture(picture *image, int height, int width, resize_filter filter) {
    /* Width goes first, as in Pillow, unless the picture between the passes would be too large. */
    if ((int64_t)image->height * width > MAX_PICTURE_PIXELS)
        resize_axis(image, true, height, &filters[filter]);
    resize_axis(image, false, width, &filters[filter]);
    resize_axis(image, true, height, &filters[filter]);
}
