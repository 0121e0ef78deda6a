/* ConvInteger and MatMulInteger with constant weights. A step of theirs costs what a multiply-add
 * does in f32, so they are cut into the same blocks. */
#include "kernels/simd/product.h"

#include "kernels/simd/integer/staging.h"
#include "kernels/simd/integer/weights.h"
#include "ops/nn/conv.h"

enum { SUMS_AT_ONCE = 5 << 10 }; /* which stay in L1 */

typedef struct state {
    hr_result result;
    hr_weights_form form;
    hr_integer_weights weights;
    hr_blocking blocking;
    hr_staging staging;
    bool is_pointwise; /* the rows of the product are those of the input */
    bool is_staged;    /* each block by itself if pointwise, and otherwise all at once */
    int64_t row_length, part_columns;
    int64_t *step_offsets;
    /* The scratch memory has the staged input, and for each thread sums, steps and staged rows. */
    size_t shared_bytes, steps_offset, rows_offset, thread_bytes;
} state;

static bool is_conv(const hr_step *step) {
    return hr_node_is(step->nodes[0], "ConvInteger");
}

static bool accepts(hr_step *step) {
    if (!is_conv(step) && step->nodes[0]->inputs[1]->tensor.shape.rank != 2)
        return hr_step_decline(step, "the weights are not one matrix");
    return hr_result_claim(step, true);
}

/* A first layer reads its few channels as they come: padding them is a copy anyway. */
static void lay_out(hr_step *step) {
    hr_step_port *x = &step->inputs[0];
    hr_format format = is_conv(step) ? hr_channels_last(x->value) : HR_ROW_MAJOR_FORMAT;
    if (!is_conv(step) || !hr_format_is_row_major(x->format) ||
        step->nodes[0]->inputs[1]->tensor.shape.dims[1] * hr_attr_int(step->nodes[0], "group", 1) >
            HR_MOST_PLANES)
        x->format = format;
    hr_result_lay_out(step, format);
}

/* Taps that are next to each other in memory make one segment. */
static hr_status describe_conv(const hr_binding *binding, state *s) {
    hr_conv_problem conv;
    HR_TRY(hr_conv_problem_of(&binding->calls[0], &conv));
    s->staging.window = conv.window;
    const hr_shape *w = &conv.w;
    const hr_window_axis *axes = s->staging.window.axes;
    int64_t groups = conv.groups, taps = hr_shape_product(w, 2, w->rank),
            joined = groups == 1 && axes[2].dilation == 1 ? axes[2].kernel : 1;
    s->form = (hr_weights_form){.groups = groups,
                                .columns = w->dims[0] / groups,
                                .taps = taps,
                                .channels = w->dims[1],
                                .segment_length = joined * w->dims[1],
                                .column_step = taps * w->dims[1],
                                .channel_step = taps};
    return HR_OK;
}

static hr_status plan_input(const hr_binding *binding, state *s) {
    hr_staging *staging = &s->staging;
    s->is_pointwise = true;
    if (is_conv(binding->step)) {
        staging->result = &s->result;
        staging->element_size = s->weights.element_size;
        HR_TRY(hr_staging_plan(staging));
        s->is_pointwise =
            s->form.taps == 1 && !staging->is_padded && !staging->is_planar &&
            hr_shape_product(&binding->in[0]->shape, 2, binding->in[0]->shape.rank) ==
                hr_shape_product(&binding->out[0]->shape, 2, binding->out[0]->shape.rank);
    }
    s->is_staged = staging->is_padded || staging->is_planar || s->result.flip ||
                   s->weights.element_size > 1 || s->form.segment_length % HR_STEP_BYTES;
    s->row_length = s->form.groups * s->form.channels;
    if (!(s->step_offsets = hr_pool_alloc(binding->pool, s->weights.steps, sizeof(int64_t))))
        return HR_NO_MEMORY;
    const int64_t length = s->weights.segment_steps;
    for (int64_t first = 0; first < s->weights.steps; first += length) {
        int64_t offset = 0, tap = first / length * s->form.segment_length / s->form.channels;
        for (int i = HR_MAX_SPATIAL - 1; tap; tap /= staging->window.axes[i--].kernel)
            offset += tap % staging->window.axes[i].kernel * staging->window.axes[i].dilation *
                      staging->steps[i];
        for (int64_t i = 0; i < length; i++)
            s->step_offsets[first + i] = offset + i * HR_STEP_BYTES;
    }
    return HR_OK;
}

static void plan_blocks(hr_binding *binding, state *s) {
    const hr_simd *simd = s->result.simd;
    const int64_t panel = hr_panel_width(simd);
    s->blocking = hr_plan_blocks(simd, hr_shape_count(&binding->out[0]->shape) / s->result.columns,
                                 s->form.columns, s->weights.steps, s->form.groups);
    const int64_t rows = hr_min(s->blocking.block_rows, s->blocking.rows),
                  most = hr_max(SUMS_AT_ONCE / rows / (2 * panel), 1) * 2 * panel;
    s->part_columns = hr_min(most, s->blocking.block_columns);
    s->shared_bytes = s->is_staged && !s->is_pointwise ? s->staging.bytes : 0;
    s->steps_offset = hr_result_block_bytes(simd, rows, s->part_columns);
    s->thread_bytes = s->rows_offset =
        s->steps_offset + hr_align((size_t)s->weights.most_steps * sizeof(int64_t));
    if (s->is_staged && s->is_pointwise)
        s->thread_bytes +=
            hr_align((size_t)(rows * s->row_length * s->weights.element_size) + HR_STEP_BYTES);
    binding->scratch_bytes = s->shared_bytes + s->thread_bytes * (size_t)hr_thread_count();
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const int64_t *dims = binding->calls[0].in[1]->shape.dims;
    if (is_conv(binding->step))
        HR_TRY(describe_conv(binding, s));
    else
        s->form = (hr_weights_form){.groups = 1,
                                    .columns = dims[1],
                                    .taps = 1,
                                    .channels = dims[0],
                                    .segment_length = dims[0],
                                    .column_step = 1,
                                    .channel_step = dims[1]};
    HR_TRY(hr_pack_integer_weights(binding, &s->form, &s->weights));
    HR_TRY(hr_result_prepare(binding, s->weights.totals, &s->result));
    HR_TRY(plan_input(binding, s));
    plan_blocks(binding, s);
    binding->implementation = s->weights.element_size == 1 ? "8-bit" : "16-bit";
    return HR_OK;
}

/* Returns what the offsets of the block's rows count from. */
static const uint8_t *find_rows(const state *s, hr_block block, uint8_t *staged, int64_t *offsets) {
    const hr_binding *binding = s->result.binding;
    const uint8_t *x = binding->in[0]->data;
    if (!s->is_pointwise) {
        hr_staging_windows(&s->staging, block.row, block.rows, offsets);
        return s->is_staged ? binding->scratch : x;
    }
    const int64_t pitch = s->row_length * s->weights.element_size;
    for (int64_t i = 0; i < block.rows; i++) offsets[i] = i * pitch;
    x += block.row * s->row_length;
    if (!s->is_staged) return x;
    s->result.simd->integer->stage(staged, x, block.rows * s->row_length, s->result.flip,
                                   s->weights.element_size);
    return staged;
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_integer_weights *w = &s->weights;
    uint8_t *scratch =
        (uint8_t *)hr_thread_scratch(s->result.binding, s->thread_bytes, thread) + s->shared_bytes;
    int64_t offsets[HR_MOST_BLOCK_ROWS], found_row = -1;
    const uint8_t *rows = NULL;
    hr_integer_product product = {.steps = w->steps,
                                  .row_offsets = offsets,
                                  .step_offsets = s->step_offsets,
                                  .weights = w->packed,
                                  .sums = (int32_t *)scratch,
                                  .room = (int64_t *)(scratch + s->steps_offset)};
    for (int64_t task = begin; task < end; task++) {
        const int64_t group = task % s->form.groups;
        const hr_block block = hr_block_of(&s->blocking, task / s->form.groups);
        if (found_row != block.row) rows = find_rows(s, block, scratch + s->rows_offset, offsets);
        found_row = block.row;
        product.a = rows + group * s->form.channels * w->element_size;
        product.rows = block.rows;
        for (int64_t done = 0; done < block.columns; done += s->part_columns) {
            const int64_t own = block.column + done, column = group * s->form.columns + own;
            product.columns = hr_min(s->part_columns, block.columns - done);
            product.panels =
                w->panels + group * w->group_panels + own / hr_panel_width(s->result.simd);
            product.initial = s->result.initial + column;
            s->result.simd->integer->multiply(&product);
            hr_result_store(&s->result, product.sums, block.row, block.rows, column,
                            product.columns);
        }
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_result_update(&s->result);
    if (s->shared_bytes) hr_staging_fill(&s->staging);
    hr_parallel_balanced(hr_task_count(&s->blocking) * s->form.groups, s->blocking.task_cost,
                         run_tasks, s);
    return HR_OK;
}

const hr_kernel hr_integer_product_kernel = {
    .name = "simd_integer_product",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvInteger", "MatMulInteger", NULL},
    .params_size = sizeof(hr_result_plan),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
