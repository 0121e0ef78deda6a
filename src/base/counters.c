#include "base/counters.h"

#include <stdatomic.h>

enum { COUNTER_COUNT = HR_COUNTER_STEPS_RUN + 1 };

static atomic_uint_least64_t counters[COUNTER_COUNT];

void hr_counter_add(hr_counter counter, uint64_t amount) {
    atomic_fetch_add_explicit(&counters[counter], amount, memory_order_relaxed);
}

uint64_t hr_counter_read(hr_counter counter) {
    if ((unsigned)counter >= COUNTER_COUNT) return 0;
    return atomic_load_explicit(&counters[counter], memory_order_relaxed);
}
