/* Nothing but independent multiply-adds, on the widest vectors of the machine that compiles it. */
#include <stdint.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));

static volatile vec source, sink;

/* Returns the number of floating-point operations. */
int64_t multiply_and_add(int64_t turns);

int64_t multiply_and_add(int64_t turns) {
    vec sums[CHAINS], factor = source, term = source;
    for (int i = 0; i < CHAINS; i++) sums[i] = source;
    for (int64_t turn = 0; turn < turns; turn++) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + term;
    }
    for (int i = 0; i < CHAINS; i++) sink = sums[i];
    return 2 * turns * CHAINS * LANES;
}
