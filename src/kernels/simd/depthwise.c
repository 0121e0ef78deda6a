#include "kernels/simd/depthwise.h"

#include "base/parallel.h"

hr_window_row hr_window_row_of(const hr_window *window, int64_t channels) {
    const hr_window_axis *across = &window->axes[2];
    return (hr_window_row){.row_step = window->axes[1].dilation * across->in * channels,
                           .in_width = across->in,
                           .out_width = across->out,
                           .kernel = across->kernel,
                           .stride = across->stride,
                           .dilation = across->dilation,
                           .pad = across->pad_begin,
                           .channels = channels,
                           .pitch = channels};
}

/* The taps [*out_first, return value) of an output that read the input and not its padding. */
static int64_t taps_inside(const hr_window_axis *axis, int64_t output, int64_t *out_first) {
    int64_t start = output * axis->stride - axis->pad_begin;
    int64_t end = hr_min(axis->kernel, hr_ceil_div(hr_max(axis->in - start, 0), axis->dilation));
    *out_first = hr_min(end, hr_ceil_div(hr_max(-start, 0), axis->dilation));
    return end;
}

bool hr_is_depthwise(const hr_node *conv) {
    const hr_shape *w = &hr_conv_weights(conv)->tensor.shape;
    int64_t groups = hr_attr_int(conv, "group", 1);
    return groups > 1 && w->rank <= 4 && w->dims[0] == groups && w->dims[1] == 1;
}

static void pack_weights(const hr_filter *filter, const void *weights, float *packed) {
    hr_filter_pack(filter, weights, 0, filter->view.group_step, filter->view.groups,
                   filter->view.groups, packed);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    pack_weights(packing->argument, sources[0]->data, packed);
    return HR_OK;
}

hr_status hr_depthwise_prepare(hr_binding *binding, const hr_finish_plan *plan,
                               hr_depthwise *conv) {
    HR_TRY(hr_finish_prepare(binding, plan, &conv->finish));
    HR_TRY(hr_filter_of(&binding->calls[plan->node], NULL, &conv->window, &conv->filter));
    size_t bytes = hr_tensor_bytes(&conv->filter.source->tensor);
    if (!conv->filter.source->is_constant) binding->scratch_bytes = bytes;
    return hr_filter_pack_once(
        binding, &conv->filter,
        (hr_packing){"simd depthwise", .bytes = bytes, .fill = pack, .argument = &conv->filter},
        &conv->weights);
}

void hr_depthwise_line(const hr_depthwise *conv, const float *rows, int64_t ring_rows, int64_t line,
                       float *y) {
    const hr_window_axis *down = &conv->window.axes[1];
    int64_t channels = conv->finish.columns, out = line % down->out, first,
            end = taps_inside(down, out, &first);
    int64_t top = end > first ? out * down->stride - down->pad_begin + first * down->dilation : 0;
    hr_window_row row = hr_window_row_of(&conv->window, channels);
    row.tap_rows = end - first;
    row.x = rows + top % ring_rows * row.in_width * channels;
    row.ring_size = ring_rows * row.in_width * channels;
    row.ring_end = rows + row.ring_size;
    row.y = y;
    row.weights = conv->weights + first * row.kernel * channels;
    row.store = hr_finish_store(&conv->finish, 0, 0);
    conv->finish.simd->depthwise(&row);
    hr_finish_block(&conv->finish, (hr_rows){y, channels, 1}, line * row.out_width, row.out_width,
                    0, channels);
}

static void run_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_depthwise *conv = argument;
    const hr_window_axis *down = &conv->window.axes[1], *across = &conv->window.axes[2];
    int64_t channels = conv->finish.columns;
    for (int64_t line = begin; line < end; line++)
        hr_depthwise_line(conv, conv->x + line / down->out * down->in * across->in * channels,
                          down->in, line, conv->y + line * across->out * channels);
}

void hr_depthwise_run(hr_depthwise *conv, const float *x, float *y) {
    const hr_window_axis *axes = conv->window.axes;
    const hr_binding *binding = conv->finish.binding;
    if (!conv->filter.source->is_constant) {
        pack_weights(&conv->filter, binding->in[1]->data, binding->scratch);
        conv->weights = binding->scratch;
    }
    conv->x = x;
    conv->y = y;
    hr_parallel_for(binding->out[0]->shape.dims[0] * axes[1].out,
                    axes[2].out * conv->finish.columns * (axes[1].kernel * axes[2].kernel / 4 + 1),
                    run_lines, conv);
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (hr_node_is(node, "ConvGradInput") && !hr_conv_has_only(node, "strides", 1)) return false;
    return hr_is_depthwise(node) && hr_conv_claim(step, false);
}

static hr_status reshape(hr_binding *binding) {
    return hr_depthwise_prepare(binding, binding->step->params, binding->state);
}

static hr_status run(const hr_binding *binding) {
    hr_depthwise_run(binding->state, binding->in[0]->data, binding->out[0]->data);
    return HR_OK;
}

const hr_kernel hr_simd_depthwise_kernel = {"simd_depthwise",
                                            HR_PROVIDER_SIMD,
                                            (const char *const[]){"Conv", "ConvGradInput", NULL},
                                            sizeof(hr_finish_plan),
                                            sizeof(hr_depthwise),
                                            accepts,
                                            hr_conv_lay_out,
                                            reshape,
                                            run};
