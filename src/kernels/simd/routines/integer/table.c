#include "kernels/simd/integer/routines.h"
#include "kernels/simd/routines/declarations.h"

const hr_integer_routines HR_ROUTINE(integer) = {LANES};
