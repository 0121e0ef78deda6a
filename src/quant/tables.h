/* Which embedding tables are worth quantizing. */
#ifndef HR_QUANT_TABLES_H
#define HR_QUANT_TABLES_H

#include "graph/graph.h"

/* Whether the node gathers rows of a large constant matrix of floats. */
static inline bool hr_reads_large_table(const hr_node *node) {
    enum { FEWEST_ELEMENTS = 1 << 18 };
    if (!hr_node_is(node, "Gather") || hr_attr_int(node, "axis", 0) != 0) return false;
    const hr_tensor *table = &node->inputs[0]->tensor;
    return node->inputs[0]->is_constant && hr_dtype_is_float(table->dtype) &&
           table->shape.rank == 2 && hr_shape_count(&table->shape) >= FEWEST_ELEMENTS;
}

#endif
