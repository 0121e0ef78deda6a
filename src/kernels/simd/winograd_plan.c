#include "kernels/simd/winograd_plan.h"

#include <math.h>

#include "base/parallel.h"

enum {
    FEWEST_BLOCK_TILES = 24, /* so that each weight is used often enough to pay for its load */
    MOST_BLOCK_TILES = 96,
    CYCLES_PER_TRANSFORMED_VECTOR = 3,
    MOST_REPEATS = 4, /* of the inputs' transform */
    SKEW = 16         /* between positions, to spread them over the cache's sets */
};

/* The cycles of arithmetic that streams so many weights from memory. */
static double overlapped(double multiplying, double weights) {
    const double weights_per_cycle = 1.5, loading = weights / weights_per_cycle;
    return fmax(multiplying, loading) + 0.25 * fmin(multiplying, loading);
}

/* In cycles of a core with two multiply-add units. A tile size of 1 is the direct way. */
static double estimate(const hr_filter *filter, int64_t images, int size) {
    const int lanes = hr_cpu_descriptor()->lanes;
    const hr_window_axis *axes = filter->window.axes;
    const int64_t inputs = hr_filter_inputs(filter), outputs = hr_filter_outputs(filter);
    const double tiles = (double)(images * hr_ceil_div(axes[1].out, size) *
                                  hr_ceil_div(axes[2].out, size)),
                 positions = (size + 2) * (size + 2),
                 weights = positions * (double)(inputs * hr_round_up(outputs, lanes)),
                 multiplying = fmax(tiles, 4) * weights / (2 * lanes);
    double transformed =
        size == 1 ? 0
                  : tiles * positions *
                        (double)(hr_round_up(inputs, lanes) + hr_round_up(outputs, lanes));
    if (size > 1 && !filter->source->is_constant) transformed += weights;
    return overlapped(multiplying, weights) + transformed / lanes * CYCLES_PER_TRANSFORMED_VECTOR;
}

static double estimate_late(const hr_filter *filter, int64_t images) {
    const double cycles_per_vector = 112;
    const int lanes = hr_cpu_descriptor()->lanes;
    const hr_window_axis *axes = filter->window.axes;
    const int64_t inputs = hr_filter_inputs(filter), outputs = hr_filter_outputs(filter),
                  tiles = images * hr_ceil_div(axes[1].out, 4) * hr_ceil_div(axes[2].out, 4);
    if (lanes < 16 || !filter->source->is_constant || inputs % HR_LATE_DEPTH ||
        inputs > HR_LATE_STRIDE || tiles > FEWEST_BLOCK_TILES)
        return INFINITY;
    const double weights = (double)(inputs * hr_round_up(outputs, lanes));
    return overlapped((double)hr_ceil_div(tiles, HR_LATE_TILES) * cycles_per_vector * weights /
                          lanes,
                      9 * weights) +
           (double)(tiles * 36 * (inputs + outputs)) / lanes * CYCLES_PER_TRANSFORMED_VECTOR;
}

static void plan_tasks(hr_winograd_plan *p, int64_t threads, bool is_constant) {
    const hr_simd *simd = hr_cpu_descriptor();
    const hr_weights *b = &p->weights;
    const int64_t room = simd->caches.l2 / (int64_t)sizeof(float) / p->positions,
                  panels = hr_ceil_div(b->columns, b->panel);
    if (p->tiles > hr_max(MOST_BLOCK_TILES, FEWEST_BLOCK_TILES / 2 * threads)) {
        const int64_t fitting =
            hr_clamp(room / 4 / (b->depth + b->columns), FEWEST_BLOCK_TILES, MOST_BLOCK_TILES);
        p->tile_blocks = hr_round_up(hr_ceil_div(p->tiles, fitting), threads);
        p->block_columns = panels * b->panel;
        return;
    }
    /* Transforming the inputs again costs less than fetching them from another core's cache, unless
     * the thread then has few columns to use them for. */
    p->is_shared = threads > MOST_REPEATS;
    const int64_t fitting = p->is_late    ? 2
                            : threads > 1 ? 1
                                          : hr_max(room / 4 / p->tiles / b->panel, 1),
                  blocks =
                      is_constant ? hr_round_up(hr_ceil_div(panels, fitting), threads) : panels;
    p->block_columns = hr_ceil_div(panels, blocks) * b->panel;
    const int64_t across = hr_ceil_div(b->columns, p->block_columns);
    p->tile_blocks = across >= 4 * threads
                         ? 1
                         : hr_clamp(threads / hr_gcd(across, threads), 1, hr_ceil_div(p->tiles, 4));
    p->streams_weights = !is_constant && p->tile_blocks == 1;
}

static int64_t skewed(int64_t floats) {
    return hr_round_up(floats, 2 * (int64_t)SKEW) + SKEW;
}

static size_t bytes_of(const hr_winograd_plan *p, int64_t stride) {
    return hr_align((size_t)(p->positions * stride) * sizeof(float));
}

static void plan_scratch(hr_winograd_plan *p, bool is_constant) {
    const hr_weights *b = &p->weights;
    const int64_t block_tiles = hr_ceil_div(p->tiles, p->tile_blocks),
                  input_tiles = p->is_shared ? p->tiles : block_tiles;
    p->input_stride = p->is_late ? HR_LATE_STRIDE : skewed(input_tiles * b->depth);
    p->input_pitch = p->is_late ? p->positions * p->input_stride : b->depth;
    p->input_floats = p->positions * p->input_stride * (p->is_late ? input_tiles : 1);
    p->product_stride = skewed(hr_round_up(block_tiles, HR_LATE_TILES) * p->block_columns);
    p->weight_stride = skewed(
        b->depth *
        (p->streams_weights ? b->panel : hr_round_up(b->columns, hr_cpu_descriptor()->lanes)));
    p->weight_bytes = bytes_of(p, p->weight_stride) / (p->is_late ? 4 : 1);
    const size_t input_bytes =
        hr_align((size_t)p->input_floats * sizeof(float)) + hr_align((size_t)input_tiles);
    /* The direct way's taps and padded tile take the products' place. */
    p->weights_offset =
        bytes_of(p, hr_max(p->product_stride,
                           b->depth + hr_ceil_div(9 * b->depth * b->panel, p->positions)));
    p->inputs_offset = p->weights_offset + (p->streams_weights ? p->weight_bytes : 0);
    p->thread_bytes = p->inputs_offset + (p->is_shared ? 0 : input_bytes + HR_CACHE_LINE);
    p->packed_offset = p->is_shared ? input_bytes : 0;
    p->threads_offset =
        p->packed_offset + (is_constant || p->streams_weights ? 0 : p->weight_bytes);
    p->scratch_bytes = p->threads_offset + p->thread_bytes * (size_t)hr_thread_count();
}

void hr_plan_winograd(hr_winograd_plan *p, const hr_filter *filter, int64_t images) {
    const hr_simd *simd = hr_cpu_descriptor();
    int size = 1;
    *p = (hr_winograd_plan){0};
    for (const hr_winograd_microkernels *each = simd->winograd; each < simd->winograd + 2; each++) {
        if (estimate(filter, images, each->size) >= estimate(filter, images, size)) continue;
        p->transform = each;
        size = each->size;
    }
    if ((p->is_late = estimate_late(filter, images) < estimate(filter, images, size))) {
        p->transform = &simd->winograd[1];
        size = p->transform->size;
    }
    if (!p->transform) return;
    const int64_t inputs = hr_filter_inputs(filter), outputs = hr_filter_outputs(filter);
    p->positions = (int64_t)(size + 2) * (size + 2);
    p->tiles_down = hr_ceil_div(filter->window.axes[1].out, size);
    p->tiles_across = hr_ceil_div(filter->window.axes[2].out, size);
    p->tiles = images * p->tiles_down * p->tiles_across;
    /* Many channels go with few tiles, so many threads need many panels. The count does not depend
     * on the image, so that one packing serves all. */
    p->weights = hr_describe_weights(simd, HR_GEMM_F32, inputs, outputs,
                                     hr_min(hr_thread_count() / 2, outputs / 32));
    if (p->is_late) p->weights.panel = simd->lanes;
    plan_tasks(p, hr_threads_for(hr_cost_of_products(p->tiles * p->positions * inputs * outputs)),
               filter->source->is_constant);
    plan_scratch(p, filter->source->is_constant);
}
