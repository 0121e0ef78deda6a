#include "quant/statistics.h"

#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "base/memory.h"

hr_value_summary *hr_summary_create(int axis, int64_t channel_count) {
    hr_value_summary *summary =
        hr_alloc(1, sizeof *summary + (size_t)channel_count * sizeof(hr_channel_summary));
    if (!summary) return NULL;
    summary->axis = axis;
    summary->plausible = HR_UNBOUNDED;
    summary->channel_count = channel_count;
    return summary;
}

static void add_run(hr_channel_summary *channel, const float *x, int64_t count, double weight) {
    hr_interval range = channel->range;
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        range.low = x[i] < range.low ? x[i] : range.low;
        range.high = x[i] > range.high ? x[i] : range.high;
        sum += x[i];
        squares += (double)x[i] * x[i];
    }
    *channel = (hr_channel_summary){range, channel->sum + weight * sum,
                                    channel->squares + weight * squares};
}

static void add_to_channels(hr_value_summary *summary, const float *x, int64_t count,
                            double weight) {
    int64_t channels = summary->channel_count,
            run = summary->axis < 0 && channels > 1 ? 1 : count / channels;
    for (int64_t start = 0; start < count; start += channels * run)
        for (int64_t c = 0; c < channels; c++)
            add_run(&summary->channels[c], x + start + c * run, run, weight);
    summary->count_per_channel += weight * (double)count / (double)channels;
}

static double mean_square(const float *x, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++) squares += (double)x[i] * x[i];
    return squares / (double)count;
}

static void add_to_bins(hr_value_summary *summary, const float *x, int64_t count, double weight) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &x[i], sizeof bits);
        summary->bins[bits >> HR_BIN_SHIFT].count++;
        summary->bins[bits >> HR_BIN_SHIFT].weight += weight;
    }
}

static void add_sample(hr_value_summary *summary, const float *x, int64_t count) {
    const double very_loud = 16; /* times the typical mean square */
    double energy = mean_square(x, count), weight = 1;
    if (energy > 0) {
        summary->log_energy_sum += log(energy);
        double typical = exp(summary->log_energy_sum / ++summary->sample_count);
        add_to_bins(summary, x, count, 1 / fmax(energy, typical));
        weight = fmin(1, very_loud * typical / energy);
    }
    add_to_channels(summary, x, count, weight);
}

void hr_summary_add(hr_value_summary *summary, const hr_tensor *tensor) {
    int64_t count = hr_shape_count(&tensor->shape);
    int64_t size = hr_shape_product(&tensor->shape, tensor->shape.rank > 1, tensor->shape.rank);
    for (int64_t start = 0; start < count; start += size)
        add_sample(summary, (const float *)tensor->data + start, size);
}

static float clamp_to(float x, hr_interval range) {
    return x < range.low ? range.low : x > range.high ? range.high : x;
}

void hr_summary_drop_outliers(hr_value_summary *summary) {
    summary->plausible = HR_UNBOUNDED;
    hr_interval best = hr_summary_best_range(summary, HR_UNBOUNDED);
    float reach = 2 * fmaxf(-best.low, best.high);
    summary->plausible = (hr_interval){-reach, reach};
}

hr_interval hr_summary_channel_range(const hr_value_summary *summary, int64_t channel) {
    hr_interval range = summary->channels[channel].range;
    return (hr_interval){clamp_to(range.low, summary->plausible),
                         clamp_to(range.high, summary->plausible)};
}

hr_interval hr_summary_range(const hr_value_summary *summary, const float *factors) {
    hr_interval range = {0, 0};
    for (int64_t c = 0; c < summary->channel_count; c++) {
        hr_interval channel = hr_summary_channel_range(summary, c);
        range.low = fminf(range.low, channel.low / (factors ? factors[c] : 1));
        range.high = fmaxf(range.high, channel.high / (factors ? factors[c] : 1));
    }
    return range;
}

/* The weighted squared error of rounding to `range` the values clamped to `whole`. */
static double loss_of(const hr_value_summary *summary, hr_interval whole, hr_interval range) {
    /* Errors of clipping all have one sign and hit the values that say most, so they cost more. */
    const double clipping_cost = 3, most_clipped = 0.02;
    double step = ((double)range.high - range.low) / UINT8_MAX, noise = step * step / 12;
    double loss = 0, clipped = 0, total = 0;
    for (uint32_t bin = 1; bin < HR_BIN_COUNT; bin++) {
        if (summary->bins[bin].count == 0 || bin == HR_BIN_COUNT / 2)
            continue; /* zeros are exact */
        uint32_t bits = bin << HR_BIN_SHIFT | 1u << (HR_BIN_SHIFT - 1);
        float centre;
        memcpy(&centre, &bits, sizeof centre);
        centre = clamp_to(centre, whole);
        double excess = centre - clamp_to(centre, range);
        loss += summary->bins[bin].weight *
                (fmin(noise, (double)centre * centre) + clipping_cost * excess * excess);
        total += summary->bins[bin].count;
        if (excess != 0) clipped += summary->bins[bin].count;
    }
    return clipped > most_clipped * total ? INFINITY : loss;
}

hr_interval hr_summary_best_range(const hr_value_summary *summary, hr_interval limits) {
    enum { STEPS_PER_OCTAVE = 8, OCTAVES = 20 };
    /* First both ends move in together, and then each by itself. */
    static const struct {
        bool moves_low, moves_high;
    } turns[] = {{true, true}, {false, true}, {true, false}, {false, true}};
    hr_interval whole = hr_summary_range(summary, NULL);
    whole = (hr_interval){clamp_to(whole.low, limits), clamp_to(whole.high, limits)};
    hr_interval best = whole;
    double least = loss_of(summary, whole, best);
    for (int turn = 0; turn < HR_COUNT_OF(turns); turn++) {
        hr_interval range = best;
        for (int i = 1; i < STEPS_PER_OCTAVE * OCTAVES; i++) {
            float reach = fmaxf(-whole.low, whole.high) * exp2f(-(float)i / STEPS_PER_OCTAVE);
            if (turns[turn].moves_high) range.high = fminf(whole.high, reach);
            if (turns[turn].moves_low) range.low = fmaxf(whole.low, -reach);
            double loss = loss_of(summary, whole, range);
            if (isinf(loss)) break;
            if (loss >= least) continue;
            least = loss;
            best = range;
        }
    }
    return best;
}

hr_u8_grid hr_grid_over(hr_interval range) {
    const double smallest_scale = 1e-18; /* times a weight's, it is still a normal float */
    double scale = ((double)range.high - range.low) / UINT8_MAX;
    if (scale < smallest_scale) return (hr_u8_grid){1.0f / UINT8_MAX, 0};
    return (hr_u8_grid){(float)scale, (int)lrint(-range.low / scale)};
}

bool hr_grid_lies_within(hr_u8_grid grid, hr_interval bounds) {
    return rintf(bounds.low / grid.scale) <= (float)-grid.zero &&
           rintf(bounds.high / grid.scale) >= (float)(UINT8_MAX - grid.zero);
}
