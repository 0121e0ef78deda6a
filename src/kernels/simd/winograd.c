/* 3x3 convolution with stride 1 by Winograd's algorithm. A tile of 4x4 outputs takes 36 products in
 * place of 144, and one of 2x2 takes 16 in place of 36. The weights grow by the same counts over 9,
 * so a small picture with many channels is better off with the smaller tile, or with none. */
#include <math.h>

#include "base/parallel.h"
#include "kernels/simd/conv.h"

enum {
    FEWEST_CHANNELS = 8,
    BLOCK_FLOATS = 72 << 10, /* of transformed inputs and products together, to stay in L2 */
    FEWEST_BLOCK_TILES = 24, /* so that each weight is used often enough to pay for its load */
    MOST_SHARED_TILES = 96,
    SKEW = 16 /* between positions, to spread them over the cache's sets */
};

typedef struct state {
    hr_direct_conv direct;                 /* its finish and window serve both ways */
    const hr_winograd_routines *transform; /* NULL where the direct way is quicker */
    int64_t positions, in_channels, out_channels;
    int64_t tiles_down, tiles_across, tiles, block_tiles;
    /* With few tiles, all threads work on one block, stage by stage. Otherwise each has its own. */
    bool is_shared;
    int64_t input_stride, product_stride, weight_stride; /* between positions */
    size_t block_bytes;
    const float *weights;
} state;

typedef struct block {
    const state *s;
    int64_t first, count; /* tiles */
    float *inputs, *products;
} block;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *w = &node->inputs[1]->tensor.shape;
    if (w->rank != 4 || w->dims[2] != 3 || w->dims[3] != 3 || hr_attr_int(node, "group", 1) != 1)
        return false;
    if (!hr_conv_has_only(node, "strides", 1) || !hr_conv_has_only(node, "dilations", 1))
        return hr_step_decline(step, "it takes no stride or dilation");
    if (w->dims[0] < FEWEST_CHANNELS || w->dims[1] < FEWEST_CHANNELS)
        return hr_step_decline(step, "there are too few channels");
    return hr_conv_claim(step, true);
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
    return fmax(multiplying, loading) + 0.25 * fmin(multiplying, loading) + transforming;
}

typedef struct pack_job {
    const state *s;
    const hr_tensor *weights;
    float *packed, *taps;
} pack_job;

static void pack_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const pack_job *job = argument;
    const state *s = job->s;
    int64_t panel = hr_panel_width(s->direct.finish.simd), count = s->in_channels * panel;
    float *taps = job->taps + 9 * count * thread;
    for (int64_t i = begin; i < end; i++) {
        hr_pack_conv_weights(s->direct.finish.simd, job->weights, i * panel,
                             hr_min(panel, s->out_channels - i * panel), taps);
        s->transform->weights(taps, count, job->packed + i * count, s->weight_stride);
    }
}

/* [position][panel][input channel][column]. */
static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const state *s = packing->argument;
    int64_t panel = hr_panel_width(s->direct.finish.simd);
    pack_job job = {
        s, sources[0], packed,
        hr_alloc_aligned((size_t)(9 * s->in_channels * panel * hr_thread_count()) * sizeof(float))};
    if (!job.taps) return HR_NO_MEMORY;
    hr_parallel_for(hr_ceil_div(s->out_channels, panel), s->positions * s->in_channels * panel,
                    pack_panels, &job);
    hr_free(job.taps);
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
    s->weight_stride =
        hr_packed_size(s->direct.finish.simd, s->in_channels, s->out_channels) + SKEW;
    s->block_bytes =
        hr_align((size_t)(s->positions * (s->input_stride + s->product_stride)) * sizeof(float));
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    HR_TRY(hr_finish_prepare(binding, binding->step->params, &s->direct.finish));
    HR_TRY(hr_conv_window(binding->calls, &s->direct.window));
    int64_t batch = binding->in[0]->shape.dims[0];
    s->in_channels = binding->in[0]->shape.dims[1];
    s->out_channels = binding->out[0]->shape.dims[1];
    for (int i = 0; i < 2; i++) {
        const hr_winograd_routines *candidate = &s->direct.finish.simd->winograd[i];
        if (estimate(s, batch, candidate->size) <
            estimate(s, batch, s->transform ? s->transform->size : 1))
            s->transform = candidate;
    }
    if (!s->transform)
        return hr_direct_conv_prepare(binding, binding->step->params, binding->in[0], &s->direct);
    plan_blocks(s, batch);
    binding->scratch_bytes = s->block_bytes * (size_t)(s->is_shared ? 1 : hr_thread_count());
    binding->implementation = s->transform->size == 2 ? "F(2x2,3x3)" : "F(4x4,3x3)";
    hr_packing packing = {binding->implementation,
                          {binding->step->nodes[0]->inputs[1]},
                          .bytes = (size_t)(s->positions * s->weight_stride) * sizeof(float),
                          true,
                          pack,
                          s};
    return hr_binding_pack(binding, &packing, (const void **)&s->weights);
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
    float *x = s->direct.finish.binding->in[0]->data;
    int side = s->transform->size + 2;
    for (int64_t i = begin; i < end; i++) {
        corner at = corner_of(s, b->first + i);
        int64_t top = at.y - down->pad_begin, left = at.x - across->pad_begin;
        int64_t pixel = (at.picture * down->in + hr_clamp(top, 0, down->in - 1)) * across->in +
                        hr_clamp(left, 0, across->in - 1);
        s->transform->input(&(hr_winograd_tile){
            x + pixel * s->in_channels, across->in * s->in_channels, s->in_channels,
            (int)hr_clamp(-top, 0, side), (int)hr_clamp(-left, 0, side),
            (int)hr_clamp(down->in - top, 0, side), (int)hr_clamp(across->in - left, 0, side),
            b->inputs + i * s->in_channels, s->input_stride});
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
        hr_winograd_tile tile = {y + pixel * channels,
                                 width * channels,
                                 channels,
                                 0,
                                 0,
                                 (int)hr_min(s->transform->size, height - at.y),
                                 (int)hr_min(s->transform->size, width - at.x),
                                 b->products + i * channels,
                                 s->product_stride,
                                 hr_finish_store(finish, pixel, 0)};
        s->transform->output(&tile);
        for (int row = 0; hr_finish_has_rest(finish) && row < tile.bottom; row++)
            hr_finish_block(finish, (hr_rows){tile.pixels + row * tile.row_pitch, channels, 1},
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
        hr_parallel_balanced(s->positions, b.count * tile_cost(s) / s->positions + 1,
                             multiply_positions, &b);
        hr_parallel_for(b.count, s->positions * s->out_channels, transform_outputs, &b);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    if (s->transform)
        hr_parallel_balanced(hr_ceil_div(s->tiles, s->block_tiles), s->block_tiles * tile_cost(s),
                             run_blocks, s);
    else
        hr_direct_conv_run(&s->direct, binding->in[0], binding->out[0]->data);
    return HR_OK;
}

const hr_kernel hr_simd_winograd_kernel = {
    "simd_winograd",          HR_PROVIDER_SIMD, (const char *const[]){"Conv", NULL},
    sizeof(hr_finish_plan),   sizeof(state),    accepts,
    hr_lay_out_channels_last, reshape,          run};
