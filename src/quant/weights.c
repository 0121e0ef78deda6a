#include "quant/weights.h"

#include <math.h>

#include "graph/constant.h"

static bool is_stored_by_input(const hr_layer *layer) {
    return layer->kind == HR_LAYER_MATMUL && !hr_attr_int(layer->node, "transB", 0);
}

hr_status hr_layer_load_weights(const hr_layer *layer, float **out_weights) {
    int64_t depth = hr_layer_depth(layer), outputs = layer->outputs;
    hr_tensor stored;
    hr_status status = hr_constant_load(layer->weights, true, &stored);
    float *weights = *out_weights =
        status == HR_OK ? hr_alloc(outputs * depth, sizeof(float)) : NULL;
    const float *from = stored.data, alpha = (float)hr_attr_float(layer->node, "alpha", 1);
    int64_t output_step = is_stored_by_input(layer) ? 1 : depth,
            input_step = is_stored_by_input(layer) ? outputs : 1;
    for (int64_t n = 0; weights && n < outputs; n++)
        for (int64_t k = 0; k < depth; k++)
            weights[n * depth + k] = alpha * from[n * output_step + k * input_step];
    hr_tensor_clear(&stored);
    return status == HR_OK && !weights ? HR_NO_MEMORY : status;
}

static hr_status load_bias(hr_layer *layer) {
    if (!layer->bias) return HR_OK;
    hr_tensor bias;
    hr_status status = hr_constant_load(layer->bias, false, &bias);
    double beta = hr_attr_float(layer->node, "beta", 1);
    for (int64_t n = 0; status == HR_OK && n < layer->outputs; n++)
        layer->shifts[n] = (float)(beta * hr_tensor_float(&bias, n % hr_shape_count(&bias.shape)));
    hr_tensor_clear(&bias);
    return status;
}

static bool are_finite(const float *values, int64_t count) {
    bool all = true;
    for (int64_t i = 0; i < count; i++) all &= isfinite(values[i]) != 0;
    return all;
}

static void multiply_by_factors(const hr_layer *layer, const float *factors, float *weights) {
    for (int64_t n = 0; n < layer->outputs; n++) {
        const float *factor = factors + hr_layer_first_input(layer, n);
        for (int64_t c = 0; c < layer->inputs / layer->groups; c++)
            for (int64_t t = 0; t < layer->taps; t++) *weights++ *= factor[c];
    }
}

static void choose_scales(const hr_network *network, hr_layer *layer, const float *weights) {
    const float smallest_scale = 1e-18f, largest_bias = 1 << 29;
    /* Nothing multiplies a table's integers, so they cannot saturate. */
    bool is_table = layer->kind == HR_LAYER_TABLE;
    float largest = is_table ? INT8_MAX : (float)network->settings->largest_weight, widest = 0;
    int64_t depth = hr_layer_depth(layer);
    for (int64_t n = 0; n < layer->outputs; n++) {
        float peak = 0;
        for (int64_t k = 0; k < depth; k++)
            peak = fabsf(weights[n * depth + k]) > peak ? fabsf(weights[n * depth + k]) : peak;
        layer->scales[n] = fmaxf(peak / largest, smallest_scale);
        /* The bias counts in steps of both scales, and must fit in 32 bits beside the sum. */
        if (network->is_static && hr_layer_has_integer_bias(layer))
            layer->scales[n] =
                fmaxf(layer->scales[n], fabsf(layer->shifts[n]) / largest_bias /
                                            hr_layer_site(network, layer)->grid.scale);
        widest = fmaxf(widest, layer->scales[n]);
    }
    for (int64_t n = 0; !network->settings->per_channel && !is_table && n < layer->outputs; n++)
        layer->scales[n] = widest;
}

static void round_row(const float *weights, int64_t count, float scale, int8_t *steps) {
    for (int64_t k = 0; k < count; k++)
        steps[k] = (int8_t)(weights[k] / scale + copysignf(0.5f, weights[k]));
}

/* Without samples, every input channel is taken to have a mean of 0 and a mean square of 1. */
static void assess(const hr_network *network, hr_layer *layer, const float *weights,
                   const int8_t *steps, bool corrects_bias) {
    const hr_value_summary *summary = hr_layer_input_summary(network, layer);
    const hr_site *site = summary ? hr_layer_site(network, layer) : NULL;
    double step = site ? site->grid.scale : 0, noise = 0, signal = 0;
    for (int64_t n = 0; n < layer->outputs; n++) {
        double mean_error = 0;
        for (int64_t c = hr_layer_first_input(layer, n), end = c + layer->inputs / layer->groups;
             c < end; c++) {
            double unit = site && site->factors ? 1 / site->factors[c] : 1,
                   share = site ? unit / summary->count_per_channel : 0;
            double mean = site ? summary->channels[c].sum * share : 0,
                   energy = site ? summary->channels[c].squares * share * unit : 1;
            for (int64_t t = 0; t < layer->taps; t++) {
                double weight = *weights++, error = (double)*steps++ * layer->scales[n] - weight;
                mean_error += error * mean;
                noise += error * error * energy + weight * weight * step * step / 12;
                signal += weight * weight * energy;
            }
        }
        if (corrects_bias) layer->shifts[n] -= (float)mean_error;
    }
    layer->noise = signal > 0 ? noise / signal : 0;
}

static hr_status store_integers(const hr_network *network, hr_layer *layer, const int8_t *steps) {
    int64_t depth = hr_layer_depth(layer), outputs = layer->outputs;
    bool is_matmul = layer->kind == HR_LAYER_MATMUL,
         is_unsigned = layer->kind == HR_LAYER_CONV && !network->is_static;
    hr_shape shape = is_matmul ? (hr_shape){2, {depth, outputs}} : layer->weights->tensor.shape;
    hr_tensor_clear(&layer->integers); /* an earlier model may share them */
    layer->integers = (hr_tensor){0};
    HR_TRY(hr_tensor_resize(&layer->integers, is_unsigned ? HR_U8 : HR_I8, &shape));
    uint8_t *to = layer->integers.data;
    for (int64_t n = 0; n < outputs; n++)
        for (int64_t k = 0; k < depth; k++)
            to[is_matmul ? k * outputs + n : n * depth + k] =
                (uint8_t)(steps[n * depth + k] + (is_unsigned ? HR_UNSIGNED_WEIGHT_ZERO : 0));
    const hr_layer *twin = layer->twin;
    bool is_repeat = twin && twin != layer && !twin->obstacle &&
                     memcmp(twin->integers.data, to, (size_t)(outputs * depth)) == 0;
    layer->integers_id = is_repeat ? twin->integers_id : hr_new_constant_id();
    return HR_OK;
}

static hr_status quantize(const hr_network *network, hr_layer *layer, float *weights,
                          bool corrects_bias) {
    int64_t depth = hr_layer_depth(layer), count = layer->outputs * depth;
    HR_TRY(load_bias(layer));
    const float *factors =
        layer->kind == HR_LAYER_TABLE ? NULL : hr_layer_site(network, layer)->factors;
    if (factors) multiply_by_factors(layer, factors, weights);
    if (!are_finite(weights, count) || !are_finite(layer->shifts, layer->outputs)) {
        layer->obstacle = "its weights are not finite";
        return HR_OK;
    }
    choose_scales(network, layer, weights);
    int8_t *steps = hr_alloc(count, 1);
    if (!steps) return HR_NO_MEMORY;
    for (int64_t n = 0; n < layer->outputs; n++)
        round_row(weights + n * depth, depth, layer->scales[n], steps + n * depth);
    assess(network, layer, weights, steps, corrects_bias);
    hr_status status = store_integers(network, layer, steps);
    hr_free(steps);
    return status;
}

hr_status hr_quantize_weights(const hr_network *network, hr_layer *layer, bool corrects_bias) {
    hr_free(layer->scales);
    hr_free(layer->shifts);
    layer->scales = hr_alloc(layer->outputs, sizeof(float));
    layer->shifts = hr_alloc(layer->outputs, sizeof(float));
    if (!layer->scales || !layer->shifts) return HR_NO_MEMORY;
    float *weights;
    HR_TRY(hr_layer_load_weights(layer, &weights));
    hr_status status = quantize(network, layer, weights, corrects_bias);
    hr_free(weights);
    return status;
}
