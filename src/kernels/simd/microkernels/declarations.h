/* The microkernels of one instruction set, as the table in microkernels.h describes them. */
#ifndef HR_KERNELS_SIMD_MICROKERNELS_DECLARATIONS_H
#define HR_KERNELS_SIMD_MICROKERNELS_DECLARATIONS_H

#include "kernels/simd/microkernels/vector.h"

/* A table's list of functions, X(table, name), gives both their declarations and its entries. */
#define HR_DECLARE(table, name) __typeof__(*((table *)0)->name) HR_FOR_ISA(name);
#define HR_ENTRY(table, name) .name = HR_FOR_ISA(name),

/* clang-format off */
#define HR_FLOAT_MICROKERNELS(X, t)                                                                \
    X(t, gather_rows) X(t, transpose) X(t, transpose_matrix) X(t, widen) X(t, slide)               \
    X(t, depthwise_run) X(t, max_pool) X(t, average_pool) X(t, filter_line) X(t, multiply_late)    \
    X(t, line_input) X(t, line_output) X(t, activate) X(t, combine) X(t, select)                   \
    X(t, exponentials) X(t, softmax_columns) X(t, score_keys) X(t, mix_values) X(t, layer_norm)    \
    X(t, fold_columns) X(t, fold_rows) X(t, resample) X(t, blend) X(t, log_softmax)
/* clang-format on */
HR_FLOAT_MICROKERNELS(HR_DECLARE, hr_simd)

extern const hr_gemm_tile HR_FOR_ISA(f32_tiles)[], HR_FOR_ISA(outer_tiles)[],
    HR_FOR_ISA(f64_tiles)[], HR_FOR_ISA(f16_tiles)[], HR_FOR_ISA(bf16_tiles)[],
    HR_FOR_ISA(q4_tiles)[], HR_FOR_ISA(q8_tiles)[];
extern const hr_winograd_microkernels HR_FOR_ISA(winograd)[2];
extern const hr_integer_microkernels HR_FOR_ISA(integer);
extern const hr_training_microkernels HR_FOR_ISA(training);

#endif
