/* CacheUpdate: a KV cache of [batch, heads, length, size], with new positions written into it. */
#ifndef HR_OPS_SHAPE_CACHE_H
#define HR_OPS_SHAPE_CACHE_H

#include "ops/emit.h"

enum hr_cache_input {
    HR_CACHE_PAST,
    HR_CACHE_NEW,
    /* Optional, [batch]: where each entry's new positions start; by default after the past. With
     * the attribute "ends", where they end (but they start at 0 or later), and the positions after
     * them are dropped: they become zeros, unless the result is written over the past. */
    HR_CACHE_PLACES,
    /* Optional, with places: the result's length, if that is not the past's. */
    HR_CACHE_LENGTH
};

/* The kernel follows the strides of the past and of the result. Where both start at one address,
 * they must have the same strides, and only the new positions are written. */
static inline bool hr_is_cache_update(const hr_node *node) {
    return hr_node_is(node, "CacheUpdate");
}

/* Whether the result is the whole past and then the new positions. Reads the places. */
bool hr_cache_only_appends(const hr_call *call);

/* i64 [batch or 1]: where the new positions of a node with these inputs start. */
hr_value *hr_emit_cache_starts(hr_emitter *e, const hr_node *node, hr_value *const *inputs);

#endif
