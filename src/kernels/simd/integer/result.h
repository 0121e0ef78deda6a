/* From the sums of ConvInteger or MatMulInteger to the result of their step:
 *
 *     [Add of an i32 bias], Cast to f32, [Mul and Add per channel], [any epilogue], [quantiser]
 *
 * Port 0 is the activations. The weights and their zero points are constants. */
#ifndef HR_KERNELS_SIMD_INTEGER_RESULT_H
#define HR_KERNELS_SIMD_INTEGER_RESULT_H

#include "kernels/simd/finish.h"
#include "kernels/simd/integer/kernels.h"

enum { HR_MOST_AFFINE_OPS = 5 };

/* A step's params. */
typedef struct hr_result_plan {
    hr_finish_plan finish;
    int zero_port, bias_port;
    int affine_count;
    hr_post_op affine[HR_MOST_AFFINE_OPS];
    bool is_cast, is_quantised;
    hr_grid grid;
} hr_result_plan;

/* What packing finds for each column. */
typedef struct hr_column_totals {
    uint32_t weights; /* their sum, less their zero point */
    uint32_t excess;  /* what the routine adds to the sum of products */
} hr_column_totals;

typedef struct hr_result {
    const hr_binding *binding;
    const hr_simd *simd;
    hr_finish finish;
    int64_t columns;
    const hr_column_totals *totals;
    bool is_direct; /* from sums to bytes in registers */
    bool varies;    /* what follows depends on a run's inputs */
    hr_grid grid;
    uint8_t flip, zero; /* of the activations; the zero point is flipped already */
    int32_t *initial;   /* per column, for the routines */
    float *scales, *shifts;
} hr_result;

/* The `accepts` of these kernels. */
bool hr_result_claim(hr_step *step, bool takes_residual);
/* For `lay_out`. Gives output 0 this format, in which the channels are innermost. */
void hr_result_lay_out(hr_step *step, hr_format format);

/* For `reshape`. */
hr_status hr_result_prepare(const hr_binding *binding, const hr_column_totals *totals,
                            hr_result *r);
/* At the start of `run`. */
void hr_result_update(hr_result *result);

/* The scratch that one thread needs for a block of sums of this size. */
size_t hr_result_block_bytes(const hr_simd *simd, int64_t rows, int64_t columns);
/* Stores a block of sums, which lie at the start of such scratch. */
void hr_result_store(const hr_result *result, int32_t *sums, int64_t row, int64_t rows,
                     int64_t column, int64_t columns);

#endif
