/* The kernels for gradients and batch statistics, and what they share. */
#ifndef HR_KERNELS_SIMD_TRAINING_TRAINING_H
#define HR_KERNELS_SIMD_TRAINING_TRAINING_H

#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/simd.h"
#include "kernels/simd/training/microkernels.h"

extern const hr_kernel hr_simd_activation_grad_kernel, hr_simd_batch_norm_kernel,
    hr_simd_batch_norm_grad_kernel, hr_simd_batch_moments_kernel, hr_simd_conv_weights_kernel,
    hr_simd_depthwise_input_kernel, hr_simd_depthwise_weights_kernel,
    hr_simd_layer_norm_grad_kernel, hr_simd_pool_grad_kernel, hr_simd_softmax_grad_kernel,
    hr_simd_matmul_blocks_grad_kernel, hr_simd_unbroadcast_kernel;

/* For `accepts`: makes the first `count` inputs of a node ports. */
void hr_add_ports(hr_step *step, const hr_node *node, int count);
static inline float *hr_input_floats(const hr_binding *binding, int port) {
    return binding->in[port]->data;
}

/* Sums over many rows. A band of rows adds to `sums`, which start as zeros; the bands' sums are
 * added in f64, in an order that depends on the thread count alone. */
typedef void hr_band_function(const void *argument, int64_t first, int64_t count, float *sums);

typedef struct hr_band_sum {
    int64_t rows, band, cost_per_row, width;
    hr_band_function *function;
    const void *argument;
} hr_band_sum;

size_t hr_band_sum_bytes(int64_t width);
/* Returns the `width` totals, which lie in the scratch. Each thread takes its last band first: what
 * the step before wrote last is still in the cache, and so is what the next pass reads first. */
const double *hr_sum_bands(const hr_band_sum *sum, void *scratch);
void hr_store_totals(float *to, const double *totals, int64_t count);
/* Of a dense matrix. It needs hr_band_sum_bytes(columns) of scratch. */
void hr_sum_columns(float *sums, const float *matrix, int64_t rows, int64_t columns, void *scratch);

#endif
