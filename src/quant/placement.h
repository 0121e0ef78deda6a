/* Which nodes work on 8 bits and which values stay so, given the layers that are quantized. */
#ifndef HR_QUANT_PLACEMENT_H
#define HR_QUANT_PLACEMENT_H

#include "quant/network.h"

typedef struct hr_placement {
    bool *is_integer; /* by node id: it reads its activations rounded */
    /* By value id: the integer node that gives this value as 8 bits to all its readers, or NULL. A
     * clamp may lie between the two. */
    const hr_node **maker;
} hr_placement;

typedef struct hr_choice {
    const bool *is_quantized; /* by layer; NULL for all that can be */
    /* Convolutions round their results as if the other layers were quantized too, which shows their
     * part in the whole error. */
    bool is_trial;
} hr_choice;

/* Clear the placement even after a failure. */
hr_status hr_placement_of(const hr_network *network, hr_choice choice, hr_placement *out_placement);
void hr_placement_clear(hr_placement *placement);

/* Whether an integer node reads or makes the value. */
bool hr_is_rounded(const hr_placement *placement, const hr_value *value);

/* How many of an integer node's first inputs are activations. */
int hr_activation_count(const hr_node *node);

/* Whether the node is a Relu, or a Clip to constant bounds round zero. Accepts NULL. */
bool hr_clamp_bounds(const hr_node *node, hr_interval *out_bounds);

/* Gives each rounded value its grid, once the samples have been seen. */
void hr_choose_grids(hr_network *network, const hr_placement *placement);

#endif
