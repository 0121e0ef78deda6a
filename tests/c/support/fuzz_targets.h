/* What libFuzzer drives (tests/fuzz), and test_fuzz_corpus replays. A target may refuse its input;
 * it must not crash, leak, hang or report a fault of ours. */
#ifndef TESTS_SUPPORT_FUZZ_TARGETS_H
#define TESTS_SUPPORT_FUZZ_TARGETS_H

#include "graph/graph.h"

/* How the input is built, for the mutator. */
typedef enum fuzz_syntax { FUZZ_BINARY, FUZZ_PROTOBUF, FUZZ_JSON } fuzz_syntax;

typedef struct fuzz_target {
    const char *name;
    fuzz_syntax syntax;
    hr_status (*read)(hr_buffer *file);
} fuzz_target;

/* Ends in one without a name. */
extern const fuzz_target fuzz_targets[];

/* Hands the target a copy of exactly this size, so that a read past its end shows. */
hr_status fuzz_one(const fuzz_target *target, const void *data, size_t size);

/* Runs the graph twice, on inputs and under options that follow from `seed`. */
hr_status fuzz_run_graph(hr_graph *graph, uint64_t seed);

/* The next of a sequence of numbers below `bound`, which is above 0. */
static inline uint32_t fuzz_below(uint64_t *state, size_t bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((*state >> 33) % bound);
}

/* Mostly small, and otherwise at the edge of some type. */
int64_t fuzz_integer(uint64_t *state);
double fuzz_real(uint64_t *state);

#endif
