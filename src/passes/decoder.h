/* The passes that language models need. */
#ifndef HR_PASSES_DECODER_H
#define HR_PASSES_DECODER_H

#include "passes/rewrite.h"

/* MatMul by weights that are dequantized in blocks becomes MatMulNBits. */
hr_rewrite hr_keep_weights_in_blocks;

/* Concat or TensorScatter from an input of the graph to an output becomes CacheUpdate. An f16 cache
 * stays f16. */
hr_rewrite hr_find_cache_update;

/* MatMul, Softmax and MatMul become the attention operator, where that saves copies: the keys are
 * a cache or have repeated heads, or the mask is causal. An f16 cache is read as it is. */
hr_rewrite hr_find_attention;

/* In a graph with a cache, reads each size from the first value that has it. Layers then share
 * their arithmetic on sizes, and nothing is computed only for its shape. */
void hr_share_sizes(hr_emitter *e);

/* A copy of a graph whose output `index` has only the last position of its axis 1. The caller
 * releases it, even after a failure. */
hr_status hr_keep_last_position(const hr_graph *source, int index, hr_graph **out_graph);

#endif
