/* Masked attention as exporters spell it, between tensors [batch, length, heads, size]. */
#ifndef HR_PASSES_ATTENTION_PATTERN_H
#define HR_PASSES_ATTENTION_PATTERN_H

#include "graph/graph.h"

typedef struct hr_attention_pattern {
    hr_node *query, *key, *value, *result; /* the four Transposes */
    hr_value *mask;                        /* f32 of rank 4, added to the scaled scores */
    double scale;
    bool zeroes_nan;
} hr_attention_pattern;

/* Whether the node is the Softmax of one. Nothing else reads the values inside it. */
bool hr_match_attention(const hr_node *softmax, hr_attention_pattern *out_pattern);

#endif
