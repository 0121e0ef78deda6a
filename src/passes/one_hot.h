#ifndef HR_PASSES_ONE_HOT_H
#define HR_PASSES_ONE_HOT_H

#include "passes/rewrite.h"

/* MatMul of one-hot rows and a constant matrix becomes a Gather of the matrix's rows. */
hr_rewrite hr_gather_one_hot_product;

#endif
