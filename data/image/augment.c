/* Random changes to training images, after torchvision's RandomResizedCrop, RandomHorizontalFlip
 * and ColorJitter. */
#include <math.h>

#include "image/image.h"
#include "random.h"

enum { CROP_ATTEMPTS = 10, MIRRORED = 2 /* the orientation of EXIF */ };

static const double most_stretch = 4.0 / 3;

void hrd_crop_at_random(hrd_image *image, double width_over_height,
                        hrd_augmentation *augmentation) {
    uint64_t *state = &augmentation->state;
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double area =
            hrd_draw_between(state, augmentation->least_area, 1) * image->height * image->width;
        double ratio = width_over_height * pow(most_stretch, hrd_draw_between(state, -1, 1));
        double width = round(sqrt(area * ratio)), height = round(sqrt(area / ratio));
        if (width < 1 || width > image->width || height < 1 || height > image->height) continue;
        int top = (int)hrd_draw_between(state, 0, image->height - height + 1);
        int left = (int)hrd_draw_between(state, 0, image->width - width + 1);
        hrd_crop_image(image, top, left, (int)height, (int)width);
        return;
    }
    /* The largest centre whose proportions are allowed. */
    int width = (int)fmin(image->width, ceil(image->height * width_over_height * most_stretch));
    int height = (int)fmin(image->height, ceil(image->width / width_over_height * most_stretch));
    hrd_crop_image(image, (image->height - height) / 2, (image->width - width) / 2, height, width);
}

typedef enum quality { BRIGHTNESS, CONTRAST, SATURATION, QUALITY_COUNT } quality;

/* Moves each sample away from black, from the mean grey or from its own grey. */
static void scale_quality(hrd_image *image, quality which, float factor) {
    size_t count = sample_index(image, image->height, 0), step = (size_t)image->channels;
    double sum = 0;
    for (size_t i = 0; which == CONTRAST && i < count; i += step) sum += grey_level(image, i);
    float mean = (float)(sum / image->height / image->width);
    float brightest = (float)brightest_sample(image);
    for (size_t first = 0; first < count; first += step) {
        float base = which == SATURATION ? (float)grey_level(image, first) : mean;
        for (size_t i = first; i < first + step; i++) {
            float value = base + factor * ((float)get_sample(image, i) - base) + 0.5f;
            set_sample(image, i, (int)(value < 0 ? 0 : value > brightest ? brightest : value));
        }
    }
}

hr_status hrd_vary_image(hrd_image *image, hrd_augmentation *augmentation) {
    uint64_t *state = &augmentation->state;
    if (augmentation->changes & AUGMENT_FLIP && hrd_draw(state) >> 63)
        TRY(hrd_turn_image(image, MIRRORED));
    if (!(augmentation->changes & AUGMENT_COLOUR)) return HR_OK;
    /* A start and a direction give each of the six orders. */
    uint64_t start = hrd_draw(state) % QUALITY_COUNT, step = 1 + (hrd_draw(state) >> 63);
    for (uint64_t i = 0; i < QUALITY_COUNT; i++)
        scale_quality(
            image, (quality)((start + i * step) % QUALITY_COUNT),
            (float)hrd_draw_between(state, 1 - augmentation->jitter, 1 + augmentation->jitter));
    return HR_OK;
}
