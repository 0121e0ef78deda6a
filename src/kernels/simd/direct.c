#include "kernels/simd/direct.h"

#include "base/parallel.h"

static int64_t group_size(const hr_direct_conv *conv) {
    return hr_packed_size(conv->finish.simd, conv->product.depth * conv->product.segment_count,
                          conv->blocking.columns);
}

typedef struct pack_job {
    const hr_direct_conv *conv;
    const void *weights;
    float *packed;
    int64_t panels; /* per group */
} pack_job;

static void pack_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const pack_job *job = argument;
    const hr_filter *filter = &job->conv->filter;
    int64_t panel = hr_panel_width(job->conv->finish.simd);
    for (int64_t i = begin; i < end; i++) {
        int64_t column = i % job->panels * panel;
        hr_filter_pack(filter, job->weights,
                       i / job->panels * filter->view.group_step +
                           column * filter->view.output_step,
                       filter->view.output_step, hr_min(panel, filter->view.outputs - column),
                       panel, job->packed + i * job->conv->product.panel_stride);
    }
}

static void pack_weights(const hr_direct_conv *conv, const void *weights, float *packed) {
    pack_job job = {conv, weights, packed,
                    hr_ceil_div(conv->blocking.columns, hr_panel_width(conv->finish.simd))};
    hr_parallel_for(conv->groups * job.panels, 2 * conv->product.panel_stride, pack_panels, &job);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    pack_weights(packing->argument, sources[0]->data, packed);
    return HR_OK;
}

/* Taps that are next to each other in memory make one segment. */
static hr_status plan_segments(const hr_binding *binding, hr_direct_conv *conv) {
    const hr_window_axis *axes = conv->window.axes;
    int64_t joined = conv->groups == 1 && axes[2].dilation == 1 ? axes[2].kernel : 1,
            across = axes[2].kernel / joined;
    int64_t count = axes[0].kernel * axes[1].kernel * across,
            *offsets = hr_pool_alloc(binding->pool, count, sizeof *offsets);
    if (!offsets) return HR_NO_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        int64_t taps[HR_MAX_SPATIAL] = {i / across / axes[1].kernel, i / across % axes[1].kernel,
                                        i % across};
        for (int k = 0; k < HR_MAX_SPATIAL; k++)
            offsets[i] += taps[k] * axes[k].dilation * conv->padded.steps[k];
    }
    int64_t depth = joined * conv->group_channels;
    conv->product = (hr_product){.depth = depth,
                                 .a_pitch = conv->padded.steps[2],
                                 .segment_offsets = offsets,
                                 .segment_count = count,
                                 .panel_stride = depth * count * hr_panel_width(conv->finish.simd),
                                 .c_pitch = hr_finish_pitch(&conv->finish)};
    return HR_OK;
}

hr_status hr_direct_conv_locate(const hr_binding *binding, const hr_tensor *x,
                                hr_direct_conv *conv) {
    const hr_window_axis *axes = conv->window.axes;
    int64_t before[HR_MAX_SPATIAL], after[HR_MAX_SPATIAL];
    conv->is_pointwise = true;
    for (int i = 0; i < HR_MAX_SPATIAL; i++) {
        const hr_window_axis *axis = &axes[i];
        before[i] = hr_max(axis->pad_begin, 0);
        after[i] = hr_max((axis->out - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1 -
                              axis->pad_begin - axis->in,
                          0);
        conv->is_pointwise &=
            axis->stride == 1 && axis->kernel == 1 && axis->out == before[i] + axis->in + after[i];
        conv->skips_taps |= axis->dilation > 1 && 4 * axis->pad_begin > axis->in;
    }
    HR_TRY(hr_padded_plan(x, before, after, &conv->padded));
    for (int i = 0; i < HR_MAX_SPATIAL; i++)
        conv->origin += (before[i] - axes[i].pad_begin) * conv->padded.steps[i];
    conv->groups = conv->filter.view.groups;
    conv->group_channels = conv->filter.view.inputs;
    return plan_segments(binding, conv);
}

hr_status hr_direct_conv_plan(hr_binding *binding, const hr_tensor *x, hr_direct_conv *conv) {
    const hr_window_axis *axes = conv->window.axes;
    HR_TRY(hr_direct_conv_locate(binding, x, conv));
    conv->blocking = hr_plan_blocks(
        conv->finish.simd, x->shape.dims[0] * axes[0].out * axes[1].out * axes[2].out,
        conv->filter.view.outputs, conv->group_channels * hr_filter_taps(&conv->filter),
        conv->groups);
    size_t bytes = hr_align((size_t)(conv->groups * group_size(conv)) * sizeof(float));
    binding->scratch_bytes = conv->padded.bytes + (conv->filter.source->is_constant ? 0 : bytes);
    binding->implementation = "direct";
    return hr_filter_pack_once(
        binding, &conv->filter,
        (hr_packing){.name = "simd conv", .bytes = bytes, .fill = pack, .argument = conv},
        &conv->weights);
}

hr_status hr_direct_conv_prepare(hr_binding *binding, const hr_finish_plan *plan,
                                 const hr_tensor *x, hr_direct_conv *conv) {
    HR_TRY(hr_finish_prepare(binding, plan, &conv->finish));
    HR_TRY(hr_filter_of(&binding->calls[plan->node], NULL, &conv->window, &conv->filter));
    return hr_direct_conv_plan(binding, x, conv);
}

void hr_find_windows(const hr_direct_conv *conv, int64_t pixel, int64_t count, int64_t *offsets) {
    const hr_window_axis *axes = conv->window.axes;
    const int64_t *steps = conv->padded.steps, step = axes[2].stride * steps[2];
    for (int64_t line = pixel / axes[2].out, x = pixel % axes[2].out, done = 0; done < count;
         line++, x = 0) {
        int64_t plane = line / axes[1].out;
        int64_t start = plane / axes[0].out * conv->padded.batch_step +
                        plane % axes[0].out * axes[0].stride * steps[0] +
                        line % axes[1].out * axes[1].stride * steps[1];
        for (; x < axes[2].out && done < count; x++) offsets[done++] = start + x * step;
    }
}

/* Whether a tap of any of the outputs [first, last] along an axis reads the input. */
static bool reaches_input(const hr_window_axis *axis, int64_t tap, int64_t first, int64_t last) {
    int64_t shift = tap * axis->dilation - axis->pad_begin;
    return last * axis->stride + shift >= 0 && first * axis->stride + shift < axis->in;
}

/* One segment at a time, leaving out those that read only zeros in this block. */
static void multiply_skipping_taps(const hr_direct_conv *conv, hr_block block,
                                   const hr_product *product) {
    const hr_window_axis *down = &conv->window.axes[1], *across = &conv->window.axes[2];
    int64_t first_line = block.row / across->out,
            last_line = (block.row + block.rows - 1) / across->out;
    bool is_one_plane = first_line / down->out == last_line / down->out;
    int64_t top = is_one_plane ? first_line % down->out : 0,
            bottom = is_one_plane ? last_line % down->out : down->out - 1;
    int64_t per_row = product->segment_count / conv->window.axes[0].kernel / down->kernel;
    hr_product part = *product;
    part.store.clamps = false;
    part.segment_count = 1;
    part.next_b = NULL;
    for (int64_t i = 0; i < product->segment_count; i++) {
        if (!reaches_input(down, i / per_row % down->kernel, top, bottom)) continue;
        if (per_row > 1 && !reaches_input(across, i % per_row, 0, across->out - 1)) continue;
        part.segment_offsets = product->segment_offsets + i;
        part.b = product->b + i * product->depth * hr_panel_width(conv->finish.simd);
        hr_multiply(conv->finish.simd, &part);
        part.store = (hr_store){.residual = part.c};
    }
    part.segment_count = 0; /* only stores */
    part.store = (hr_store){part.store.bias, part.store.residual, product->store.clamps,
                            product->store.low, product->store.high};
    hr_multiply(conv->finish.simd, &part);
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_direct_conv *conv = argument;
    const hr_finish *finish = &conv->finish;

    int64_t offsets[HR_MOST_BLOCK_ROWS], offsets_row = -1;
    hr_product product = conv->product;
    for (int64_t task = begin; task < end; task++) {
        int64_t group = task % conv->groups;
        hr_block block = hr_block_of(&conv->blocking, task / conv->groups);
        int64_t column = group * conv->blocking.columns + block.column;
        hr_aim_at_block(finish->simd, &conv->blocking, block,
                        conv->weights + group * group_size(conv), &product);
        product.a = conv->x + group * conv->group_channels +
                    (conv->is_pointwise ? block.row * product.a_pitch : 0);
        if (!conv->is_pointwise && offsets_row != block.row)
            hr_find_windows(conv, block.row, block.rows, offsets);
        offsets_row = block.row;
        product.row_offsets = conv->is_pointwise ? NULL : offsets;
        product.c = conv->y + block.row * product.c_pitch + column;
        product.store = hr_finish_store(finish, block.row, column);
        if (conv->skips_taps)
            multiply_skipping_taps(conv, block, &product);
        else
            hr_multiply(finish->simd, &product);
        hr_finish_block(finish, (hr_rows){product.c, product.c_pitch, 1}, block.row, block.rows,
                        column, block.columns);
    }
}

void hr_direct_conv_run(hr_direct_conv *conv, const hr_tensor *x, float *y) {
    const hr_binding *binding = conv->finish.binding;
    if (!conv->filter.source->is_constant) {
        float *packed = (float *)((char *)binding->scratch + conv->padded.bytes);
        pack_weights(conv, binding->in[1]->data, packed);
        conv->weights = packed;
    }
    conv->x = hr_padded_fill(&conv->padded, x, binding->scratch) + conv->origin;
    conv->y = y;
    hr_parallel_balanced(hr_task_count(&conv->blocking) * conv->groups, conv->blocking.task_cost,
                         run_tasks, conv);
}

void hr_pointwise_pixels(const hr_direct_conv *conv, const float *x, float *y, int64_t pixel,
                         int64_t count) {
    hr_product product = conv->product;
    product.b = conv->weights;
    product.columns = conv->finish.columns;
    for (int64_t done = 0; done < count; done += product.rows) {
        product.rows = count - done < 3 * conv->blocking.block_rows / 2 ? count - done
                                                                        : conv->blocking.block_rows;
        product.a = x + done * product.a_pitch;
        product.c = y + done * product.c_pitch;
        product.store = hr_finish_store(&conv->finish, pixel + done, 0);
        hr_multiply(conv->finish.simd, &product);
        hr_finish_block(&conv->finish, (hr_rows){product.c, product.c_pitch, 1}, pixel + done,
                        product.rows, 0, product.columns);
    }
}

static bool accepts(hr_step *step) {
    if (hr_node_is(step->nodes[0], "ConvGradInput") &&
        !hr_window_has_only(step->nodes[0], "strides", 1))
        return false;
    return hr_conv_claim(step, true);
}

static void lay_out(hr_step *step) {
    hr_format picture = hr_format_before_padding(&step->inputs[0]);
    hr_conv_lay_out(step);
    hr_finish_leave_gaps(step);
    step->inputs[0].format = picture;
}

static hr_status reshape(hr_binding *binding) {
    return hr_direct_conv_prepare(binding, binding->step->params, binding->in[0], binding->state);
}

static hr_status run(const hr_binding *binding) {
    hr_direct_conv_run(binding->state, binding->in[0], binding->out[0]->data);
    return HR_OK;
}

const hr_kernel hr_simd_conv_kernel = {
    .name = "simd_conv",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Conv", "ConvGradInput", NULL},
    .params_size = sizeof(hr_finish_plan),
    .state_size = sizeof(hr_direct_conv),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
