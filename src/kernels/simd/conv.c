/* Direct convolution, for any window and any groups. */
#include "kernels/simd/conv.h"

#include "base/parallel.h"

bool hr_conv_claim(hr_step *step, bool takes_residual) {
    hr_node *node = step->nodes[0];
    if (!hr_simd_takes_pictures(step)) return false;
    if (!node->inputs[1]->is_constant) return hr_step_decline(step, "the weights are not constant");
    hr_step_add_input(step, node->inputs[0]);
    hr_finish_claim(step, hr_node_input(node, 2), 1, takes_residual, step->params);
    return true;
}

bool hr_conv_has_only(const hr_node *node, const char *attribute, int64_t value) {
    const int64_t *values;
    for (int i = 0, count = hr_attr_ints(node, attribute, &values); i < count; i++)
        if (values[i] != value) return false;
    return true;
}

hr_status hr_conv_window(const hr_call *call, hr_window *out_window) {
    return hr_window_of(call->node, &call->in[0]->shape, call->in[1]->shape.dims + 2, out_window);
}

void hr_pack_conv_weights(const hr_simd *simd, const hr_tensor *weights, int64_t first,
                          int64_t count, float *packed) {
    int64_t channels = weights->shape.dims[1],
            taps = hr_shape_product(&weights->shape, 2, weights->shape.rank);
    hr_tensor matrix = {.data = (char *)weights->data +
                                first * channels * taps * (int64_t)sizeof(float),
                        .dtype = HR_F32,
                        .shape = {3, {taps, channels, count}},
                        .strides = {1, taps, channels * taps}};
    hr_pack_panels(simd, &matrix, packed);
}

static int64_t group_size(const hr_direct_conv *conv) {
    return hr_packed_size(conv->finish.simd, conv->product.depth * conv->product.segment_count,
                          conv->blocking.columns);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const hr_direct_conv *conv = packing->argument;
    int64_t columns = conv->blocking.columns;
    for (int64_t g = 0; g < conv->groups; g++)
        hr_pack_conv_weights(conv->finish.simd, sources[0], g * columns, columns,
                             (float *)packed + g * group_size(conv));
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
                                 .c_pitch = conv->finish.columns};
    return HR_OK;
}

hr_status hr_direct_conv_prepare(hr_binding *binding, const hr_finish_plan *plan,
                                 const hr_tensor *x, hr_direct_conv *conv) {
    const hr_call *call = &binding->calls[plan->node];
    const hr_node *node = call->node;
    const hr_shape *weights = &node->inputs[1]->tensor.shape;
    HR_TRY(hr_finish_prepare(binding, plan, &conv->finish));
    HR_TRY(hr_conv_window(call, &conv->window));
    int64_t before[HR_MAX_SPATIAL], after[HR_MAX_SPATIAL];
    conv->is_pointwise = true;
    for (int i = 0; i < HR_MAX_SPATIAL; i++) {
        const hr_window_axis *axis = &conv->window.axes[i];
        if (axis->pad_begin < 0) return hr_fail(HR_UNSUPPORTED, "the padding is negative");
        before[i] = axis->pad_begin;
        after[i] = hr_max((axis->out - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1 -
                              before[i] - axis->in,
                          0);
        conv->is_pointwise &= axis->stride == 1 && axis->kernel == 1;
        conv->skips_taps |= axis->dilation > 1 && 4 * axis->pad_begin > axis->in;
    }
    HR_TRY(hr_padded_plan(x, before, after, &conv->padded));
    conv->groups = hr_attr_int(node, "group", 1);
    conv->group_channels = weights->dims[1];
    HR_TRY(plan_segments(binding, conv));
    conv->blocking = hr_plan_blocks(
        conv->finish.simd, hr_shape_count(&call->out[0]->shape) / weights->dims[0],
        weights->dims[0] / conv->groups, hr_shape_product(weights, 1, weights->rank), conv->groups);
    binding->scratch_bytes = conv->padded.bytes;
    binding->implementation = "direct";
    hr_packing packing = {"simd conv",
                          {node->inputs[1]},
                          &conv->groups,
                          sizeof conv->groups,
                          (size_t)(conv->groups * group_size(conv)) * sizeof(float),
                          true,
                          pack,
                          conv};
    return hr_binding_pack(binding, &packing, (const void **)&conv->weights);
}

/* Where the windows of consecutive output pixels start in the padded input. */
static void find_windows(const hr_direct_conv *conv, int64_t pixel, int64_t count,
                         int64_t *offsets) {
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
            find_windows(conv, offsets_row = block.row, block.rows, offsets);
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
    conv->x = hr_padded_fill(&conv->padded, x, conv->finish.binding->scratch);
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
    return hr_conv_claim(step, true);
}

/* A first layer reads its few channels as they come: padding them is a copy anyway. */
static void lay_out(hr_step *step) {
    enum { FEW_CHANNELS = 4 };
    hr_format given = step->inputs[0].format;
    int64_t channels = step->inputs[0].value->tensor.shape.dims[1];
    hr_lay_out_channels_last(step);
    if (channels > 0 && channels <= FEW_CHANNELS && !given.block) step->inputs[0].format = given;
}

static hr_status reshape(hr_binding *binding) {
    return hr_direct_conv_prepare(binding, binding->step->params, binding->in[0], binding->state);
}

static hr_status run(const hr_binding *binding) {
    hr_direct_conv_run(binding->state, binding->in[0], binding->out[0]->data);
    return HR_OK;
}

const hr_kernel hr_simd_conv_kernel = {"simd_conv",
                                       HR_PROVIDER_SIMD,
                                       (const char *const[]){"Conv", NULL},
                                       sizeof(hr_finish_plan),
                                       sizeof(hr_direct_conv),
                                       accepts,
                                       lay_out,
                                       reshape,
                                       run};
