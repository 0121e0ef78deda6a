/* Max and average pooling in one or two dimensions, channels-last. */
#include "ops/nn/pool.h"

#include "base/parallel.h"
#include "kernels/simd/simd.h"

enum { FEWEST_CHANNELS = 4 };

typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    hr_pooling pooling;
    int64_t channels;
    float *column_scales; /* of an average */
    size_t thread_bytes;
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *x = &node->inputs[0]->tensor.shape;
    if (!hr_simd_takes_pictures(step)) return false;
    if (x->rank < 3 || x->rank > 4)
        return hr_step_decline(step, "it takes one or two spatial axes");
    if (node->output_count > 1) return hr_step_decline(step, "it gives no indices");
    if (x->dims[1] >= 0 && x->dims[1] < FEWEST_CHANNELS)
        return hr_step_decline(step, "there are too few channels");
    hr_step_add_input(step, node->inputs[0]);
    return true;
}

static void lay_out(hr_step *step) {
    step->inputs[0].format = step->outputs[0].format = hr_channels_last(step->inputs[0].value);
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    *s = (state){hr_simd_routines(), binding, .channels = binding->in[0]->shape.dims[1]};
    HR_TRY(hr_pooling_of(binding->step->nodes[0], &binding->in[0]->shape, &s->pooling));
    int64_t width = s->pooling.window.axes[2].out;
    if (!(s->column_scales = hr_pool_alloc(binding->pool, width, sizeof(float))))
        return HR_NO_MEMORY;
    for (int axis = 1; axis < HR_MAX_SPATIAL; axis++) {
        for (int64_t i = 0; i < s->pooling.window.axes[axis].out; i++) {
            hr_pooling_span span = hr_pooling_span_of(&s->pooling, axis, i);
            if (span.count == 0)
                return hr_fail(HR_UNSUPPORTED, "a window lies wholly in the padding");
            if (axis == 2) s->column_scales[i] = 1.0f / (float)span.divisor;
        }
    }
    s->thread_bytes = hr_align((size_t)width * sizeof(float));
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
    return HR_OK;
}

static void pool_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_window_axis *down = &s->pooling.window.axes[1];
    float *scales = hr_thread_scratch(s->binding, s->thread_bytes, thread);
    hr_window_row row = hr_window_row_of(&s->pooling.window, s->channels);
    row.scales = scales;
    for (int64_t line = begin; line < end; line++) {
        hr_pooling_span span = hr_pooling_span_of(&s->pooling, 1, line % down->out);
        row.tap_rows = span.count;
        row.x = (const float *)s->binding->in[0]->data +
                (line / down->out * down->in + span.first) * row.in_width * s->channels;
        row.y = (float *)s->binding->out[0]->data + line * row.out_width * s->channels;
        if (s->pooling.mode == HR_POOLING_MAX) {
            s->simd->max_pool(&row);
            continue;
        }
        for (int64_t x = 0; x < row.out_width; x++)
            scales[x] = s->column_scales[x] / (float)span.divisor;
        s->simd->average_pool(&row);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_window_axis *axes = s->pooling.window.axes;
    int64_t batch = binding->in[0]->shape.dims[0], window = axes[1].kernel * axes[2].kernel;

    hr_parallel_for(batch * axes[1].out, axes[2].out * s->channels * (window / 4 + 1), pool_rows,
                    s);
    return HR_OK;
}

const hr_kernel hr_simd_pool_kernel = {
    .name = "simd_pool",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"MaxPool", "AveragePool", "GlobalMaxPool", NULL},
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
