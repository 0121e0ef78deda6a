/* Concatenation in place: results that are written straight into their part of a larger one. */
#ifndef HR_PLAN_PARTS_H
#define HR_PLAN_PARTS_H

#include "plan/program.h"

/* Sets `part` of the slots, once all their readers are known. */
hr_status hr_find_parts(const hr_segment *segment);

#endif
