/* Constants. A small one that is computed from others gets its data when its node is added. A large
 * one is computed on demand, so that a weight that is scaled, widened or transposed before it is
 * packed never stays in memory twice. */
#ifndef HR_GRAPH_CONSTANT_H
#define HR_GRAPH_CONSTANT_H

#include "graph/graph.h"

/* Runs a node's reference kernel on row-major inputs. `outputs` start as {0}; they are yours to
 * clear even after a failure. */
hr_status hr_evaluate(const hr_node *node, const hr_tensor *const *inputs, hr_tensor *outputs);

/* The row-major data of a constant, valid while its graph lives. The caller clears `out_tensor`. */
hr_status hr_constant_load(const hr_value *constant, bool must_be_aligned, hr_tensor *out_tensor);

/* Gives back the pages of the mapped file that the constant comes from. */
void hr_constant_drop_pages(const hr_value *constant);

/* Bounds what this thread's evaluations may make, beyond a widened copy of their inputs; 0 for no
 * bound. Returns the bound before. */
size_t hr_set_largest_constant(size_t bytes);

#endif
