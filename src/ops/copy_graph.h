/* Copying a whole graph, so that everything in it is inferred anew. */
#ifndef HR_OPS_COPY_GRAPH_H
#define HR_OPS_COPY_GRAPH_H

#include "ops/emit.h"

/* `copier` restates each node, and may be NULL. The caller releases the copy, even after a failure.
 */
hr_status hr_rebuild_graph(const hr_graph *source, const hr_node_copier *copier,
                           hr_graph **out_graph);

#endif
