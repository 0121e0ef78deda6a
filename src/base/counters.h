/* The process-wide counters behind hr_counter_read. */
#ifndef HR_BASE_COUNTERS_H
#define HR_BASE_COUNTERS_H

#include "headrace.h"

void hr_counter_add(hr_counter counter, uint64_t amount);

#endif
