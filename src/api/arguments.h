/* Checks that the public functions share. */
#ifndef HR_API_ARGUMENTS_H
#define HR_API_ARGUMENTS_H

#include "base/error.h"

/* Returns from a public function unless the pointers that it needs are there. */
#define HR_REQUIRE(are_given)                                                                      \
    do {                                                                                           \
        if (!(are_given)) return hr_fail(HR_INVALID, "%s: a required argument is NULL", __func__); \
    } while (0)

#endif
