/* Random numbers that depend on nothing but their seed. */
#ifndef DATA_RANDOM_H
#define DATA_RANDOM_H

#include <stdint.h>

/* SplitMix64. */
static inline uint64_t hrd_draw(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

/* A state of its own for each `branch` of a seed. */
static inline uint64_t hrd_branch(uint64_t seed, uint64_t branch) {
    uint64_t state = hrd_draw(&seed) + branch;
    return hrd_draw(&state);
}

/* In [low, high). */
static inline double hrd_draw_between(uint64_t *state, double low, double high) {
    return low + (high - low) * (double)(hrd_draw(state) >> 11) * 0x1p-53;
}

#endif
