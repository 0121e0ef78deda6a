#include "kernels/simd/routines/integer/bytes.h"

const hr_integer_routines HR_ROUTINE(integer) = {
#if defined(HR_VNNI)
    .tiles[HR_GEMM_U8S8] = HR_ROUTINE(byte_tiles),
    .tiles[HR_GEMM_Q8_S8] = HR_ROUTINE(q8_s8_tiles),
#elif HR_LANES >= 8 /* SSE2 and NEON have no product of unsigned and signed bytes */
    .tiles[HR_GEMM_U8S8_RUNS] = HR_ROUTINE(byte_tiles),
#endif
#if HR_LANES >= 8
    .tiles[HR_GEMM_Q4_S8] = HR_ROUTINE(q4_s8_tiles),
    .quantize_groups = HR_ROUTINE(quantize_groups),
#endif
#if defined(HR_AMX)
    .tiles[HR_GEMM_U8S8_AMX] = HR_ROUTINE(amx_tiles),
    .gather = HR_ROUTINE(gather_bytes),
#endif
    .tiles[HR_GEMM_S16] = HR_ROUTINE(word_tiles),
    .pair_up = HR_ROUTINE(pair_up),
    .depthwise = HR_ROUTINE(depthwise),
    .requantise = HR_ROUTINE(requantise),
    .rescale = HR_ROUTINE(rescale),
    .quantise = HR_ROUTINE(quantise),
    .dequantise = HR_ROUTINE(dequantise),
    .add = HR_ROUTINE(add_bytes),
    .stage = HR_ROUTINE(stage),
    .interleave = HR_ROUTINE(interleave),
    .maxima = HR_ROUTINE(byte_maxima),
    .extremes = HR_ROUTINE(extremes),
};
