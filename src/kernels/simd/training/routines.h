/* The inner loops for gradients, batch statistics and parameter updates. */
#ifndef HR_KERNELS_SIMD_TRAINING_ROUTINES_H
#define HR_KERNELS_SIMD_TRAINING_ROUTINES_H

#include "kernels/simd/routines.h"

struct hr_training_routines {
    int lanes;
};

#endif
