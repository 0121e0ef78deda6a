/* Where rounding noise that is harmless in an ordinary network would change the answer. */
#ifndef HR_OPS_SENSITIVITY_H
#define HR_OPS_SENSITIVITY_H

#include "graph/graph.h"

/* Whether the value reaches an input that is HR_OP_DISCONTINUOUS or HR_OP_SINGULAR, directly or
 * through operators that keep exact zeros and counts. The root of a norm, and the division by it,
 * do not count. It looks at the nearest few hundred values only. */
bool hr_feeds_sensitive_op(const hr_value *value);

#endif
