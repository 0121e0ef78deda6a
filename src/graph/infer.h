/* What can be told of a node's outputs before a run. */
#ifndef HR_GRAPH_INFER_H
#define HR_GRAPH_INFER_H

#include "graph/graph.h"

/* Gives a new node's outputs their types and shapes, where its inputs have them; marks constants,
 * computing the small ones; and follows sizes through Shape, Gather, Concat and the like. */
hr_status hr_infer_node(hr_graph *graph, hr_node *node);

#endif
