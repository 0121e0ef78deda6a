/* See hr_depthwise_run. */
#include "kernels/simd/microkernels/declarations.h"

enum { TOGETHER = 6 };

HR_INLINE void convolve_pixels(int pixels, int64_t count, const hr_depthwise_run *run,
                               int64_t first, int64_t c) {
    vec sums[TOGETHER];
    HR_UNROLL
    for (int i = 0; i < pixels; i++)
        sums[i] = run->head.bias ? load_some(run->head.bias + c, count) : splat(0);
    for (const hr_depthwise_tap *tap = run->taps; tap < run->taps + run->tap_count; tap++) {
        const vec weight = load(run->weights + tap->weights + c);
        const float *x = run->x + tap->x + first * run->x_step + c;
        HR_UNROLL
        for (int i = 0; i < pixels; i++) sums[i] += load_some(x + i * run->x_step, count) * weight;
    }
    clamp_all(sums, pixels, &run->head);
    HR_UNROLL
    for (int i = 0; i < pixels; i++)
        store_some(run->y + (first + i) * run->y_step + c, sums[i], count);
}

HR_INLINE void convolve_channels(int pixels, const hr_depthwise_run *run, int64_t first) {
    int64_t c = 0;
    for (; c + LANES <= run->channels; c += LANES) convolve_pixels(pixels, LANES, run, first, c);
    if (c < run->channels) convolve_pixels(pixels, run->channels - c, run, first, c);
}

void HR_FOR_ISA(depthwise_run)(const hr_depthwise_run *shared) {
    const hr_depthwise_run run = *shared; /* which no store can be taken to change */
    int64_t first = 0;
    for (; first + TOGETHER <= run.pixels; first += TOGETHER)
        convolve_channels(TOGETHER, &run, first);
    for (; first + 2 <= run.pixels; first += 2) convolve_channels(2, &run, first);
    if (first < run.pixels) convolve_channels(1, &run, first);
}
