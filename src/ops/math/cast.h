/* Attributes that name an element type. */
#ifndef HR_OPS_MATH_CAST_H
#define HR_OPS_MATH_CAST_H

#include "graph/graph.h"

/* Fails unless the attribute, or else `fallback`, is one of the set `types`. */
hr_status hr_attr_dtype(const hr_node *node, const char *name, hr_dtype fallback, unsigned types,
                        hr_dtype *out_dtype);

#endif
