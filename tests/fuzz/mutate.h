/* Changes that keep an input well-formed, so that it gets past the parser. Each returns the new
 * size, which is at most `capacity`, or 0 where it has changed nothing. */
#ifndef TESTS_FUZZ_MUTATE_H
#define TESTS_FUZZ_MUTATE_H

#include "fuzz_targets.h"

size_t mutate_protobuf(uint8_t *data, size_t size, size_t capacity, uint64_t *state);
size_t mutate_json(uint8_t *data, size_t size, size_t capacity, uint64_t *state);
/* Writes a number over any 4 or 8 bytes. */
size_t mutate_binary(uint8_t *data, size_t size, size_t capacity, uint64_t *state);

/* libFuzzer's own changes. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

#endif
