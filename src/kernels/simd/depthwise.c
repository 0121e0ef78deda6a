#include "kernels/simd/depthwise.h"

#include "base/parallel.h"
#include "tensor/copy.h"

typedef struct state {
    hr_finish finish;
    hr_window window;
    const float *weights; /* [tap][channel] */
} state;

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

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *w = &node->inputs[1]->tensor.shape;
    int64_t groups = hr_attr_int(node, "group", 1);
    return groups > 1 && w->rank <= 4 && w->dims[0] == groups && w->dims[1] == 1 &&
           hr_conv_claim(step, false);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    int64_t channels = sources[0]->shape.dims[0],
            taps = hr_shape_count(&sources[0]->shape) / channels;
    hr_tensor from = {.data = sources[0]->data,
                      .dtype = HR_F32,
                      .shape = {2, {taps, channels}},
                      .strides = {1, taps}};
    hr_tensor to = hr_tensor_describe(HR_F32, &from.shape, packed);
    hr_tensor_copy(&to, &from);
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_value *weights = binding->step->nodes[0]->inputs[1];
    HR_TRY(hr_finish_prepare_output(binding, &s->finish));
    HR_TRY(hr_conv_window(binding, &s->window));
    hr_packing packing = {
        "simd depthwise", {weights}, .bytes = hr_tensor_bytes(&weights->tensor), true, pack};
    return hr_binding_pack(binding, &packing, (const void **)&s->weights);
}

static void run_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->finish.binding;
    const hr_window_axis *down = &s->window.axes[1];
    int64_t channels = s->finish.columns;
    hr_window_row row = hr_window_row_of(&s->window, channels);
    row.store = hr_finish_store(&s->finish, 0, 0);
    for (int64_t line = begin; line < end; line++) {
        int64_t y = line % down->out, first;
        int64_t end_tap = taps_inside(down, y, &first);
        row.tap_rows = end_tap - first;
        int64_t top =
            row.tap_rows ? y * down->stride - down->pad_begin + first * down->dilation : 0;
        row.x = (const float *)binding->in[0]->data +
                (line / down->out * down->in + top) * row.in_width * channels;
        row.y = (float *)binding->out[0]->data + line * row.out_width * channels;
        row.weights = s->weights + first * row.kernel * channels;
        s->finish.simd->depthwise(&row);
        hr_finish_block(&s->finish, (hr_rows){row.y, channels, 1}, line * row.out_width,
                        row.out_width, 0, channels);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_window_axis *axes = s->window.axes;
    hr_parallel_for(binding->out[0]->shape.dims[0] * axes[1].out,
                    axes[2].out * s->finish.columns * (axes[1].kernel * axes[2].kernel / 4 + 1),
                    run_rows, s);
    return HR_OK;
}

const hr_kernel hr_simd_depthwise_kernel = {
    "simd_depthwise",         HR_PROVIDER_SIMD, (const char *const[]){"Conv", NULL},
    sizeof(hr_finish_plan),   sizeof(state),    accepts,
    hr_lay_out_channels_last, reshape,          run};
