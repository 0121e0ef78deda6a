/* The input of a convolution as the integer product reads it: channels-last, unsigned, of the
 * element size of the weights, and with the zero point round it. */
#ifndef HR_KERNELS_SIMD_INTEGER_STAGING_H
#define HR_KERNELS_SIMD_INTEGER_STAGING_H

#include "kernels/simd/integer/result.h"
#include "ops/nn/window.h"

enum { HR_MOST_PLANES = 4 }; /* an input of so few channels may be row-major */

typedef struct hr_staging {
    const hr_result *result; /* knows the input */
    hr_window window;
    int64_t element_size;
    bool is_planar, is_padded;
    int64_t dims[HR_MAX_SPATIAL];
    int64_t pixel_step, steps[HR_MAX_SPATIAL], batch_step; /* in bytes */
    size_t bytes;                                          /* with room to read a step too far */
} hr_staging;

/* Sets the fields after the element size. */
hr_status hr_staging_plan(hr_staging *staging);
/* Writes the copy to the start of the scratch memory. */
void hr_staging_fill(hr_staging *staging);

/* Where the windows of `count` output pixels start, from `pixel` of all on. */
void hr_staging_windows(const hr_staging *staging, int64_t pixel, int64_t count, int64_t *offsets);

#endif
