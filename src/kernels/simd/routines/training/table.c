#include "kernels/simd/routines/declarations.h"
#include "kernels/simd/training/routines.h"

const hr_training_routines HR_ROUTINE(training) = {LANES};
