/* From the sums of ConvInteger or MatMulInteger to the result of their step:
 *
 *     [Add of an i32 bias], Cast to f32, [Mul and Add per channel], [any epilogue], [quantizer]
 *
 * Port 0 is the activations. The weights and their zero points are constants. */
#ifndef HR_KERNELS_SIMD_INTEGER_REQUANTIZE_H
#define HR_KERNELS_SIMD_INTEGER_REQUANTIZE_H

#include "kernels/simd/epilogue.h"
#include "kernels/simd/integer/kernels.h"

enum { HR_MOST_AFFINE_OPS = 5 };

/* A step's params. */
typedef struct hr_requantization {
    hr_eltwise epilogue;
    int zero_port, bias_port;
    int affine_count;
    hr_post_op affine[HR_MOST_AFFINE_OPS];
    bool is_cast;
} hr_requantization;

/* What packing finds for each column. */
typedef struct hr_column_totals {
    uint32_t weights; /* their sum, less their zero point */
    uint32_t excess;  /* what the microkernel adds to the sum of products */
} hr_column_totals;

typedef struct hr_requantizer {
    const hr_binding *binding;
    const hr_simd *simd;
    hr_bound_eltwise epilogue;
    int64_t columns;
    const hr_column_totals *totals;
    bool is_direct; /* from sums to bytes in registers */
    bool varies;    /* what follows depends on a run's inputs */
    hr_quantization grid;
    uint8_t flip, zero; /* of the activations; the zero point is flipped already */
    int32_t *initial;   /* per column, for the microkernels */
    float *scales, *shifts;
} hr_requantizer;

/* The `accepts` of these kernels. */
bool hr_claim_requantization(hr_step *step, unsigned head_abilities);
/* For `lay_out`. Gives output 0 this format, in which the channels are innermost. */
void hr_lay_out_requantization(hr_step *step, hr_format format);

/* For `reshape`. */
hr_status hr_bind_requantization(const hr_binding *binding, const hr_column_totals *totals,
                                 hr_requantizer *r);
/* At the start of `run`. */
void hr_update_requantizer(hr_requantizer *result);

/* Stores a block of sums. As much room again follows them. */
void hr_requantize(const hr_requantizer *r, int32_t *sums, int64_t pitch, hr_region region);

#endif
