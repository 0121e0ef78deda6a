/* Winograd's rounding errors are proportional to the largest value in a tile, so no part of one may
 * be vastly smaller than the whole. Energies are sums of squares, by lane. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_EVENNESS_H
#define HR_KERNELS_SIMD_MICROKERNELS_EVENNESS_H

#include "kernels/simd/microkernels/vector.h"

/* That each part must have. */
HR_INLINE float least_energy(vec whole) {
    return sum_of_lanes(whole) / 0x1p18f;
}

/* A part that is all zeros counts as if it held a 1. */
HR_INLINE bool has_energy(vec part, float least) {
    return any_lane(part >= least) || (least <= 1 && !any_lane(part > 0));
}

#endif
