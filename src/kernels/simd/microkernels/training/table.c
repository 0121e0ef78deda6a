#include "kernels/simd/microkernels/training/declarations.h"

const hr_training_microkernels HR_FOR_ISA(training) = {
    HR_TRAINING_MICROKERNELS(HR_ENTRY, hr_training_microkernels)};
