/* A filter's weights, as Winograd's algorithm reads them. */
#ifndef HR_KERNELS_SIMD_WINOGRAD_WEIGHTS_H
#define HR_KERNELS_SIMD_WINOGRAD_WEIGHTS_H

#include "kernels/simd/conv.h"
#include "kernels/simd/winograd_plan.h"

/* Whether the weights of some output channel are whole numbers, and not all 0. */
bool hr_filter_counts(const hr_filter *filter, const void *weights);

/* Of the panel that starts at `column`. */
int64_t hr_winograd_panel_width(const hr_winograd_plan *plan, int64_t column);
/* That panel, to [position][input channel][column]. */
void hr_transform_winograd_panel(const hr_winograd_plan *plan, const hr_filter *filter,
                                 const void *weights, int64_t column, float *transformed);
/* Every panel, in parallel. A late plan keeps the taps, and transforms them as it multiplies. */
void hr_pack_winograd_weights(const hr_winograd_plan *plan, const hr_filter *filter,
                              const void *weights, float *packed);

#endif
