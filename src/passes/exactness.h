/* Where a model can tell a result from the same one rounded differently. */
#ifndef HR_PASSES_EXACTNESS_H
#define HR_PASSES_EXACTNESS_H

#include "graph/graph.h"

/* Whether constant weights may all be whole numbers. Their sums are then exact counts, which
 * comparisons and guards after them rely on. */
bool hr_may_count(const hr_value *weights);

/* Whether a reader nearby may tell -0 from +0, as a division by the value does. */
bool hr_shows_sign_of_zero(const hr_value *value);

#endif
