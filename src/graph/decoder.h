/* What a language model's inputs are for. Files say so only by their names, on which exporters
 * agree. */
#ifndef HR_GRAPH_DECODER_H
#define HR_GRAPH_DECODER_H

#include "graph/graph.h"

typedef enum hr_input_role {
    HR_ROLE_OTHER,
    HR_ROLE_TOKENS,       /* [batch, length], or their embeddings */
    HR_ROLE_MASK,         /* over the past and the tokens */
    HR_ROLE_POSITIONS,    /* of the tokens */
    HR_ROLE_PAST,         /* a KV cache, whose length is its last axis but one */
    HR_ROLE_ENCODER_PAST, /* the keys or values of an encoder's result */
    HR_ROLE_HAS_PAST,     /* chooses the branch of a merged decoder */
    HR_ROLE_PAST_LENGTH,
    HR_ROLE_TOTAL_LENGTH,
    HR_ROLE_LAST_POSITION
} hr_input_role;

hr_input_role hr_role_of(const hr_port *input);

/* The index of the first input with that role, or -1. */
int hr_find_role(const hr_graph *graph, hr_input_role role);

/* Whether the graph takes or gives a KV cache, or turns tokens into logits for each position. */
bool hr_is_language_model(const hr_graph *graph);

#endif
