/* The elements of tensors of any type. */
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include "common/tensors.h"

/* Reads up to `capacity` elements of a row-major tensor, from `first` on; returns how many. */
size_t read_values(const hr_tensor *tensor, size_t first, double *values, size_t capacity);

/* The indices of the scores, for free(): highest first, NaN last, and equals in order. */
size_t *rank_scores(const double *scores, size_t count);

/* Takes `tensor` and returns it, or a row-major copy in another type. */
hr_tensor *change_type(hr_tensor *tensor, hr_dtype dtype);

#endif
