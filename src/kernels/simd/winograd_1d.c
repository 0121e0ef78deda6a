/* Winograd's algorithm along one axis, for the dense convolutions with stride 1 that are not plain
 * 3x3: those of audio, 5x5 and 7x1, dilated ones and those in three dimensions. Four outputs take 6
 * products in place of 12 for three taps, 8 in place of 20 for five, and 14 in place of 28 for
 * seven. The direct way serves in the same cases as in winograd.c. */
#include "base/parallel.h"
#include "kernels/simd/stage.h"
#include "kernels/simd/winograd.h"
#include "kernels/simd/winograd_1d_plan.h"
#include "kernels/simd/winograd_weights.h"

typedef struct state {
    hr_bound_eltwise epilogue;
    hr_filter filter;
    hr_im2col im2col;
    hr_gemm direct;
    hr_winograd_1d_plan plan;
    const float *weights; /* [position][panel][depth][column], and then whether they count */
    float *zeros;         /* a pixel of the padding */
    int64_t *segments, *direct_segments;
} state;

typedef struct task {
    const state *s;
    int64_t image, plane, line, lines, stretch, stretches;
    float *inputs, *products;
    void *room;
} task;

bool hr_suits_winograd_1d(const hr_node *conv) {
    enum { FEWEST_CHANNELS = 16, FEWEST_WEIGHTS = 3000 };
    const hr_shape *w = &conv->inputs[1]->tensor.shape;
    int axis = w->rank - 1;
    while (axis > 2 && w->dims[axis] == 1) axis--;
    return conv->inputs[1]->is_constant && w->rank > 2 && w->dims[axis] >= 3 &&
           w->dims[0] >= FEWEST_CHANNELS && w->dims[1] >= FEWEST_CHANNELS &&
           hr_shape_count(w) >= FEWEST_WEIGHTS && hr_attr_int(conv, "group", 1) == 1 &&
           hr_window_has_only(conv, "strides", 1);
}

static bool accepts(hr_step *step) {
    return hr_suits_winograd_1d(step->nodes[0]) && hr_claim_winograd(step);
}

typedef struct pack_job {
    const state *s;
    float *packed;
} pack_job;

/* An item is one piece of one row of taps in one panel, which is made from the direct way's. */
static void transform_pieces(void *argument, int64_t begin, int64_t end, int thread) {
    const pack_job *job = argument;
    const hr_winograd_1d_plan *p = &job->s->plan;
    const hr_weights *taps = &job->s->direct.whole.b;
    const hr_simd *simd = job->s->epilogue.simd;
    const int64_t inputs = hr_filter_inputs(&job->s->filter), per_panel = p->weights.depth / inputs;
    for (int64_t item = begin; item < end; item++) {
        const int64_t column = item / per_panel * taps->panel, own = item % per_panel,
                      size = inputs *
                             hr_min(taps->panel, hr_round_up(taps->columns - column, simd->lanes)),
                      first = own % p->pieces * HR_LINE_TILE, skipped = first && p->points == 8,
                      count =
                          hr_min(p->points - HR_LINE_TILE + 1, p->axes[2].kernel - first) - skipped;
        const float *sources[HR_MOST_POINTS];
        for (int64_t i = 0; i < count; i++)
            sources[i] = (const float *)taps->data + column * taps->depth +
                         (own / p->pieces * p->axes[2].kernel + first + skipped + i) * size;
        for (int i = 0; i < p->points; i++)
            simd->blend(job->packed + i * p->weight_stride + column * p->weights.depth + own * size,
                        sources, p->of_taps[i] + skipped, (int)count, size);
    }
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const state *s = packing->argument;
    const hr_weights *b = &s->plan.weights;
    const int64_t inputs = hr_filter_inputs(&s->filter);
    bool *counts = (bool *)packed + packing->bytes - 1;
    if (!(*counts = hr_filter_counts(&s->filter, sources[0]->data)))
        hr_parallel_for(hr_ceil_div(b->columns, b->panel) * b->depth / inputs,
                        s->plan.points * inputs * b->panel, transform_pieces,
                        &(pack_job){s, packed});
    return HR_OK;
}

/* Of the direct way's copy of a task's inputs. */
static int64_t padded_width(const hr_winograd_1d_plan *p) {
    return (p->task_stretches * HR_LINE_TILE + p->axes[2].kernel - 1) * p->axes[2].dilation;
}

static hr_status list_segments(hr_pool *pool, state *s) {
    const hr_winograd_1d_plan *p = &s->plan;
    const int64_t inputs = hr_filter_inputs(&s->filter),
                  rows = p->axes[0].kernel * p->axes[1].kernel,
                  lines = p->plane_pitch / p->line_pitch, taps = p->axes[2].kernel,
                  step = p->axes[2].dilation * inputs;
    s->zeros = hr_pool_alloc(pool, inputs, sizeof(float));
    s->segments = hr_pool_alloc(pool, rows * p->pieces, sizeof(int64_t));
    s->direct_segments = hr_pool_alloc(pool, rows * taps, sizeof(int64_t));
    if (!s->zeros || !s->segments || !s->direct_segments) return HR_NO_MEMORY;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t line =
            row / p->axes[1].kernel * lines + row % p->axes[1].kernel * p->axes[1].dilation;
        for (int64_t i = 0; i < p->pieces; i++)
            s->segments[row * p->pieces + i] = (line * p->line_pitch + i * step) * HR_STEP_BYTES;
        for (int64_t i = 0; i < taps; i++)
            s->direct_segments[row * taps + i] =
                (line * padded_width(p) * inputs + i * step) * HR_STEP_BYTES;
    }
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    static const char *const names[] = {"F(4,3)", "F(4,4)", "F(4,5)"};
    state *s = binding->state;
    hr_winograd_1d_plan *p = &s->plan;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    HR_TRY(hr_filter_of(binding->calls, &s->filter));
    hr_trim_filter(&s->filter);
    HR_TRY(hr_describe_conv(binding, &s->filter, binding->in[0], &s->im2col, &s->direct));
    hr_plan_winograd_1d(p, &s->filter, &s->direct, binding->in[0]->shape.dims[0]);
    if (p->points) {
        const hr_packing packing = {.name = binding->implementation = names[p->points - 6],
                                    .sources = {s->filter.source},
                                    .detail = &s->filter.view,
                                    .detail_size = sizeof s->filter.view,
                                    .bytes =
                                        (size_t)(p->points * p->weight_stride) * sizeof(float) + 1,
                                    .takes_unaligned = true,
                                    .fill = pack,
                                    .argument = s};
        HR_TRY(hr_binding_pack(binding, &packing, (const void **)&s->weights));
        binding->scratch_bytes = p->thread_bytes * (size_t)hr_thread_count();
        if (!((const bool *)s->weights)[packing.bytes - 1]) return list_segments(binding->pool, s);
    }
    p->points = 0;
    s->direct.epilogue = &s->epilogue;
    s->direct.whole.strip.c_pitch = s->epilogue.pitch;
    hr_plan_gemm(&s->direct);
    binding->implementation = "direct";
    binding->scratch_bytes = s->direct.scratch_bytes;
    return HR_OK;
}

/* Line `index` of those that the task reads with a plane of taps, or NULL in the padding. */
static float *input_line(const task *t, int64_t plane_tap, int64_t index) {
    const hr_window_axis *axes = t->s->plan.axes;
    const int64_t z = t->plane + plane_tap * axes[0].dilation - axes[0].pad_begin,
                  y = t->line + index - axes[1].pad_begin;
    if (z < 0 || z >= axes[0].in || y < 0 || y >= axes[1].in) return NULL;
    return (float *)t->s->epilogue.binding->in[0]->data +
           ((t->image * axes[0].in + z) * axes[1].in + y) * axes[2].in *
               hr_filter_inputs(&t->s->filter);
}

static int64_t first_column(const task *t) {
    return t->stretch * HR_LINE_TILE * t->s->plan.axes[2].dilation;
}

/* Returns false at an uneven tile. */
static bool transform_line(const task *t, float *line, hr_line_tile *tile) {
    const hr_winograd_1d_plan *p = &t->s->plan;
    const int64_t dilation = p->axes[2].dilation, width = line ? p->axes[2].in : 0;
    for (int64_t stretch = 0; stretch < t->stretches + p->pieces - 1; stretch++)
        for (int64_t phase = 0; phase < dilation; phase++, tile->transformed += tile->channels) {
            int64_t x =
                first_column(t) + stretch * HR_LINE_TILE * dilation + phase - p->axes[2].pad_begin;
            for (int i = 0; i < p->points; i++, x += dilation)
                tile->pixels[i] = x >= 0 && x < width ? line + x * tile->channels : t->s->zeros;
            if (!t->s->epilogue.simd->line_input(tile)) return false;
        }
    return true;
}

static bool transform_inputs(const task *t) {
    const hr_winograd_1d_plan *p = &t->s->plan;
    hr_line_tile tile = {p->of_inputs, p->points, .channels = hr_filter_inputs(&t->s->filter),
                         .position_stride = p->input_stride};
    for (int64_t z = 0; z < p->axes[0].kernel; z++)
        for (int64_t y = 0; y < hr_lines_read(&p->axes[1], t->lines); y++) {
            tile.transformed = t->inputs + z * p->plane_pitch + y * p->line_pitch;
            if (!transform_line(t, input_line(t, z, y), &tile)) return false;
        }
    return true;
}

static void pad_inputs(const task *t) {
    const hr_winograd_1d_plan *p = &t->s->plan;
    const int64_t inputs = hr_filter_inputs(&t->s->filter), width = padded_width(p),
                  lines = p->plane_pitch / p->line_pitch,
                  left = first_column(t) - p->axes[2].pad_begin, begin = hr_max(left, 0),
                  end = hr_min(left + width, p->axes[2].in);
    for (int64_t i = 0; i < p->axes[0].kernel * lines; i++) {
        const float *line = input_line(t, i / lines, i % lines);
        float *to = t->inputs + i * width * inputs;
        memset(to, 0, (size_t)(width * inputs) * sizeof(float));
        if (line && begin < end)
            memcpy(to + (begin - left) * inputs, line + begin * inputs,
                   (size_t)((end - begin) * inputs) * sizeof(float));
    }
}

static void multiply_tiles(const task *t, int64_t column, int64_t columns) {
    const state *s = t->s;
    const hr_winograd_1d_plan *p = &s->plan;
    const int64_t inputs = hr_filter_inputs(&s->filter),
                  across = t->stretches * p->axes[2].dilation;
    int64_t offsets[HR_TALLEST_BLOCK];
    for (int64_t line = 0; line < t->lines; line++)
        for (int64_t i = 0; i < across; i++)
            offsets[line * across + i] = (line * p->line_pitch + i * inputs) * HR_STEP_BYTES;
    hr_gemm_block block =
        hr_dense_block(&p->weights, NULL, 0, t->lines * across, NULL, p->block_columns);
    block.strip.row_offsets = offsets;
    block.strip.segment_offsets = s->segments;
    block.strip.segment_count = p->weights.depth / inputs;
    block.strip.depth = inputs;
    block.column = column;
    block.columns = columns;
    block.splits = p->splits;
    block.room = t->room;
    for (int i = 0; i < p->points; i++) {
        block.strip.a = (const char *)(t->inputs + i * p->input_stride);
        block.strip.c = t->products + i * p->product_stride;
        block.b.data = (const char *)(s->weights + i * p->weight_stride);
        block.next_b =
            s->weights + (i + 1) % p->points * p->weight_stride + column * p->weights.depth;
        hr_multiply(s->epilogue.simd, &block);
    }
}

static void transform_products(const task *t, int64_t line, hr_rows y, hr_region r) {
    const hr_winograd_1d_plan *p = &t->s->plan;
    const int64_t dilation = p->axes[2].dilation;
    const hr_epilogue_head head = hr_epilogue_head_at(&t->s->epilogue, r.row, r.column);
    hr_line_tile tile = {p->of_products, p->points, .channels = r.columns,
                         t->products + line * t->stretches * dilation * p->block_columns,
                         p->product_stride};
    for (int64_t first = 0; first < r.rows; first += HR_LINE_TILE * dilation)
        for (int64_t x = first; x < hr_min(first + dilation, r.rows);
             x++, tile.transformed += p->block_columns) {
            for (int i = 0; i < HR_LINE_TILE; i++)
                tile.pixels[i] =
                    x + i * dilation < r.rows ? y.data + (x + i * dilation) * y.pitch : NULL;
            tile.head = hr_move_head(head, x, 0);
            tile.head.residual_pitch *= dilation;
            t->s->epilogue.simd->line_output(&tile);
        }
}

static void convolve_directly(const task *t, int64_t line, hr_rows y, hr_region r) {
    const state *s = t->s;
    const int64_t inputs = hr_filter_inputs(&s->filter);
    hr_gemm_block block =
        hr_dense_block(&s->direct.whole.b, t->inputs + line * padded_width(&s->plan) * inputs,
                       inputs, r.rows, y.data, y.pitch);
    block.strip.segment_offsets = s->direct_segments;
    block.strip.segment_count = block.b.depth / inputs;
    block.strip.depth = inputs;
    block.strip.head = hr_epilogue_head_at(&s->epilogue, r.row, r.column);
    block.column = r.column;
    block.columns = r.columns;
    hr_multiply(s->epilogue.simd, &block);
}

static void run_task(const task *t, int64_t column, int64_t end) {
    const state *s = t->s;
    const hr_window_axis *axes = s->plan.axes;
    const bool is_even = transform_inputs(t);
    if (!is_even) pad_inputs(t);
    for (; column < end; column += s->plan.block_columns) {
        hr_region r = {
            ((t->image * axes[0].out + t->plane) * axes[1].out + t->line) * axes[2].out +
                first_column(t),
            hr_min(t->stretches * HR_LINE_TILE * axes[2].dilation, axes[2].out - first_column(t)),
            column, hr_min(s->plan.block_columns, end - column)};
        if (is_even) multiply_tiles(t, column, r.columns);
        for (int64_t line = 0; line < t->lines; line++, r.row += axes[2].out) {
            const hr_rows y = {(float *)s->epilogue.binding->out[0]->data +
                                   r.row * s->epilogue.pitch + column,
                               s->epilogue.pitch, 1};
            (is_even ? transform_products : convolve_directly)(t, line, y, r);
            hr_run_epilogue(&s->epilogue, y, r);
        }
    }
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_winograd_1d_plan *p = &s->plan;
    const hr_weights *b = &p->weights;
    const int64_t across = hr_ceil_div(p->stretches, p->task_stretches),
                  down = hr_ceil_div(p->axes[1].out, p->task_lines),
                  panels = hr_ceil_div(b->columns, b->panel);
    char *own = (char *)hr_thread_scratch(s->epilogue.binding, p->thread_bytes, thread);
    for (int64_t item = begin; item < end; item++) {
        const int64_t part = item / p->tasks, index = item % p->tasks,
                      plane = index / across / down, line = index / across % down * p->task_lines,
                      stretch = index % across * p->task_stretches;
        run_task(&(task){s, plane / p->axes[0].out, plane % p->axes[0].out, line,
                         hr_min(p->task_lines, p->axes[1].out - line), stretch,
                         hr_min(p->task_stretches, p->stretches - stretch), (float *)own,
                         (float *)(own + p->products_offset), own + p->room_offset},
                 panels * part / p->column_parts * b->panel,
                 hr_min(panels * (part + 1) / p->column_parts * b->panel, b->columns));
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_winograd_1d_plan *p = &s->plan;
    const int64_t items = p->tasks * p->column_parts;
    if (p->points)
        hr_parallel_balanced(items,
                             hr_cost_of_products(s->direct.rows * p->weight_stride * 2 / items),
                             run_tasks, s);
    else
        hr_run_gemm(&s->direct, binding->in[0]->data, NULL, binding->out[0]->data,
                    binding->scratch);
    return HR_OK;
}

const hr_kernel hr_simd_winograd_1d_kernel = {
    .name = "simd_winograd_1d",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Conv", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_winograd,
    .reshape = reshape,
    .run = run,
};
