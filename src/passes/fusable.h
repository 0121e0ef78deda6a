#ifndef HR_PASSES_FUSABLE_H
#define HR_PASSES_FUSABLE_H

#include "passes/rewrite.h"

hr_rewrite hr_make_fusable;

#endif
