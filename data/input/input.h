/* Bringing an image or an array to what an input takes. */
#ifndef DATA_INPUT_INPUT_H
#define DATA_INPUT_INPUT_H

#include "common/tensors.h"
#include "options.h"

/* An input, and how it is prepared. */
typedef struct input_target {
    const hr_port *port;
    input_shape shape;
    preparation how;
    sample_kind trained_on;
} input_target;

/* (value * scale - mean) / deviation, in the model's channel order. */
typedef struct normalisation {
    double scale, mean[COLOURS], deviation[COLOURS];
} normalisation;

/* Only pixels for an input of floats are scaled by default. */
hr_status hrd_normalisation_of(const preparation *how, bool scales_pixels, int channels,
                               normalisation *out_levels);
/* Means for pixels of 0 to 255 are as common as those for 0 to 1, and easily taken for them. */
void hrd_check_mean_is_scaled(const hr_data_options *options, const input_target *target);

/* Whether it has bytes above 1, as those of flags and masks are not. */
bool hrd_looks_like_pixels(const hr_tensor *array);

/* The options apply to any array for a model's only input, and otherwise to pixels alone: a mask
 * beside an image keeps its values. */
static inline bool may_normalise(const hr_tensor *array, const input_target *target,
                                 size_t input_count) {
    return is_float(input_dtype(target->port)) &&
           (input_count == 1 || target->trained_on == SAMPLES_PIXELS ||
            hrd_looks_like_pixels(array));
}

/* These two replace `*tensor`, which stays the caller's after a failure too. */
hr_status hrd_normalise_array(hr_tensor **tensor, const preparation *how, bool holds_pixels);
/* To the type that the port takes, with a notice. */
hr_status hrd_convert_array(hr_tensor **tensor, const hr_port *port, const char *origin,
                            const hr_data_options *options);

void hrd_notice_unused_option(const hr_data_options *options, const char *name, const char *origin);

/* How an array of bytes holds its images. */
typedef struct pixel_layout {
    int height, width, channels;
    bool is_planar;
} pixel_layout;

/* From the sizes of one: [H,W], [H,W,C] or [C,H,W]. Returns false for any other. */
bool hrd_find_pixel_layout(int rank, const int64_t *dims, pixel_layout *out_layout);
hr_status hrd_copy_pixels(const hr_tensor *array, pixel_layout layout, size_t index,
                          hrd_image *image);

/* Changes `image`, and gives it resized, arranged and normalised as a batch of one. `augmentation`
 * may be NULL, and so may `listener`, which is told if the size is changed unasked. */
hr_status hrd_prepare_image(hrd_image *image, const char *origin, const input_target *target,
                            hrd_augmentation *augmentation, const hr_data_options *listener,
                            hr_tensor **out_tensor);

/* A batch of prepared images of one size. */
hr_status hrd_join_images(hr_tensor *const *images, size_t count, hr_tensor **out_batch);

#endif
