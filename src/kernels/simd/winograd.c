/* 3x3 convolution with stride 1 by Winograd's algorithm. A tile of 4x4 outputs takes 36 products in
 * place of 144, and one of 2x2 takes 16 in place of 36. The weights grow by the same counts over 9,
 * so a small image with many channels is better off with the smaller tile, or with none.
 *
 * Its rounding is not local to a window, and does not leave counts whole. So the direct way serves
 * for integer weights, for results that feed a sensitive operator, and for uneven tiles. */
#include "kernels/simd/winograd.h"

#include "base/parallel.h"
#include "kernels/simd/conv.h"
#include "kernels/simd/winograd_weights.h"
#include "ops/sensitivity.h"

enum { FEWEST_CHANNELS = 8, RUN_FLOATS = 2048 };

typedef struct state {
    hr_bound_eltwise epilogue;
    hr_filter filter;
    hr_im2col im2col;
    hr_gemm direct;
    hr_winograd_plan plan;
    const float *weights; /* [position][panel][input channel][column], and then `counts` */
} state;

/* Some tiles whose inputs are transformed, and some of the output channels. */
typedef struct block {
    const state *s;
    int64_t first, count, column, columns;
    float *inputs;
    bool *is_even;        /* by tile */
    char *scratch;        /* the thread's */
    const float *weights; /* of the first column */
} block;

bool hr_suits_winograd(const hr_node *conv) {
    const hr_shape *w = &hr_conv_weights(conv)->tensor.shape;
    return hr_is_dense_3x3(conv) && w->dims[0] >= FEWEST_CHANNELS && w->dims[1] >= FEWEST_CHANNELS;
}

bool hr_claim_winograd(hr_step *step) {
    if (hr_node_is(step->nodes[0], "Conv") && hr_feeds_sensitive_op(hr_step_result(step)))
        return hr_step_decline(step, "its result feeds a discontinuous or singular operator");
    return hr_claim_conv(step, HR_WHOLE_HEAD, step->params);
}

static bool accepts(hr_step *step) {
    return hr_suits_winograd(step->nodes[0]) && hr_claim_winograd(step);
}

void hr_lay_out_winograd(hr_step *step) {
    hr_lay_out_conv(step);
    hr_leave_gaps(step);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const state *s = packing->argument;
    bool *does_count = (bool *)packed + s->plan.weight_bytes;
    *does_count = hr_filter_counts(&s->filter, sources[0]->data);
    if (!*does_count) hr_pack_winograd_weights(&s->plan, &s->filter, sources[0]->data, packed);
    return HR_OK;
}

static hr_status pack_constant(hr_binding *binding, state *s) {
    const struct {
        hr_weights_view view;
        int64_t panel;
    } detail = {s->filter.view, s->plan.weights.panel};
    const hr_packing packing = {.name = binding->implementation,
                                .sources = {s->filter.source},
                                .detail = &detail,
                                .detail_size = sizeof detail,
                                .bytes = s->plan.weight_bytes + sizeof(bool),
                                .takes_unaligned = true,
                                .fill = pack,
                                .argument = s};
    HR_TRY(hr_binding_pack(binding, &packing, (const void **)&s->weights));
    if (((const bool *)s->weights)[s->plan.weight_bytes]) s->plan.transform = NULL;
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    HR_TRY(hr_forward_filter_of(binding->calls, &s->filter));
    const bool is_constant = s->filter.source->is_constant;
    hr_plan_winograd(&s->plan, &s->filter, binding->in[0]->shape.dims[0]);
    if (s->plan.transform) {
        binding->implementation = s->plan.is_late                ? "F(4x4,3x3) from taps"
                                  : s->plan.transform->size == 2 ? "F(2x2,3x3)"
                                                                 : "F(4x4,3x3)";
        if (is_constant) HR_TRY(pack_constant(binding, s));
    }
    if (s->plan.transform)
        binding->scratch_bytes = s->plan.scratch_bytes;
    else
        binding->implementation = "direct";
    if (s->plan.transform && is_constant) return HR_OK;
    HR_TRY(hr_describe_conv(binding, &s->filter, binding->in[0], &s->im2col, &s->direct));
    s->direct.epilogue = &s->epilogue;
    s->direct.whole.strip.c_pitch = s->epilogue.pitch;
    hr_plan_gemm(&s->direct);
    if (s->direct.scratch_bytes > binding->scratch_bytes)
        binding->scratch_bytes = s->direct.scratch_bytes;
    return HR_OK;
}

/* Of a tile's outputs. */
typedef struct corner {
    int64_t image, y, x;
} corner;

static corner corner_of(const hr_winograd_plan *plan, int64_t tile) {
    int64_t line = tile / plan->tiles_across;
    return (corner){line / plan->tiles_down, line % plan->tiles_down * plan->transform->size,
                    tile % plan->tiles_across * plan->transform->size};
}

static hr_winograd_tile input_tile(const state *s, int64_t index) {
    const corner at = corner_of(&s->plan, index);
    const hr_window_axis *axes = s->filter.window.axes;
    return hr_winograd_tile_at(s->epilogue.binding->in[0], at.image, at.y - axes[1].pad_begin,
                               at.x - axes[2].pad_begin, s->plan.transform->size + 2);
}

/* `*out_pixel` is the row of its first output in the epilogue. */
static hr_winograd_tile output_tile(const state *s, int64_t index, int64_t column, int64_t columns,
                                    int64_t *out_pixel) {
    const corner at = corner_of(&s->plan, index);
    const int64_t height = s->filter.window.axes[1].out, width = s->filter.window.axes[2].out,
                  pixel = *out_pixel = (at.image * height + at.y) * width + at.x;
    return (hr_winograd_tile){.pixels = (float *)s->epilogue.binding->out[0]->data +
                                        pixel * s->epilogue.pitch + column,
                              .pixel_pitch = s->epilogue.pitch,
                              .width = width,
                              .channels = columns,
                              .bottom = (int)hr_min(s->plan.transform->size, height - at.y),
                              .right = (int)hr_min(s->plan.transform->size, width - at.x),
                              .head = hr_epilogue_head_at(&s->epilogue, pixel, column)};
}

/* Of neighbouring tiles in one line, from `tile` on, that are `width` pixels wide together. */
static void run_epilogue(const state *s, const hr_winograd_tile *tile, int64_t pixel,
                         int64_t column, int64_t width) {
    for (int64_t y = 0; hr_has_more_than_head(&s->epilogue) && y < tile->bottom; y++)
        hr_run_epilogue(
            &s->epilogue,
            (hr_rows){tile->pixels + y * tile->width * tile->pixel_pitch, tile->pixel_pitch, 1},
            (hr_region){pixel + y * tile->width, width, column, tile->channels});
}

static void transform_inputs(void *argument, int64_t begin, int64_t end, int thread) {
    const block *b = argument;
    const hr_winograd_plan *plan = &b->s->plan;
    for (int64_t i = begin; i < end; i++) {
        hr_winograd_tile tile = input_tile(b->s, b->first + i);
        tile.transformed = b->inputs + i * plan->input_pitch;
        tile.position_stride = plan->input_stride;
        b->is_even[i] = plan->transform->input(&tile);
    }
}

/* One tile and panel the direct way, from a padded copy of its input. */
static void convolve_tile(const block *b, int64_t index, int64_t column, const hr_weights *taps,
                          float *copy) {
    const state *s = b->s;
    const hr_winograd_tile x = input_tile(s, index);
    const int64_t side = s->plan.transform->size + 2, line = side * x.channels,
                  segments[] = {0, line * HR_STEP_BYTES, 2 * line * HR_STEP_BYTES};
    memset(copy, 0, (size_t)(side * line) * sizeof(float));
    for (int64_t row = x.top; row < x.bottom && x.left < x.right; row++)
        memcpy(copy + row * line + x.left * x.channels,
               x.pixels + (row - x.top) * x.width * x.channels,
               (size_t)((x.right - x.left) * x.channels) * sizeof(float));
    int64_t pixel;
    const hr_winograd_tile y = output_tile(s, index, column, taps->columns, &pixel);
    for (int64_t row = 0; row < y.bottom; row++) {
        hr_gemm_block product =
            hr_dense_block(taps, copy + row * line, x.channels, y.right,
                           y.pixels + row * y.width * y.pixel_pitch, y.pixel_pitch);
        product.strip.segment_offsets = segments;
        product.strip.segment_count = 3;
        product.strip.depth = 3 * x.channels;
        product.strip.head = hr_move_head(y.head, row * y.width, 0);
        hr_multiply(s->epilogue.simd, &product);
    }
    run_epilogue(s, &y, pixel, column, y.right);
}

/* The taps are recovered from the transformed weights, so that no model keeps both. */
static void convolve_uneven_tiles(const block *b) {
    const hr_winograd_plan *plan = &b->s->plan;
    const int64_t inputs = plan->weights.depth, panel = plan->weights.panel;
    float *taps = (float *)b->scratch;
    for (int64_t done = 0; done < b->columns; done += panel) {
        const hr_weights own = {HR_GEMM_F32, 9 * inputs, hr_min(panel, b->columns - done), panel,
                                b->scratch};
        for (int64_t i = 0; plan->is_late && i < 9 * inputs; i += HR_LATE_DEPTH) {
            const int64_t input = i / (9 * HR_LATE_DEPTH) * HR_LATE_DEPTH,
                          tap = i / HR_LATE_DEPTH % 9;
            memcpy(taps + (tap * inputs + input) * panel,
                   b->weights + 9 * done * inputs + i * panel,
                   (size_t)(HR_LATE_DEPTH * panel) * sizeof(float));
        }
        if (!plan->is_late)
            plan->transform->taps(b->weights + done * inputs, plan->weight_stride,
                                  inputs * hr_winograd_panel_width(plan, b->column + done), taps);
        for (int64_t i = 0; i < b->count; i++)
            if (!b->is_even[i])
                convolve_tile(b, b->first + i, b->column + done, &own, taps + 9 * inputs * panel);
    }
}

static void multiply_late(block *b) {
    const hr_winograd_plan *plan = &b->s->plan;
    const int64_t depth = plan->weights.depth;
    b->weights = b->s->weights + 9 * b->column * depth;
    for (int64_t c = 0; c < b->columns; c += plan->weights.panel)
        b->s->epilogue.simd->multiply_late(&(hr_late_tiles){
            b->weights + 9 * c * depth, b->inputs, depth, b->count, plan->input_pitch,
            (float *)b->scratch + c, plan->product_stride, plan->block_columns});
}

static void multiply_positions(block *b) {
    const state *s = b->s;
    const hr_winograd_plan *plan = &s->plan;
    float *products = (float *)b->scratch,
          *own_weights = (float *)(b->scratch + plan->weights_offset);
    hr_weights weights = plan->weights;
    if (plan->streams_weights)
        hr_transform_winograd_panel(plan, &s->filter, s->epilogue.binding->in[1]->data, b->column,
                                    own_weights);
    b->weights = plan->streams_weights ? own_weights : s->weights + b->column * weights.depth;
    const bool has_next = !plan->streams_weights && b->column + b->columns < weights.columns;
    const float *next_block = b->weights + (has_next ? b->columns * weights.depth : 0);
    weights.columns = b->columns;
    hr_gemm_block product =
        hr_dense_block(&weights, NULL, weights.depth, b->count, NULL, plan->block_columns);
    for (int64_t i = 0; i < plan->positions; i++) {
        product.strip.a = (const char *)(b->inputs + i * plan->input_stride);
        product.strip.c = products + i * plan->product_stride;
        product.b.data = (const char *)(b->weights + i * plan->weight_stride);
        product.next_b =
            i + 1 < plan->positions ? b->weights + (i + 1) * plan->weight_stride : next_block;
        hr_multiply(s->epilogue.simd, &product);
    }
}

static void multiply_block(block *b) {
    const state *s = b->s;
    const hr_winograd_plan *plan = &s->plan;
    float *products = (float *)b->scratch;
    (plan->is_late ? multiply_late : multiply_positions)(b);
    bool are_even = true;
    for (int64_t i = 0, pixel; i < b->count;) {
        if (!b->is_even[i]) {
            are_even = false;
            i++;
            continue;
        }
        /* A run of tiles in one line, whose outputs stay in L1 for the epilogue. */
        const hr_winograd_tile first = output_tile(s, b->first + i, b->column, b->columns, &pixel);
        const int64_t size = plan->transform->size,
                      width = hr_min(first.width - pixel % first.width,
                                     size * hr_ceil_div(RUN_FLOATS, size * size * b->columns));
        hr_winograd_tile tile = first;
        tile.position_stride = plan->product_stride;
        int64_t x = 0;
        for (; x < width && i < b->count && b->is_even[i]; x += tile.right, i++) {
            tile.pixels = first.pixels + x * tile.pixel_pitch;
            tile.head = hr_move_head(first.head, x, 0);
            tile.right = (int)hr_min(size, width - x);
            tile.transformed = products + i * plan->block_columns;
            plan->transform->output(&tile);
        }
        run_epilogue(s, &first, pixel, b->column, x);
    }
    if (!are_even) convolve_uneven_tiles(b);
}

static block tiles_in(const state *s, char *memory, int64_t first, int64_t count) {
    float *inputs = (float *)memory;
    return (block){s, first, count, .inputs = inputs, (bool *)(inputs + s->plan.input_floats)};
}

/* The block of tiles whose inputs the thread has in its scratch, or -1. */
static int64_t *transformed_part(const state *s, int thread) {
    return (int64_t *)((char *)s->epilogue.binding->scratch + s->plan.threads_offset +
                       s->plan.thread_bytes * (size_t)(thread + 1) - HR_CACHE_LINE);
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_winograd_plan *plan = &s->plan;
    char *shared = s->epilogue.binding->scratch,
         *own = shared + plan->threads_offset + plan->thread_bytes * (size_t)thread;
    const int64_t across = hr_ceil_div(plan->weights.columns, plan->block_columns);
    for (int64_t task = begin; task < end; task++) {
        const int64_t part = task / across, first = plan->tiles * part / plan->tile_blocks;
        block b = tiles_in(s, plan->is_shared ? shared : own + plan->inputs_offset, first,
                           plan->tiles * (part + 1) / plan->tile_blocks - first);
        b.scratch = own;
        b.column = task % across * plan->block_columns;
        b.columns = hr_min(plan->block_columns, plan->weights.columns - b.column);
        if (plan->is_shared) {
            b.inputs += first * plan->input_pitch;
            b.is_even += first;
        } else if (*transformed_part(s, thread) != part) {
            *transformed_part(s, thread) = part;
            transform_inputs(&b, 0, b.count, thread);
        }
        multiply_block(&b);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_winograd_plan *plan = &s->plan;
    const hr_weights *b = &plan->weights;
    const void *weights = hr_changing_weights(binding, &s->filter);
    if (!plan->transform || (weights && hr_filter_counts(&s->filter, weights))) {
        hr_run_gemm(&s->direct, binding->in[0]->data, weights, binding->out[0]->data,
                    binding->scratch);
        return HR_OK;
    }
    if (weights && !plan->streams_weights) {
        float *packed = (float *)((char *)binding->scratch + plan->packed_offset);
        hr_pack_winograd_weights(&s->plan, &s->filter, weights, packed);
        s->weights = packed;
    }
    if (plan->is_shared) {
        block all = tiles_in(s, binding->scratch, 0, plan->tiles);
        hr_parallel_for(plan->tiles, 2 * plan->positions * b->depth, transform_inputs, &all);
    }
    for (int i = 0; !plan->is_shared && i < hr_thread_count(); i++) *transformed_part(s, i) = -1;
    const int64_t tasks = plan->tile_blocks * hr_ceil_div(b->columns, plan->block_columns);
    hr_parallel_balanced(
        tasks, hr_cost_of_products(plan->tiles * plan->positions * b->depth * b->columns / tasks),
        run_tasks, s);
    return HR_OK;
}

const hr_kernel hr_simd_winograd_kernel = {
    .name = "simd_winograd",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Conv", "ConvGradInput", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_winograd,
    .reshape = reshape,
    .run = run,
};
