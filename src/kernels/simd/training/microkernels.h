/* The inner loops for gradients and batch statistics. */
#ifndef HR_KERNELS_SIMD_TRAINING_MICROKERNELS_H
#define HR_KERNELS_SIMD_TRAINING_MICROKERNELS_H

#include "kernels/simd/microkernels.h"

/* Batch normalisation of rows of channels: y = (x - mean) factor, and then the store. */
typedef struct hr_channel_map {
    int64_t channels;
    const float *mean, *factor;
    hr_epilogue_head
        head; /* going backward, a clamp says where dy counts as 0; there is no residual */
    const float *intercept, *slope; /* dx = dy factor + intercept + (x - mean) slope */
} hr_channel_map;

/* One output row of a max pooling's gradient. It adds to `dx`, which lies as the row's x does. */
typedef struct hr_unpooling {
    hr_window_row row; /* its y is dy */
    float *dx;
} hr_unpooling;

struct hr_training_microkernels {
    /* The transposes of F(4x4, 3x3)'s output and weight transforms. The second goes from
     * [position][count] to [3][3][count], where count is a multiple of the lanes. */
    void (*winograd_output_gradient)(const hr_winograd_tile *tile);
    void (*winograd_weight_gradient)(const float *transformed, int64_t position_stride,
                                     int64_t count, float *taps);

    /* sums += the sum of the rows of a b. */
    void (*add_products)(float *sums, hr_rows a, hr_rows b, int64_t rows, int64_t columns);
    /* Each row of y += that of x times the one row `factors`. */
    void (*add_scaled)(hr_rows y, hr_rows x, const float *factors, int64_t rows, int64_t columns);
    void (*max_pool_gradient)(const hr_unpooling *unpooling);

    void (*normalise)(const hr_channel_map *map, float *y, const float *x, int64_t rows);
    /* Adds the sums of dy and of dy (x - mean) to sums[2][channels]. With no dy, x - mean takes
     * its place. */
    void (*add_moments)(const hr_channel_map *map, float *sums, const float *dy, const float *x,
                        int64_t rows);
    /* In all that follow, dx may be dy. */
    void (*normalise_gradient)(const hr_channel_map *map, float *dx, const float *dy,
                               const float *x, int64_t rows);
    /* Adds the gradients of the scale and the bias to sums[2][length]. */
    void (*layer_norm_gradient)(float *dx, float *sums, const float *dy, const float *x,
                                const float *scale, float epsilon, int64_t rows, int64_t length);
    void (*softmax_gradient)(float *dx, const float *dy, const float *y, int64_t rows,
                             int64_t length);
    /* `saved` is the output of a sigmoid or tanh, and otherwise the input. */
    void (*activation_gradient)(hr_activation activation, float *dx, const float *dy,
                                const float *saved, int64_t length);
};

#endif
