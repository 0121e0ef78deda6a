/* KeyedDropout(x, key; ratio:f, stream:i) zeroes a share of an f32 tensor and scales up the rest.
 * Which elements go follows from the i64 key, the stream and their row-major index, so no mask is
 * kept: the gradient is the same operator. */
#ifndef HR_OPS_MATH_DROPOUT_H
#define HR_OPS_MATH_DROPOUT_H

#include "graph/graph.h"

typedef struct hr_dropout {
    uint32_t offset, salt, threshold;
    float scale; /* of the elements that stay */
} hr_dropout;

hr_dropout hr_dropout_of(const hr_node *node, int64_t key);

/* All in 32 bits, so that it vectorises. */
static inline bool hr_dropout_keeps(hr_dropout dropout, uint32_t index) {
    uint32_t bits = index + dropout.offset;
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13 ^ dropout.salt) * 0xc2b2ae35u;
    return bits >= dropout.threshold;
}

#endif
