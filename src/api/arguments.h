/* Checks that the public functions share. */
#ifndef HR_API_ARGUMENTS_H
#define HR_API_ARGUMENTS_H

#include "base/error.h"

/* Returns from a public function unless the pointers that it needs are there. */
#define HR_REQUIRE(are_given)                                                                      \
    do {                                                                                           \
        if (!(are_given)) return hr_fail(HR_INVALID, "%s: a required argument is NULL", __func__); \
    } while (0)

/* Of an operator's inputs and outputs, so that they can be counted in an int. */
static inline hr_status hr_check_operand_counts(size_t inputs, size_t outputs) {
    enum { MOST = 1 << 20 };
    if (inputs <= MOST && outputs >= 1 && outputs <= MOST) return HR_OK;
    return hr_fail(HR_INVALID,
                   "%zu inputs and %zu outputs; expected an output, and at most %d of each", inputs,
                   outputs, MOST);
}

#endif
