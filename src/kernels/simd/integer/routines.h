/* The inner loops for 8-bit data. */
#ifndef HR_KERNELS_SIMD_INTEGER_ROUTINES_H
#define HR_KERNELS_SIMD_INTEGER_ROUTINES_H

#include "kernels/simd/routines.h"

struct hr_integer_routines {
    int lanes;
};

#endif
