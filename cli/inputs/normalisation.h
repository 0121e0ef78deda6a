/* From pixels to a model's values: (pixel * scale - mean) / deviation, as the flags say. */
#ifndef CLI_INPUTS_NORMALISATION_H
#define CLI_INPUTS_NORMALISATION_H

#include "arguments.h"
#include "pictures/picture.h"

typedef struct normalisation {
    double scale, mean[COLOURS], deviation[COLOURS]; /* in the model's channel order */
} normalisation;

/* Of pixels, for an input of type `dtype`. */
normalisation read_normalisation(const arguments *args, hr_dtype dtype, int channels);

bool asks_to_normalise(const arguments *args);
/* The flags apply to bytes for a float input, and to any array for a model's only input. */
bool may_normalise(const hr_tensor *array, const hr_port *port, size_t input_count);
/* Takes a batch and returns it in f32. The scale is 1 by default, unless it `holds_pixels`. */
hr_tensor *normalise_array(const arguments *args, hr_tensor *batch, bool holds_pixels);

#endif
