/* What the body of a Loop or a Scan does with the values that it carries from trip to trip. */
#ifndef HR_OPS_CONTROL_CARRIED_H
#define HR_OPS_CONTROL_CARRIED_H

#include "graph/graph.h"

/* Carried value i is input first_input + i of both the node and the body, output i of the node, and
 * output first_output + i of the body. Loop's condition is not among them. */
typedef struct hr_carried {
    hr_graph *body;
    int first_input, first_output, count;
} hr_carried;

/* Returns false for any other node, and for one that does not fit its body. Accepts NULL. */
bool hr_carried_of(const hr_node *node, hr_carried *out_carried);

/* Whether every trip hands the value on as it is. */
bool hr_is_invariant(const hr_carried *carried, int index);
/* Whether it is a sequence that trips only append to, and never read. */
bool hr_is_only_appended_to(const hr_carried *carried, int index);

#endif
