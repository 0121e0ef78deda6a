/* 3x3 convolution with stride 1 by Winograd's algorithm. A tile of 4x4 outputs takes 36 products in
 * place of 144, and one of 2x2 takes 16 in place of 36. The weights grow by the same counts over 9,
 * so a small picture with many channels is better off with the smaller tile, or with none. */
#include <math.h>

#include "base/parallel.h"
#include "kernels/simd/direct.h"
#include "kernels/simd/winograd.h"

enum {
    FEWEST_CHANNELS = 8,
    BLOCK_FLOATS = 72 << 10, /* of transformed inputs and products together, to stay in L2 */
    FEWEST_BLOCK_TILES = 24, /* so that each weight is used often enough to pay for its load */
    MOST_SHARED_TILES = 96,
    SLICE_CHANNELS = 16, /* whose weights are transformed together, in L1 */
    SKEW = 16            /* between positions, to spread them over the cache's sets */
};

typedef struct state {
    hr_direct_conv direct;                 /* its finish, window and filter serve both ways */
    const hr_winograd_routines *transform; /* NULL where the direct way is quicker */
    int64_t positions, in_channels, out_channels;
    int64_t tiles_down, tiles_across, tiles, block_tiles;
    /* With few tiles, all threads work on one block, stage by stage. Otherwise each has its own. */
    bool is_shared;
    int64_t input_stride, product_stride, weight_stride; /* between positions */
    /* Weights that change are transformed on each run: where there is one block, a panel at a time
     * just before its products, and otherwise all at first. */
    bool streams_weights;
    size_t block_bytes, weight_bytes, weights_offset; /* in the scratch */
    const float *weights;
} state;

typedef struct block {
    const state *s;
    int64_t first, count; /* tiles */
    float *inputs, *products;
} block;

bool hr_suits_winograd(const hr_node *node) {
    const hr_shape *w = &hr_conv_weights(node)->tensor.shape;
    return w->rank == 4 && w->dims[2] == 3 && w->dims[3] == 3 &&
           hr_attr_int(node, "group", 1) == 1 && hr_window_has_only(node, "strides", 1) &&
           hr_window_has_only(node, "dilations", 1);
}

static bool accepts(hr_step *step) {
    const hr_shape *w = &hr_conv_weights(step->nodes[0])->tensor.shape;
    if (!hr_suits_winograd(step->nodes[0])) return false;
    if (w->dims[0] < FEWEST_CHANNELS || w->dims[1] < FEWEST_CHANNELS)
        return hr_step_decline(step, "there are too few channels");
    return hr_conv_claim(step, true);
}

static void lay_out(hr_step *step) {
    hr_conv_lay_out(step);
    hr_finish_leave_gaps(step);
}

/* In cycles of a core with two multiply-add units. A tile size of 1 is the direct way. */
static double estimate(const state *s, int64_t batch, int size) {
    const double cycles_per_transformed_vector = 3, weights_per_cycle = 1.5;
    const hr_simd *simd = s->direct.finish.simd;
    const hr_window_axis *axes = s->direct.window.axes;
    double tiles =
               (double)(batch * hr_ceil_div(axes[1].out, size) * hr_ceil_div(axes[2].out, size)),
           positions = (size + 2) * (size + 2);
    double weights =
        positions * (double)(s->in_channels * hr_round_up(s->out_channels, simd->lanes));
    double multiplying = fmax(tiles, 4) * weights / (2 * simd->lanes),
           loading = weights / weights_per_cycle;
    double transforming = size == 1
                              ? 0
                              : tiles * positions * (double)(s->in_channels + s->out_channels) /
                                    simd->lanes * cycles_per_transformed_vector;
    if (size > 1 && !s->direct.filter.source->is_constant)
        transforming += weights / simd->lanes * cycles_per_transformed_vector;
    return fmax(multiplying, loading) + 0.25 * fmin(multiplying, loading) + transforming;
}

static int64_t panel_size(const state *s) {
    return s->in_channels * hr_panel_width(s->direct.finish.simd);
}

static int64_t panel_count(const state *s) {
    return hr_ceil_div(s->out_channels, hr_panel_width(s->direct.finish.simd));
}

/* To [position][input channel][column]. */
static void transform_panel(const state *s, const void *weights, int64_t index,
                            float *transformed) {
    _Alignas(64) float taps[9 * SLICE_CHANNELS * HR_WIDEST_PANEL];
    hr_filter slice = s->direct.filter;
    int64_t panel = hr_panel_width(s->direct.finish.simd), column = index * panel;
    for (int64_t input = 0; input < s->in_channels; input += SLICE_CHANNELS) {
        slice.view.inputs = hr_min(SLICE_CHANNELS, s->in_channels - input);
        hr_filter_pack(
            &slice, weights, column * slice.view.output_step + input * slice.view.input_step,
            slice.view.output_step, hr_min(panel, s->out_channels - column), panel, taps);
        s->transform->weights(taps, slice.view.inputs * panel, transformed + input * panel,
                              s->weight_stride);
    }
}

typedef struct pack_job {
    const state *s;
    const void *weights;
    float *packed;
} pack_job;

static void pack_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const pack_job *job = argument;
    for (int64_t i = begin; i < end; i++)
        transform_panel(job->s, job->weights, i, job->packed + i * panel_size(job->s));
}

/* [position][panel][input channel][column]. */
static void pack_weights(const state *s, const void *weights, float *packed) {
    hr_parallel_for(panel_count(s), s->positions * panel_size(s), pack_panels,
                    &(pack_job){s, weights, packed});
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    pack_weights(packing->argument, sources[0]->data, packed);
    return HR_OK;
}

static int64_t tile_cost(const state *s) {
    return hr_cost_of_products(s->positions * s->in_channels * s->out_channels);
}

static void plan_blocks(state *s, int64_t batch) {
    const hr_window_axis *axes = s->direct.window.axes;
    int size = s->transform->size;
    s->positions = (int64_t)(size + 2) * (size + 2);
    s->tiles_down = hr_ceil_div(axes[1].out, size);
    s->tiles_across = hr_ceil_div(axes[2].out, size);
    s->tiles = batch * s->tiles_down * s->tiles_across;
    s->is_shared =
        s->tiles <= hr_max(MOST_SHARED_TILES, (int64_t)FEWEST_BLOCK_TILES * hr_thread_count());
    int64_t fitting = hr_clamp(BLOCK_FLOATS / (s->positions * (s->in_channels + s->out_channels)),
                               FEWEST_BLOCK_TILES, MOST_SHARED_TILES);
    int64_t blocks = hr_round_up(hr_ceil_div(s->tiles, fitting), hr_thread_count());
    s->block_tiles =
        s->is_shared ? s->tiles : hr_round_up(hr_ceil_div(s->tiles, blocks), HR_TILE_ROWS);
    s->input_stride = hr_round_up(s->block_tiles * s->in_channels, 2 * (int64_t)SKEW) + SKEW;
    s->product_stride = hr_round_up(s->block_tiles * s->out_channels, 2 * (int64_t)SKEW) + SKEW;
    s->streams_weights = s->is_shared && !s->direct.filter.source->is_constant;
    s->weight_stride = panel_size(s) * (s->streams_weights ? 1 : panel_count(s)) + SKEW;
    s->weight_bytes = hr_align((size_t)(s->positions * s->weight_stride) * sizeof(float));
    s->block_bytes =
        hr_align((size_t)(s->positions * (s->input_stride + s->product_stride)) * sizeof(float));
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    HR_TRY(hr_finish_prepare(binding, binding->step->params, &s->direct.finish));
    HR_TRY(hr_filter_of(binding->calls, NULL, &s->direct.window, &s->direct.filter));
    int64_t batch = binding->in[0]->shape.dims[0];
    s->in_channels = binding->in[0]->shape.dims[1];
    s->out_channels = binding->out[0]->shape.dims[1];
    for (int i = 0; i < 2; i++) {
        const hr_winograd_routines *candidate = &s->direct.finish.simd->winograd[i];
        if (estimate(s, batch, candidate->size) <
            estimate(s, batch, s->transform ? s->transform->size : 1))
            s->transform = candidate;
    }
    if (!s->transform) return hr_direct_conv_plan(binding, binding->in[0], &s->direct);
    plan_blocks(s, batch);
    binding->scratch_bytes = s->weights_offset =
        s->block_bytes * (size_t)(s->is_shared ? 1 : hr_thread_count());
    if (!s->direct.filter.source->is_constant)
        binding->scratch_bytes +=
            s->weight_bytes * (size_t)(s->streams_weights ? hr_thread_count() : 1);
    binding->implementation = s->transform->size == 2 ? "F(2x2,3x3)" : "F(4x4,3x3)";
    return hr_filter_pack_once(
        binding, &s->direct.filter,
        (hr_packing){
            .name = binding->implementation, .bytes = s->weight_bytes, .fill = pack, .argument = s},
        &s->weights);
}

static float *scratch_for_weights(const state *s, int part) {
    return (float *)((char *)s->direct.finish.binding->scratch + s->weights_offset +
                     s->weight_bytes * (size_t)part);
}

typedef struct corner {
    int64_t picture, y, x;
} corner;

/* Of a tile's outputs. */
static corner corner_of(const state *s, int64_t tile) {
    int64_t line = tile / s->tiles_across;
    return (corner){line / s->tiles_down, line % s->tiles_down * s->transform->size,
                    tile % s->tiles_across * s->transform->size};
}

static void transform_inputs(void *argument, int64_t begin, int64_t end, int thread) {
    const block *b = argument;
    const state *s = b->s;
    const hr_window_axis *down = &s->direct.window.axes[1], *across = &s->direct.window.axes[2];
    for (int64_t i = begin; i < end; i++) {
        corner at = corner_of(s, b->first + i);
        hr_winograd_tile tile =
            hr_winograd_tile_at(s->direct.finish.binding->in[0], at.picture, at.y - down->pad_begin,
                                at.x - across->pad_begin, s->transform->size + 2);
        tile.transformed = b->inputs + i * s->in_channels;
        tile.position_stride = s->input_stride;
        s->transform->input(&tile);
    }
}

static void multiply_positions(void *argument, int64_t begin, int64_t end, int thread) {
    const block *b = argument;
    const state *s = b->s;
    const hr_simd *simd = s->direct.finish.simd;
    hr_product product =
        hr_plain_product(b->count, s->out_channels, s->in_channels, hr_panel_width(simd));
    for (int64_t i = begin; i < end; i++) {
        product.a = b->inputs + i * s->input_stride;
        product.b = s->weights + i * s->weight_stride;
        product.next_b = s->weights + (i + 1) % s->positions * s->weight_stride;
        product.c = b->products + i * s->product_stride;
        hr_multiply(simd, &product);
    }
}

static void multiply_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const block *b = argument;
    const state *s = b->s;
    const hr_simd *simd = s->direct.finish.simd;
    int64_t panel = hr_panel_width(simd);
    float *weights = scratch_for_weights(s, thread);
    hr_product product = hr_plain_product(b->count, s->out_channels, s->in_channels, panel);
    for (int64_t index = begin; index < end; index++) {
        transform_panel(s, s->direct.finish.binding->in[1]->data, index, weights);
        product.columns = hr_min(panel, s->out_channels - index * panel);
        for (int64_t i = 0; i < s->positions; i++) {
            product.a = b->inputs + i * s->input_stride;
            product.b = weights + i * s->weight_stride;
            product.next_b = weights + (i + 1) % s->positions * s->weight_stride;
            product.c = b->products + i * s->product_stride + index * panel;
            hr_multiply(simd, &product);
        }
    }
}

static void transform_outputs(void *argument, int64_t begin, int64_t end, int thread) {
    const block *b = argument;
    const state *s = b->s;
    const hr_finish *finish = &s->direct.finish;
    const int64_t height = s->direct.window.axes[1].out, width = s->direct.window.axes[2].out,
                  channels = s->out_channels;
    float *y = finish->binding->out[0]->data;
    for (int64_t i = begin; i < end; i++) {
        corner at = corner_of(s, b->first + i);
        int64_t pixel = (at.picture * height + at.y) * width + at.x;
        hr_winograd_tile tile = {.pixels = y + pixel * hr_finish_pitch(finish),
                                 .row_pitch = width * hr_finish_pitch(finish),
                                 .channels = channels,
                                 .bottom = (int)hr_min(s->transform->size, height - at.y),
                                 .right = (int)hr_min(s->transform->size, width - at.x),
                                 .transformed = b->products + i * channels,
                                 .position_stride = s->product_stride,
                                 .store = hr_finish_store(finish, pixel, 0),
                                 .pixel_pitch = hr_finish_pitch(finish)};
        s->transform->output(&tile);
        for (int row = 0; hr_finish_has_rest(finish) && row < tile.bottom; row++)
            hr_finish_block(
                finish, (hr_rows){tile.pixels + row * tile.row_pitch, hr_finish_pitch(finish), 1},
                pixel + row * width, tile.right, 0, channels);
    }
}

/* Inside a thread's own block, the three loops stay on that thread. */
static void run_blocks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    float *inputs = hr_thread_scratch(s->direct.finish.binding, s->block_bytes, thread);
    for (int64_t i = begin; i < end; i++) {
        int64_t first = i * s->block_tiles;
        block b = {s, first, hr_min(s->block_tiles, s->tiles - first), inputs,
                   inputs + s->positions * s->input_stride};
        hr_parallel_for(b.count, s->positions * s->in_channels, transform_inputs, &b);
        int64_t parts = s->streams_weights ? panel_count(s) : s->positions;
        hr_parallel_balanced(parts, b.count * tile_cost(s) / parts + 1,
                             s->streams_weights ? multiply_panels : multiply_positions, &b);
        hr_parallel_for(b.count, s->positions * s->out_channels, transform_outputs, &b);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    if (s->transform && !s->direct.filter.source->is_constant && !s->streams_weights) {
        pack_weights(s, binding->in[1]->data, scratch_for_weights(s, 0));
        s->weights = scratch_for_weights(s, 0);
    }
    if (s->transform)
        hr_parallel_balanced(hr_ceil_div(s->tiles, s->block_tiles), s->block_tiles * tile_cost(s),
                             run_blocks, s);
    else
        hr_direct_conv_run(&s->direct, binding->in[0], binding->out[0]->data);
    return HR_OK;
}

const hr_kernel hr_simd_winograd_kernel = {
    .name = "simd_winograd",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Conv", "ConvGradInput", NULL},
    .params_size = sizeof(hr_finish_plan),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
