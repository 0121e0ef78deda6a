#include "data/order.h"

#include "text.h"

size_t *count_up(size_t count) {
    size_t *samples = allocate(count, sizeof *samples);
    for (size_t i = 0; i < count; i++) samples[i] = i;
    return samples;
}

/* SplitMix64. */
static uint64_t draw(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

void shuffle(size_t *samples, size_t count, uint64_t seed, uint64_t round) {
    uint64_t state = draw(&seed) + round;
    state = draw(&state);
    for (; count > 1; count--) {
        size_t chosen = draw(&state) % count, sample = samples[chosen];
        samples[chosen] = samples[count - 1];
        samples[count - 1] = sample;
    }
}
