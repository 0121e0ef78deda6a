/* The gradients of max and average pooling in one or two dimensions, channels-last. */
#include "ops/nn/pool.h"

#include "kernels/simd/training/training.h"

enum {
    FEWEST_CHANNELS = 4,
    CHANNEL_GROUP = 64,
    LARGEST_WINDOW = 1 << 24 /* taps are counted in f32 */
};

/* Windows overlap, so a task is a group of the channels of a whole image. */
typedef struct state {
    const hr_training_microkernels *microkernels;
    const hr_binding *binding;
    hr_pooling pooling;
    int64_t channels, groups;
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *x = &node->inputs[1]->tensor.shape;
    hr_pooling pooling;
    if (!hr_simd_takes_images(step) || x->dims[1] < 0 || hr_pooling_of(node, x, &pooling) != HR_OK)
        return false;
    if (x->rank < 3 || x->rank > 4)
        return hr_step_decline(step, "it takes one or two spatial axes");
    if (x->dims[1] < FEWEST_CHANNELS) return hr_step_decline(step, "there are too few channels");
    hr_add_ports(step, node, pooling.mode == HR_POOLING_MAX ? 2 : 1);
    return true;
}

static void lay_out(hr_step *step) {
    step->outputs[0].format = hr_channels_last(step->outputs[0].value);
    for (int i = 0; i < step->input_count; i++)
        hr_want_format(&step->inputs[i], step->outputs[0].format);
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_shape *x = &binding->out[0]->shape;
    *s = (state){hr_cpu_descriptor()->training, binding, .channels = x->dims[1],
                 .groups = hr_ceil_div(x->dims[1], CHANNEL_GROUP)};
    HR_TRY(hr_pooling_of(binding->step->nodes[0], x, &s->pooling));
    const hr_window_axis *axes = s->pooling.window.axes;
    if (s->pooling.mode == HR_POOLING_MAX &&
        (s->pooling.is_irregular || axes[1].kernel * axes[2].kernel > LARGEST_WINDOW))
        return hr_fail(HR_UNSUPPORTED, "the windows are irregular or too large");
    return HR_OK;
}

static void spread_averages(const state *s, const hr_unpooling *u, int64_t divisor) {
    const hr_window_row *row = &u->row;
    for (int64_t out = 0; out < row->out_width; out++) {
        hr_pooling_span span = hr_pooling_span_of(&s->pooling, 2, out);
        float shares[CHANNEL_GROUP];
        for (int i = 0; i < CHANNEL_GROUP; i++) shares[i] = 1 / (float)(divisor * span.divisor);
        for (int64_t r = 0; r < row->tap_rows; r++)
            s->microkernels->add_scaled(
                (hr_rows){u->dx + r * row->row_step + span.first * row->pitch,
                          row->dilation * row->pitch, 1},
                (hr_rows){row->y + out * row->pitch, 0, 1}, shares, span.count, row->channels);
    }
}

static void clear_pixels(float *dx, const hr_window_row *row, int64_t first, int64_t end) {
    int64_t run = row->channels == row->pitch ? end - first : 1;
    for (int64_t i = first; i < end; i += run)
        memset(dx + i * row->pitch, 0, (size_t)(run * row->channels) * sizeof(float));
}

/* Rows of dx are cleared as the windows reach them, while they are in the cache. */
static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_window_axis *down = &s->pooling.window.axes[1];
    hr_unpooling u = {hr_window_row_of(&s->pooling.window, s->channels)};
    const int64_t width = u.row.in_width;
    for (int64_t task = begin; task < end; task++) {
        int64_t image = task / s->groups, channel = task % s->groups * CHANNEL_GROUP, cleared = 0;
        int64_t start = image * down->in * width * s->channels + channel;
        float *dx = (float *)s->binding->out[0]->data + start;
        u.row.channels = hr_min(CHANNEL_GROUP, s->channels - channel);
        for (int64_t line = 0; line < down->out; line++) {
            hr_pooling_span span = hr_pooling_span_of(&s->pooling, 1, line);
            int64_t reached = hr_max(cleared, span.first + (span.count - 1) * down->dilation + 1),
                    top = span.first * width * s->channels;
            clear_pixels(dx, &u.row, cleared * width, reached * width);
            cleared = reached;
            u.dx = dx + top;
            u.row.tap_rows = span.count;
            u.row.y = hr_input_floats(s->binding, 0) +
                      (image * down->out + line) * u.row.out_width * s->channels + channel;
            if (s->pooling.mode != HR_POOLING_MAX) {
                spread_averages(s, &u, span.divisor);
                continue;
            }
            u.row.x = hr_input_floats(s->binding, 1) + start + top;
            s->microkernels->max_pool_gradient(&u);
        }
        clear_pixels(dx, &u.row, cleared * width, down->in * width);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    int64_t tasks = binding->out[0]->shape.dims[0] * s->groups;
    hr_parallel_for(tasks, 2 * hr_shape_count(&binding->out[0]->shape) / tasks, run_tasks, s);
    return HR_OK;
}

const hr_kernel hr_simd_pool_grad_kernel = {
    .name = "simd_pool_grad",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"MaxPoolGrad", "AveragePoolGrad", "GlobalMaxPoolGrad",
                                 "GlobalAveragePoolGrad", "AdaptivePoolGrad", NULL},
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
