#include "kernels/simd/microkernels/integer/bytes.h"

const hr_integer_microkernels HR_FOR_ISA(integer) = {
#if defined(HR_VNNI)
    .tiles[HR_GEMM_U8S8] = HR_FOR_ISA(byte_tiles),
    .tiles[HR_GEMM_Q8_S8] = HR_FOR_ISA(q8_s8_tiles),
#elif HR_LANES >= 8 /* SSE2 and NEON have no product of unsigned and signed bytes */
    .tiles[HR_GEMM_U8S8_RUNS] = HR_FOR_ISA(byte_tiles),
#endif
#if HR_LANES >= 8
    .tiles[HR_GEMM_Q4_S8] = HR_FOR_ISA(q4_s8_tiles),
    .quantize_groups = HR_FOR_ISA(quantize_groups),
#endif
#if defined(HR_AMX)
    .tiles[HR_GEMM_U8S8_AMX] = HR_FOR_ISA(amx_tiles),
    .gather = HR_FOR_ISA(gather),
#endif
    .tiles[HR_GEMM_S16] = HR_FOR_ISA(word_tiles),
    HR_INTEGER_MICROKERNELS(HR_ENTRY, hr_integer_microkernels)};
