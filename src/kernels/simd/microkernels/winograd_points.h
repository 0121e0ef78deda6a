/* F(4x4, 3x3) and its gradients work on the points 0, +-A and +-B. Points that are nearly
 * reciprocal round several times less than the customary 1 and 2, and these and their cubes are
 * exact in binary. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_WINOGRAD_POINTS_H
#define HR_KERNELS_SIMD_MICROKERNELS_WINOGRAD_POINTS_H

#define A 0.625f
#define B 1.5f

/* The factors of the taps' transform there. */
#define SCALE_AT_A (1 / (2 * A * A * (A * A - B * B)))
#define SCALE_AT_B (1 / (2 * B * B * (B * B - A * A)))

#endif
