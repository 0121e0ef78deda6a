/* The list of all operators. */
#ifndef HR_OPS_LIST_H
#define HR_OPS_LIST_H

#include "graph/op.h"

/* NULL for a name that is no operator. */
const hr_op *hr_op_find(const char *name);

/* Operators in no particular order; NULL past the end. */
const hr_op *hr_op_at(int index);

#endif
