#include "quant/statistics.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

hr_value_summary *hr_summary_create(int axis, int64_t channel_count) {
    hr_value_summary *summary =
        hr_alloc(1, sizeof *summary + (size_t)channel_count * sizeof(hr_channel_summary));
    if (!summary) return NULL;
    summary->axis = axis;
    summary->channel_count = channel_count;
    return summary;
}

static void add_run(hr_channel_summary *channel, const float *x, int64_t count) {
    hr_channel_summary total = *channel;
    for (int64_t i = 0; i < count; i++) {
        total.range.low = x[i] < total.range.low ? x[i] : total.range.low;
        total.range.high = x[i] > total.range.high ? x[i] : total.range.high;
        total.sum += x[i];
        total.squares += (double)x[i] * x[i];
    }
    *channel = total;
}

static void add_to_channels(hr_value_summary *summary, const hr_tensor *tensor, int64_t count) {
    int64_t channels = summary->channel_count;
    int64_t run = channels == 1       ? count
                  : summary->axis < 0 ? 1
                                      : hr_shape_product(&tensor->shape, 2, tensor->shape.rank);
    const float *x = tensor->data;
    for (int64_t start = 0; start < count; start += channels * run)
        for (int64_t c = 0; c < channels; c++)
            add_run(&summary->channels[c], x + start + c * run, run);
    summary->count_per_channel += (double)count / (double)channels;
}

static double mean_square(const float *x, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++) squares += (double)x[i] * x[i];
    return squares / (double)count;
}

static void add_to_bins(hr_value_summary *summary, const float *x, int64_t count) {
    double energy = mean_square(x, count);
    if (energy == 0) return;
    summary->log_energy_sum += log(energy);
    summary->sample_count++;
    double weight = 1 / fmax(energy, exp(summary->log_energy_sum / summary->sample_count));
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &x[i], sizeof bits);
        summary->bins[bits >> HR_BIN_SHIFT].count++;
        summary->bins[bits >> HR_BIN_SHIFT].weight += weight;
    }
}

void hr_summary_add(hr_value_summary *summary, const hr_tensor *tensor) {
    int64_t count = hr_shape_count(&tensor->shape);
    if (count == 0) return;
    add_to_channels(summary, tensor, count);
    int64_t size = tensor->shape.rank > 1 ? count / tensor->shape.dims[0] : count;
    for (int64_t start = 0; start < count; start += size)
        add_to_bins(summary, (const float *)tensor->data + start, size);
}

hr_interval hr_summary_range(const hr_value_summary *summary, const float *factors) {
    hr_interval range = {0, 0};
    for (int64_t c = 0; c < summary->channel_count; c++) {
        float factor = factors ? factors[c] : 1;
        range.low = fminf(range.low, summary->channels[c].range.low / factor);
        range.high = fmaxf(range.high, summary->channels[c].range.high / factor);
    }
    return range;
}

static float clamp_to(float x, hr_interval range) {
    return x < range.low ? range.low : x > range.high ? range.high : x;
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
    enum { STEPS_PER_OCTAVE = 8, OCTAVES = 20, TURNS = 4 };
    hr_interval whole = hr_summary_range(summary, NULL);
    whole = (hr_interval){clamp_to(whole.low, limits), clamp_to(whole.high, limits)};
    hr_interval best = whole;
    double least = loss_of(summary, whole, best);
    /* First both ends move in together, and then each by itself. */
    for (int turn = 0; turn < TURNS; turn++) {
        hr_interval range = best;
        for (int i = 1; i < STEPS_PER_OCTAVE * OCTAVES; i++) {
            float reach = fmaxf(-whole.low, whole.high) * exp2f(-(float)i / STEPS_PER_OCTAVE);
            if (turn != 2) range.high = fminf(whole.high, reach);
            if (turn % 2 == 0) range.low = fmaxf(whole.low, -reach);
            double loss = loss_of(summary, whole, range);
            if (isinf(loss)) break;
            if (loss >= least) continue;
            least = loss;
            best = range;
        }
    }
    return best;
}

hr_grid hr_grid_over(hr_interval range) {
    const double smallest_scale = 1e-18; /* times a weight's, it is still a normal float */
    double scale = ((double)range.high - range.low) / UINT8_MAX;
    if (scale < smallest_scale) return (hr_grid){1.0f / UINT8_MAX, 0};
    return (hr_grid){(float)scale, (int)lrint(-range.low / scale)};
}

bool hr_grid_lies_within(hr_grid grid, hr_interval bounds) {
    return rintf(bounds.low / grid.scale) <= (float)-grid.zero &&
           rintf(bounds.high / grid.scale) >= (float)(UINT8_MAX - grid.zero);
}
