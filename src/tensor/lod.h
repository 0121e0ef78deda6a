/* Sequence offsets: the rules of one level. */
#ifndef HR_TENSOR_LOD_H
#define HR_TENSOR_LOD_H

#include "base/error.h"

enum { HR_MAX_LOD_LEVELS = 8 };

/* At least two offsets that start at 0, never decrease, and finish at `end`. */
hr_status hr_check_offsets(const int64_t *offsets, int64_t count, int64_t end);

/* A new LoD that shares all levels but the last. */
hr_status hr_lod_outer_levels(const hr_tensor *lod, hr_tensor **out_lod);

#endif
