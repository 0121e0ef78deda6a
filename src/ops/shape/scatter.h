/* ScatterElements and ScatterND, whose output is input 0 with some elements changed. */
#ifndef HR_OPS_SHAPE_SCATTER_H
#define HR_OPS_SHAPE_SCATTER_H

#include "graph/graph.h"

/* Whether the node is a scatter that can write into the memory of input 0, and then costs only as
 * much as its updates. Accepts NULL. */
bool hr_scatters_in_place(const hr_node *node);

#endif
