/* The weight gradient of F(4x4, 3x3): at each of the 36 positions, the transformed dy times the
 * transformed x, summed over the tiles. All threads transform a block of tiles; then each takes a
 * block of the weights, and brings its products back to taps while they are in its cache. */
#include "kernels/simd/training/weights.h"
#include "kernels/simd/winograd.h"

enum {
    SIZE = 4,
    POSITIONS = 36,
    FEWEST_CHANNELS = 16,
    MOST_TILES = 128, /* so that a strip of each operand stays in L1 */
    MOST_OUTPUTS = 48,
    MOST_INPUTS = 64,
    SKEW = 16
};

/* In cycles for each pair of channels. */
static bool is_quicker(const hr_winograd_weights *w) {
    const double cycles_per_transformed_vector = 4, cycles_to_return = 20;
    const double tiles = (double)w->tiles, lanes = w->simd->lanes,
                 pixels = (double)hr_shape_count(&w->binding->in[0]->shape) / (double)w->outputs;
    double transforming =
        (1 / (double)w->outputs + 1 / (double)w->inputs) * cycles_per_transformed_vector;
    return tiles * POSITIONS * (0.5 + transforming) / lanes + cycles_to_return <
           pixels * 9 * 0.5 / lanes;
}

static int64_t task_count(const hr_winograd_weights *w) {
    return hr_ceil_div(w->outputs, w->block_outputs) * hr_ceil_div(w->inputs, w->block_inputs);
}

size_t hr_winograd_weights_plan(hr_winograd_weights *w, const hr_binding *binding,
                                const hr_window *window) {
    const int64_t *dy = binding->in[0]->shape.dims;
    *w = (hr_winograd_weights){.simd = hr_cpu_descriptor(),
                               .binding = binding,
                               .window = window,
                               .outputs = dy[1],
                               .inputs = binding->in[1]->shape.dims[1],
                               .tiles_down = hr_ceil_div(dy[2], SIZE),
                               .tiles_across = hr_ceil_div(dy[3], SIZE)};
    w->tiles = dy[0] * w->tiles_down * w->tiles_across;
    if (hr_min(w->outputs, w->inputs) < FEWEST_CHANNELS || !is_quicker(w)) return 0;
    int64_t panel = hr_describe_weights(w->simd, HR_GEMM_F32_OUTER, 1, w->inputs, 1).panel,
            threads = hr_thread_count();
    w->block_tiles = hr_even_part(w->tiles, MOST_TILES);
    w->block_outputs = hr_round_up(hr_even_part(w->outputs, MOST_OUTPUTS), 2);
    w->block_inputs = hr_min(hr_round_up(w->inputs, panel), MOST_INPUTS / panel * panel);
    while (task_count(w) < 4 * threads && task_count(w) % threads) {
        if (w->block_inputs > panel)
            w->block_inputs = hr_round_up(w->block_inputs / 2, panel);
        else if (w->block_outputs > 2 * (int64_t)HR_TALLEST_TILE)
            w->block_outputs = hr_round_up(w->block_outputs / 2, 2);
        else
            break;
    }
    w->dy_stride = (w->block_tiles * hr_skewed_pitch(w->outputs)) | SKEW;
    w->x_stride = (w->block_tiles * hr_skewed_pitch(w->inputs)) | SKEW;
    w->product_stride = hr_skewed_pitch(w->block_outputs * w->block_inputs);
    return (size_t)(POSITIONS * (w->dy_stride + w->x_stride + threads * w->product_stride)) *
           sizeof(float);
}

static float *transformed_x(const hr_winograd_weights *w) {
    return (float *)w->binding->scratch + POSITIONS * w->dy_stride;
}

static void transform_tiles(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_winograd_weights *w = argument;
    const hr_window_axis *axes = w->window->axes;
    for (int64_t i = begin; i < end; i++) {
        int64_t line = (w->first + i) / w->tiles_across, image = line / w->tiles_down;
        int64_t top = line % w->tiles_down * SIZE, left = (w->first + i) % w->tiles_across * SIZE;
        hr_winograd_tile dy = hr_winograd_tile_at(w->binding->in[0], image, top, left, SIZE);
        dy.transformed = (float *)w->binding->scratch + i * hr_skewed_pitch(w->outputs);
        dy.position_stride = w->dy_stride;
        w->simd->training->winograd_output_gradient(&dy);
        hr_winograd_tile x = hr_winograd_tile_at(w->binding->in[1], image, top - axes[1].pad_begin,
                                                 left - axes[2].pad_begin, SIZE + 2);
        x.transformed = transformed_x(w) + i * hr_skewed_pitch(w->inputs);
        x.position_stride = w->x_stride;
        w->simd->winograd[1].input(&x);
    }
}

/* Of one output channel. */
static void add_taps(const hr_winograd_weights *w, const float *products, int64_t count,
                     float *dw) {
    _Alignas(64) float taps[9 * MOST_INPUTS];
    const int64_t width = hr_round_up(count, w->simd->lanes);
    if (w->first == 0) memset(dw, 0, (size_t)(9 * count) * sizeof *dw);
    w->simd->training->winograd_weight_gradient(products, w->product_stride, width, taps);
    for (int64_t c = 0; c < count; c++)
        for (int tap = 0; tap < 9; tap++) dw[9 * c + tap] += taps[tap * width + c];
}

static void multiply_blocks(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_winograd_weights *w = argument;
    const int64_t down = hr_ceil_div(w->outputs, w->block_outputs);
    float *products = transformed_x(w) + POSITIONS * (w->x_stride + thread * w->product_stride);
    for (int64_t task = begin; task < end; task++) {
        int64_t output = task % down * w->block_outputs, input = task / down * w->block_inputs;
        hr_weights x = hr_describe_weights(w->simd, HR_GEMM_F32_OUTER, w->count,
                                           hr_min(w->block_inputs, w->inputs - input), 1);
        x.pitch = hr_skewed_pitch(w->inputs) * HR_STEP_BYTES;
        hr_gemm_block p =
            hr_dense_block(&x, NULL, hr_skewed_pitch(w->outputs),
                           hr_min(w->block_outputs, w->outputs - output), NULL, w->block_inputs);
        p.strip.ahead = (uintptr_t)products;
        for (int64_t i = 0; i < POSITIONS; i++) {
            p.strip.a =
                (const char *)((const float *)w->binding->scratch + i * w->dy_stride + output);
            p.b.data = (const char *)(transformed_x(w) + i * w->x_stride + input);
            p.strip.c = products + i * w->product_stride;
            hr_multiply(w->simd, &p);
        }
        for (int64_t row = 0; row < p.rows; row++)
            add_taps(w, products + row * w->block_inputs, p.columns,
                     (float *)w->binding->out[0]->data + 9 * ((output + row) * w->inputs + input));
    }
}

void hr_winograd_weights_run(hr_winograd_weights *w) {
    for (w->first = 0; w->first < w->tiles; w->first += w->count) {
        w->count = hr_min(w->block_tiles, w->tiles - w->first);
        hr_parallel_for(w->count, POSITIONS * (w->outputs + w->inputs), transform_tiles, w);
        hr_parallel_balanced(
            task_count(w),
            hr_cost_of_products(POSITIONS * w->count * w->block_outputs * w->block_inputs),
            multiply_blocks, w);
    }
}
