/* The gradients of weights: products whose depth is the pixels or rows of the batch. A step's port
 * 0 is dy, and port 1 is x. */
#ifndef HR_KERNELS_SIMD_TRAINING_WEIGHTS_H
#define HR_KERNELS_SIMD_TRAINING_WEIGHTS_H

#include "kernels/simd/conv.h"
#include "kernels/simd/training/training.h"

/* The end of `accepts`, and `lay_out`, for ConvGradWeights. */
bool hr_conv_weights_claim(hr_step *step);
void hr_conv_weights_lay_out(hr_step *step);
/* The scratch that output 1 needs, and that output, if there is one. */
size_t hr_conv_bias_bytes(const hr_binding *binding);
void hr_conv_bias_run(const hr_binding *binding);

/* That of a 3x3 convolution with stride 1, in the domain of Winograd's F(4x4, 3x3). */
typedef struct hr_winograd_weights {
    const hr_simd *simd;
    const hr_binding *binding;
    const hr_window *window;
    int64_t outputs, inputs, tiles_down, tiles_across, tiles;
    int64_t block_tiles, block_outputs, block_inputs;
    int64_t dy_stride, x_stride, product_stride; /* between positions */
    int64_t first, count;                        /* the tiles in hand */
} hr_winograd_weights;

/* Returns the bytes of scratch, or 0 where the direct way is quicker. */
size_t hr_winograd_weights_plan(hr_winograd_weights *w, const hr_binding *binding,
                                const hr_window *window);
void hr_winograd_weights_run(hr_winograd_weights *w);

#endif
