/* Small integer helpers. */
#ifndef HR_BASE_INTEGER_H
#define HR_BASE_INTEGER_H

#include <stdint.h>

#define HR_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t hr_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t hr_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}
static inline int64_t hr_clamp(int64_t x, int64_t low, int64_t high) {
    return hr_min(hr_max(x, low), high);
}
/* For x >= 0 and step > 0. */
static inline int64_t hr_ceil_div(int64_t x, int64_t step) {
    return (x + step - 1) / step;
}
static inline int64_t hr_round_up(int64_t x, int64_t step) {
    return hr_ceil_div(x, step) * step;
}

/* The size of the fewest equal parts that are at most `largest`. */
static inline int64_t hr_even_part(int64_t total, int64_t largest) {
    return hr_ceil_div(total, hr_ceil_div(total, largest));
}

#endif
