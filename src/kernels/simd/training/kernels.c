#include "kernels/simd/simd.h"

const hr_kernel *const hr_simd_training_kernels[] = {NULL};
