#ifndef HR_OPS_MATH_UNARY_H
#define HR_OPS_MATH_UNARY_H

#include "ops/activation.h"

/* What its record says of an operator of one input. False for any other, and for one that is no
 * hr_activation. */
bool hr_unary_activation(const hr_node *node, hr_activation *out_activation);

#endif
