#include <math.h>

#include "image/image.h"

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
} bilinear = {triangle, 1}, bicubic = {cubic, 2};

/* The source pixels along one axis that make up one new pixel. */
typedef struct window {
    int first, count;
    int32_t *weights;
} filter_window;

static filter_window make_window(const struct filter *filter, int position, double scale,
                                 int old_size, int32_t *weights) {
    double stretch = fmax(scale, 1);
    double centre = (position + 0.5) * scale, reach = filter->radius * stretch;
    filter_window window = {.first = (int)fmax(centre - reach + 0.5, 0), .weights = weights};
    window.count = (int)fmin(centre + reach + 0.5, old_size) - window.first;

    double offset = window.first + 0.5 - centre, total = 0;
    for (int i = 0; i < window.count; i++) total += filter->weight(fabs(offset + i) / stretch);
    for (int i = 0; i < window.count; i++)
        weights[i] = (int32_t)lround(filter->weight(fabs(offset + i) / stretch) / total *
                                     (1 << WEIGHT_BITS));
    return window;
}

enum { HALF = 1 << (WEIGHT_BITS - 1), RUN = 256 };

static inline int to_sample(int64_t sum, int brightest) {
    int64_t value = sum < 0 ? 0 : sum >> WEIGHT_BITS;
    return value > brightest ? brightest : (int)value;
}

/* The three below make `length` samples from a window of lines, each of that length. */

static void blend_deep(const uint16_t *from, size_t length, filter_window window, uint16_t *to) {
    for (size_t k = 0; k < length; k++) {
        int64_t sum = HALF;
        for (int i = 0; i < window.count; i++)
            sum += (int64_t)window.weights[i] * from[(size_t)i * length + k];
        to[k] = (uint16_t)to_sample(sum, UINT16_MAX);
    }
}

static inline void blend_pixel(const uint8_t *from, size_t length, filter_window window,
                               uint8_t *to) {
    int32_t sums[COLOURS] = {HALF, HALF, HALF};
    for (int i = 0; i < window.count; i++, from += length)
        for (size_t k = 0; k < length; k++) sums[k] += window.weights[i] * from[k];
    for (size_t k = 0; k < length; k++) to[k] = (uint8_t)to_sample(sums[k], UINT8_MAX);
}

static void blend_row(const uint8_t *from, size_t length, filter_window window, uint8_t *to) {
    for (size_t first = 0; first < length; first += RUN) {
        size_t count = length - first < RUN ? length - first : RUN;
        int32_t sums[RUN] = {0};
        for (int i = 0; i < window.count; i++)
            for (size_t k = 0; k < count; k++)
                sums[k] += window.weights[i] * from[(size_t)i * length + first + k];
        for (size_t k = 0; k < count; k++)
            to[first + k] = (uint8_t)to_sample(sums[k] + HALF, UINT8_MAX);
    }
}

/* The samples are [outer, size, inner], where `size` is the axis that changes. */
static void blend(const hrd_image *image, size_t outer, size_t inner, const filter_window *windows,
                  size_t window_count, hrd_image *resized, size_t first_position) {
    size_t old_line = sample_index(image, image->height, 0) / outer,
           new_line = sample_index(resized, resized->height, 0) / outer;
    const uint8_t *bytes = image->samples;
    for (size_t line = 0; line < outer; line++)
        for (size_t i = 0; i < window_count; i++) {
            size_t from = line * old_line + (size_t)windows[i].first * inner,
                   to = line * new_line + (first_position + i) * inner;
            uint8_t *result = (uint8_t *)resized->samples + to;
            if (image->is_deep)
                blend_deep((const uint16_t *)image->samples + from, inner, windows[i],
                           (uint16_t *)resized->samples + to);
            else if (inner == 1)
                blend_pixel(bytes + from, 1, windows[i], result);
            else if (inner == COLOURS)
                blend_pixel(bytes + from, COLOURS, windows[i], result);
            else
                blend_row(bytes + from, inner, windows[i], result);
        }
}

static hr_status resize_axis(hrd_image *image, bool is_vertical, int new_size,
                             const struct filter *filter) {
    int old_size = is_vertical ? image->height : image->width;
    if (new_size == old_size) return HR_OK;
    hrd_image resized;
    TRY(hrd_create_image(is_vertical ? new_size : image->height,
                         is_vertical ? image->width : new_size, image->channels, image->is_deep,
                         &resized));
    double scale = (double)old_size / new_size;
    size_t widest = (size_t)(2 * filter->radius * fmax(scale, 1)) + 2;
    int32_t *weights =
        hrd_alloc((size_t)(new_size < RUN ? new_size : RUN) * widest, sizeof(int32_t));
    for (int first = 0; weights && first < new_size; first += RUN) {
        filter_window windows[RUN];
        size_t count = (size_t)(new_size - first < RUN ? new_size - first : RUN);
        for (size_t i = 0; i < count; i++)
            windows[i] = make_window(filter, first + (int)i, scale, old_size, weights + i * widest);
        blend(image, is_vertical ? 1 : (size_t)image->height,
              is_vertical ? sample_index(image, 1, 0) : (size_t)image->channels, windows, count,
              &resized, (size_t)first);
    }
    hr_status status = weights ? HR_OK : HR_NO_MEMORY;
    free(weights);
    hrd_replace_image(image, resized);
    return status;
}

hr_status hrd_resize_image(hrd_image *image, int height, int width, bool is_bicubic) {
    const struct filter *filter = is_bicubic ? &bicubic : &bilinear;
    /* Width goes first, as in Pillow, unless the image between the passes would be too large. */
    if ((int64_t)image->height * width > MAX_IMAGE_PIXELS)
        TRY(resize_axis(image, true, height, filter));
    TRY(resize_axis(image, false, width, filter));
    return resize_axis(image, true, height, filter);
}
