/* Random numbers without state: draw `index` of the stream that `key` names (SplitMix64). */
#ifndef HR_OPS_MATH_RANDOM_H
#define HR_OPS_MATH_RANDOM_H

#include <stdint.h>

typedef struct hr_node hr_node;

/* Tells this thread's seeded nodes which run, and which trip of which loops, they are in. Returns
 * the position before. */
uint64_t hr_random_set_position(uint64_t position);

/* The key that follows from the attribute "seed" and the position, or else a new one on each
 * call. */
uint64_t hr_random_key(const hr_node *node);

static inline uint64_t hr_random_bits(uint64_t key, int64_t index) {
    uint64_t bits = key + ((uint64_t)index + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

/* In [0, 1). */
static inline double hr_random_fraction(uint64_t key, int64_t index) {
    return (double)(int64_t)(hr_random_bits(key, index) >> 11) * 0x1p-53;
}

#endif
