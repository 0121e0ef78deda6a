/* MaxPool of channels-last bytes: down the columns into a padded line, and then along that. */
#include "ops/nn/pool.h"
#include "kernels/simd/integer/kernels.h"

typedef struct state {
    const hr_binding *binding;
    hr_pooling pooling;
    int64_t channels;
    size_t line_bytes;
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (!hr_holds_bytes(node->inputs[0]) || node->output_count > 1) return false;
    if (node->inputs[0]->tensor.shape.rank > 4)
        return hr_step_decline(step, "it takes one or two spatial axes");
    hr_step_add_input(step, node->inputs[0]);
    return true;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    *s = (state){binding, .channels = binding->in[0]->shape.dims[1]};
    HR_TRY(hr_pooling_of(binding->step->nodes[0], &binding->in[0]->shape, &s->pooling));
    const hr_window_axis *across = &s->pooling.window.axes[2];
    int64_t reach =
                (across->out - 1) * across->stride + (across->kernel - 1) * across->dilation + 1,
            width = hr_max(reach, across->pad_begin + across->in);
    if (across->pad_begin < 0 || width > 4 * across->in + UINT8_MAX)
        return hr_fail(HR_UNSUPPORTED, "the padding is negative or too wide");
    s->line_bytes = hr_align((size_t)(width * s->channels));
    binding->scratch_bytes = s->line_bytes * (size_t)hr_thread_count();
    return HR_OK;
}

static void pool_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_integer_microkernels *microkernels = hr_cpu_descriptor()->integer;
    const hr_window_axis *down = &s->pooling.window.axes[1], *across = &s->pooling.window.axes[2];
    const uint8_t *x = s->binding->in[0]->data, flip = hr_flip_of(s->binding->in[0]->dtype);
    const int64_t channels = s->channels, length = across->in * channels;
    uint8_t *y = s->binding->out[0]->data,
            *padded =
                memset(hr_thread_scratch(s->binding, s->line_bytes, thread), flip, s->line_bytes);
    for (int64_t line = begin; line < end; line++) {
        hr_pooling_span rows = hr_pooling_span_of(&s->pooling, 1, line % down->out);
        microkernels->maxima(&(hr_byte_maxima){
            .x = x + (line / down->out * down->in + (rows.count ? rows.first : 0)) * length,
            .y = padded + across->pad_begin * channels,
            .count = 1,
            .x_step = 0,
            .length = length,
            .taps = rows.count,
            .tap_step = down->dilation * length,
            .flip = flip});
        microkernels->maxima(&(hr_byte_maxima){.x = padded,
                                               .y = y + line * across->out * channels,
                                               .count = across->out,
                                               .x_step = across->stride * channels,
                                               .length = channels,
                                               .taps = across->kernel,
                                               .tap_step = across->dilation * channels,
                                               .flip = flip});
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(binding->in[0]->shape.dims[0] * s->pooling.window.axes[1].out,
                    (int64_t)s->line_bytes, pool_lines, s);
    return HR_OK;
}

const hr_kernel hr_integer_pool_kernel = {
    .name = "simd_integer_pool",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"MaxPool", NULL},
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_images,
    .reshape = reshape,
    .run = run,
};
