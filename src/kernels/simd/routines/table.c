#include "kernels/simd/routines/declarations.h"

#define QUOTED(name) #name
#define TEXT_OF(name) QUOTED(name)

const hr_simd HR_ROUTINE(routines) = {
    .name = TEXT_OF(HR_ISA),
    .lanes = LANES,
    .tiles[HR_GEMM_F32] = HR_ROUTINE(f32_tiles),
    .tiles[HR_GEMM_F32_OUTER] = HR_ROUTINE(outer_tiles),
    .tiles[HR_GEMM_F16] = HR_ROUTINE(f16_tiles),
    .tiles[HR_GEMM_BF16] = HR_ROUTINE(bf16_tiles),
    .tiles[HR_GEMM_Q4] = HR_ROUTINE(q4_tiles),
    .tiles[HR_GEMM_Q8] = HR_ROUTINE(q8_tiles),
    .gather_rows = HR_ROUTINE(gather_rows),
    .transpose = HR_ROUTINE(transpose),
    .slide = HR_ROUTINE(slide),
    .max_pool = HR_ROUTINE(max_pool),
    .average_pool = HR_ROUTINE(average_pool),
    .filter_line = HR_ROUTINE(filter_line),
    .winograd = HR_ROUTINE(winograd),
    .activate = HR_ROUTINE(activate),
    .combine = HR_ROUTINE(combine),
    .select = HR_ROUTINE(select),
    .exponentials = HR_ROUTINE(exponentials),
    .score_keys = HR_ROUTINE(score_keys),
    .mix_values = HR_ROUTINE(mix_values),
    .widen = HR_ROUTINE(widen),
    .layer_norm = HR_ROUTINE(layer_norm),
    .sum_rows = HR_ROUTINE(sum_rows),
    .sum = HR_ROUTINE(sum),
    .blend = HR_ROUTINE(blend),
    .integer = &HR_ROUTINE(integer),
    .training = &HR_ROUTINE(training),
};
