#include "kernels/simd/microkernels/declarations.h"

#define QUOTED(name) #name
#define TEXT_OF(name) QUOTED(name)

const hr_simd HR_FOR_ISA(microkernels) = {.name = TEXT_OF(HR_ISA),
                                          .lanes = LANES,
                                          .tiles[HR_GEMM_F32] = HR_FOR_ISA(f32_tiles),
                                          .tiles[HR_GEMM_F32_OUTER] = HR_FOR_ISA(outer_tiles),
                                          .tiles[HR_GEMM_F64] = HR_FOR_ISA(f64_tiles),
                                          .tiles[HR_GEMM_F16] = HR_FOR_ISA(f16_tiles),
                                          .tiles[HR_GEMM_BF16] = HR_FOR_ISA(bf16_tiles),
                                          .tiles[HR_GEMM_Q4] = HR_FOR_ISA(q4_tiles),
                                          .tiles[HR_GEMM_Q8] = HR_FOR_ISA(q8_tiles),
                                          .winograd = HR_FOR_ISA(winograd),
                                          .integer = &HR_FOR_ISA(integer),
                                          .training = &HR_FOR_ISA(training),
                                          HR_FLOAT_MICROKERNELS(HR_ENTRY, hr_simd)};
