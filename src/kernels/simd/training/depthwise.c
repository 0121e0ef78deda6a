/* The gradients of depthwise convolution: that of the weights, and that of a strided one's input.
 * Both go a tap at a time over a run of pixels that stays in L1. */
#include "kernels/simd/training/weights.h"
#include "ops/nn/conv.h"

enum { RUN_FLOATS = 2 << 10, SHORTEST_RUN = 8, BAND_PIXELS = 1024 };

typedef struct state {
    const hr_training_microkernels *microkernels;
    const hr_binding *binding;
    hr_bound_eltwise epilogue;
    hr_window_axis down, across;
    int64_t channels, taps, run;
    const float *weights; /* [tap][channel] */
} state;

static hr_status prepare(const hr_binding *binding, state *s) {
    hr_conv_problem p;
    HR_TRY(hr_conv_problem_of(binding->calls, &p));
    *s = (state){hr_cpu_descriptor()->training, binding, .down = p.window.axes[1],
                 .across = p.window.axes[2], .channels = p.groups};
    s->taps = s->down.kernel * s->across.kernel;
    s->run = hr_max(RUN_FLOATS / (s->channels * s->across.stride), SHORTEST_RUN);
    s->run = hr_ceil_div(s->across.out, hr_max(s->across.out / s->run, 1));
    return HR_OK;
}

/* The outputs of a run for which a tap reads the input, and the first column that it reads. */
typedef struct reach {
    int64_t first, count, column;
} reach;

static reach reach_of(const state *s, int64_t start, int64_t tap) {
    const hr_window_axis *axis = &s->across;
    int64_t shift = tap * axis->dilation - axis->pad_begin, first = start,
            end = hr_min(start + s->run, axis->out);
    while (first < end && first * axis->stride + shift < 0) first++;
    while (first < end && (end - 1) * axis->stride + shift >= axis->in) end--;
    return (reach){first, end - first, first * axis->stride + shift};
}

/* A line of dy and the line of x, or of dx, that one row of taps joins. Adds to `sums`, or else to
 * x. */
static void join_lines(const state *s, float *dy, float *x, int64_t tap_row, int64_t start,
                       float *sums) {
    const int64_t channels = s->channels;
    for (int64_t tap = 0; tap < s->across.kernel; tap++) {
        reach r = reach_of(s, start, tap);
        if (r.count == 0) continue;
        int64_t at = (tap_row * s->across.kernel + tap) * channels;
        hr_rows outputs = {dy + r.first * channels, channels, 1},
                inputs = {x + r.column * channels, s->across.stride * channels, 1};
        if (sums)
            s->microkernels->add_products(sums + at, outputs, inputs, r.count, channels);
        else
            s->microkernels->add_scaled(inputs, outputs, s->weights + at, r.count, channels);
    }
}

/* ---- Weights ---- */

static bool accepts_weights(hr_step *step) {
    return hr_is_depthwise(step->nodes[0]) && hr_conv_weights_claim(step);
}

static hr_status reshape_weights(hr_binding *binding) {
    state *s = binding->state;
    HR_TRY(prepare(binding, s));
    binding->scratch_bytes = hr_band_sum_bytes(s->taps * s->channels);
    return HR_OK;
}

static void add_lines(const void *argument, int64_t first, int64_t count, float *sums) {
    const state *s = argument;
    const hr_window_axis *down = &s->down;
    for (int64_t line = first; line < first + count; line++) {
        float *dy = hr_input_floats(s->binding, 0) + line * s->across.out * s->channels;
        int64_t top = line % down->out * down->stride - down->pad_begin,
                above = line / down->out * down->in;
        for (int64_t start = 0; start < s->across.out; start += s->run)
            for (int64_t r = 0, y = top; r < down->kernel; r++, y += down->dilation)
                if (y >= 0 && y < down->in)
                    join_lines(s, dy,
                               hr_input_floats(s->binding, 1) +
                                   (above + y) * s->across.in * s->channels,
                               r, start, sums);
    }
}

static hr_status run_weights(const hr_binding *binding) {
    const state *s = binding->state;
    const int64_t width = s->taps * s->channels;
    hr_conv_bias_run(binding);
    hr_band_sum sum = {.rows = binding->in[0]->shape.dims[0] * s->down.out,
                       .band = hr_ceil_div(BAND_PIXELS, s->across.out),
                       .cost_per_row = s->across.out * width / 4 + 1,
                       .width = width,
                       .function = add_lines,
                       .argument = s};
    const double *totals = hr_sum_bands(&sum, binding->scratch);
    float *dw = binding->out[0]->data;
    for (int64_t tap = 0; tap < s->taps; tap++)
        for (int64_t c = 0; c < s->channels; c++)
            dw[c * s->taps + tap] = (float)totals[tap * s->channels + c];
    return HR_OK;
}

const hr_kernel hr_simd_depthwise_weights_kernel = {
    .name = "simd_depthwise_weights",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvGradWeights", NULL},
    .state_size = sizeof(state),
    .accepts = accepts_weights,
    .lay_out = hr_conv_weights_lay_out,
    .reshape = reshape_weights,
    .run = run_weights,
};

/* ---- Input ---- */

static bool accepts_input(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (!hr_is_depthwise(node) || hr_window_has_only(node, "strides", 1) ||
        !hr_claim_conv(step, 0, step->params))
        return false;
    if (node->inputs[2]->is_constant)
        hr_step_add_input(step, node->inputs[2]); /* too small to keep packed */
    return true;
}

static hr_status reshape_input(hr_binding *binding) {
    state *s = binding->state;
    HR_TRY(prepare(binding, s));
    binding->scratch_bytes = (size_t)(s->taps * s->channels) * sizeof(float);
    return hr_bind_epilogue(binding, binding->step->params, &s->epilogue);
}

static void spread_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_window_axis *down = &s->down;
    const int64_t width = s->across.in, channels = s->channels;
    for (int64_t line = begin; line < end; line++) {
        float *dx = (float *)s->binding->out[0]->data + line * width * channels;
        memset(dx, 0, (size_t)(width * channels) * sizeof *dx);
        for (int64_t r = 0; r < down->kernel; r++) {
            int64_t top = line % down->in + down->pad_begin - r * down->dilation,
                    y = top / down->stride;
            if (top < 0 || top % down->stride || y >= down->out) continue;
            float *dy = hr_input_floats(s->binding, 0) +
                        (line / down->in * down->out + y) * s->across.out * channels;
            for (int64_t start = 0; start < s->across.out; start += s->run)
                join_lines(s, dy, dx, r, start, NULL);
        }
        hr_run_epilogue(&s->epilogue, (hr_rows){dx, channels, 1},
                        (hr_region){line * width, width, 0, channels});
    }
}

static hr_status run_input(const hr_binding *binding) {
    state *s = binding->state;
    const hr_step *step = binding->step;
    const float *given = hr_input_floats(
        binding, step->nodes[0]->inputs[2]->is_constant ? step->input_count - 1 : 1);
    float *weights = binding->scratch;
    for (int64_t tap = 0; tap < s->taps; tap++)
        for (int64_t c = 0; c < s->channels; c++)
            weights[tap * s->channels + c] = given[c * s->taps + tap];
    s->weights = weights;
    hr_parallel_for(binding->out[0]->shape.dims[0] * s->down.in, 2 * s->across.in * s->channels,
                    spread_lines, s);
    return HR_OK;
}

const hr_kernel hr_simd_depthwise_input_kernel = {
    .name = "simd_depthwise_input",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvGradInput", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts_input,
    .lay_out = hr_lay_out_conv,
    .reshape = reshape_input,
    .run = run_input,
};
