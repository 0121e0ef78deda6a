#include "kernels/simd/routines/integer/bytes.h"

/* SSE2 and NEON have no product of unsigned and signed bytes. */
const hr_integer_routines HR_ROUTINE(integer) = {
    .byte_products = HAS_VNNI     ? HR_BYTES_BY_VNNI
                     : LANES >= 8 ? HR_BYTES_IN_RUNS
                                  : HR_NO_BYTE_PRODUCTS,
    .multiply = HR_ROUTINE(multiply_integers),
    .pair_up = HR_ROUTINE(pair_up),
    .weigh = HR_ROUTINE(weigh),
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
