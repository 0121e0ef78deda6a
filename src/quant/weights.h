/* Turning the weights of layers into integers. */
#ifndef HR_QUANT_WEIGHTS_H
#define HR_QUANT_WEIGHTS_H

#include "quant/network.h"

/* What ConvInteger's weights are offset by: runtimes have long had it for u8 alone. */
enum { HR_UNSIGNED_WEIGHT_ZERO = 128 };

/* The weights as [outputs][depth], with Gemm's alpha. The caller frees them. */
hr_status hr_layer_load_weights(const hr_layer *layer, float **out_weights);

/* The first of the input channels that an output reads. */
static inline int64_t hr_layer_first_input(const hr_layer *layer, int64_t output) {
    return output / (layer->outputs / layer->groups) * (layer->inputs / layer->groups);
}

/* Sets a layer's integers, scales, shifts and noise, after its input has its factors and grid.
 * `corrects_bias` takes out the mean error that rounding the weights causes on the samples. */
hr_status hr_quantize_weights(const hr_network *network, hr_layer *layer, bool corrects_bias);

#endif
