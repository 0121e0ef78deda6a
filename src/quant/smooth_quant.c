#include "quant/smooth_quant.h"

#include <math.h>

#include "quant/weights.h"

/* How much of the difference between channels may be taken out: from none to all. */
enum { STRENGTHS = 5 };

/* The candidates for one value. */
typedef struct search {
    const hr_network *network;
    const hr_value_summary *summary;
    float *factors;          /* [STRENGTHS][channels] */
    double noise[STRENGTHS]; /* over the readers, each relative to its own result */
} search;

static float peak_of(hr_interval range) {
    return fmaxf(-range.low, range.high);
}

static void propose_factors(const search *s) {
    /* A channel that was quiet in the samples may not be so in use. */
    const float quietest = 1.0f / 256;
    int64_t channels = s->summary->channel_count;
    float top = peak_of(hr_summary_range(s->summary, NULL));
    for (int i = 0; i < STRENGTHS; i++)
        for (int64_t c = 0; c < channels; c++) {
            float share = top > 0 ? peak_of(hr_summary_channel_range(s->summary, c)) / top : 1;
            s->factors[i * channels + c] = powf(fmaxf(share, quietest), 0.2f * (float)i);
        }
}

/* The squared relative error of a layer's result, if all errors of rounding are independent.
 * `energies` are the mean squares of the channels after division by `factors`. */
static double expected_noise(const search *s, const hr_layer *layer, const float *weights,
                             const float *factors, const float *energies) {
    double step = hr_grid_over(hr_summary_range(s->summary, factors)).scale;
    double squares = 0, signal = 0, weight_noise = 0, widest = 0, all_energy = 0;
    for (int64_t n = 0; n < layer->outputs; n++) {
        float peak = 0, row_squares = 0, row_signal = 0, energy = 0;
        for (int64_t c = hr_layer_first_input(layer, n), end = c + layer->inputs / layer->groups;
             c < end; c++)
            for (int64_t t = 0; t < layer->taps; t++) {
                float weight = *weights++ * factors[c], square = weight * weight;
                peak = square > peak ? square : peak;
                row_squares += square;
                row_signal += square * energies[c];
                energy += energies[c];
            }
        squares += row_squares;
        signal += row_signal;
        weight_noise += (double)peak * energy;
        widest = fmax(widest, peak);
        all_energy += energy;
    }
    const hr_quant_settings *settings = s->network->settings;
    if (!settings->per_channel) weight_noise = widest * all_energy;
    weight_noise /= (double)settings->largest_weight * settings->largest_weight;
    return signal > 0 ? (squares * step * step + weight_noise) / 12 / signal : 0;
}

static hr_status add_reader(search *s, const hr_layer *layer) {
    int64_t channels = s->summary->channel_count;
    float *weights, *energies = s->factors + STRENGTHS * channels;
    HR_TRY(hr_layer_load_weights(layer, &weights));
    for (int i = 0; i < STRENGTHS; i++) {
        const float *factors = s->factors + i * channels;
        for (int64_t c = 0; c < channels; c++)
            energies[c] = (float)(s->summary->channels[c].squares / s->summary->count_per_channel) /
                          (factors[c] * factors[c]);
        s->noise[i] += expected_noise(s, layer, weights, factors, energies);
    }
    hr_free(weights);
    return HR_OK;
}

/* Whether the layer that makes a value can divide it, through its scales. */
static bool maker_can_divide(const hr_network *network, const hr_node *maker,
                             const hr_value *value) {
    const hr_layer *layer = network->layer_of[maker->id];
    const hr_value_summary *summary = network->sites[value->id].summary;
    return layer && network->settings->per_channel && hr_layer_axis(layer) == summary->axis &&
           layer->outputs == summary->channel_count &&
           (value->producer == maker || hr_node_is(value->producer, "Relu"));
}

static bool may_smooth(const hr_network *network, const hr_placement *placement,
                       const hr_value *value) {
    const hr_node *maker = placement->maker[value->id];
    if (maker && !maker_can_divide(network, maker, value)) return false;
    for (const hr_use *use = value->uses; use; use = use->next) {
        const hr_layer *layer = hr_layer_reading(network, use);
        bool is_integer = use->node && placement->is_integer[use->node->id];
        if (is_integer ? !layer || layer->twin || !hr_layer_input_summary(network, layer)
                       : maker != NULL)
            return false;
    }
    return true;
}

static hr_status smooth_value(hr_network *network, const hr_placement *placement,
                              const hr_value *value) {
    /* Unless the maker divides, that takes a pass over the value. */
    const double least_gain = placement->maker[value->id] ? 1.2 : 2,
                 negligible_noise = placement->maker[value->id] ? 0 : 2e-4;
    hr_site *site = &network->sites[value->id];
    int64_t channels = site->summary->channel_count;
    search s = {network, site->summary, hr_alloc((STRENGTHS + 1) * channels, sizeof(float))};
    if (!s.factors) return HR_NO_MEMORY;
    hr_summary_drop_outliers(site->summary);
    propose_factors(&s);
    hr_status status = HR_OK;
    for (const hr_use *use = value->uses; use && status == HR_OK; use = use->next)
        if (use->node && placement->is_integer[use->node->id])
            status = add_reader(&s, hr_layer_reading(network, use));
    int best = 0;
    for (int i = 1; i < STRENGTHS; i++)
        if (s.noise[i] < s.noise[best]) best = i;
    if (status == HR_OK && s.noise[0] > negligible_noise && s.noise[0] > least_gain * s.noise[best])
        site->factors =
            memmove(s.factors, s.factors + best * channels, (size_t)channels * sizeof(float));
    else
        hr_free(s.factors);
    return status;
}

hr_status hr_smooth_quant(hr_network *network, const hr_placement *placement) {
    for (const hr_value *value = network->graph->newest_value; value; value = value->older) {
        hr_site *site = &network->sites[value->id];
        hr_free(site->factors);
        site->factors = NULL;
        if (site->summary && site->summary->channel_count > 1 &&
            may_smooth(network, placement, value))
            HR_TRY(smooth_value(network, placement, value));
    }
    return HR_OK;
}
