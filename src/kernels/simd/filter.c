#include "kernels/simd/filter.h"

#include "base/integer.h"
#include "ops/nn/conv.h"

hr_value *hr_conv_weights(const hr_node *node) {
    const hr_conv_variant *variant = node->op->variant;
    return node->inputs[variant->pass == HR_CONV_FORWARD ? 1 : 2];
}

/* Turns one axis round: the taps that reach the inputs of a phase, last first, slide over dy. */
static void mirror_axis(int index, int64_t phase, hr_window_axis *axis, hr_filter *filter) {
    int64_t period = 1, last = axis->kernel - 1;
    while (period < axis->kernel && period * axis->dilation % axis->stride) period++;
    while (last >= 0 && (last * axis->dilation - phase - axis->pad_begin) % axis->stride) last--;
    filter->view.taps[index] = last < 0 ? 0 : last / period + 1;
    filter->view.first += last * filter->view.tap_steps[index];
    filter->view.tap_steps[index] *= -period;
    *axis = (hr_window_axis){.in = axis->out,
                             .out = hr_ceil_div(hr_max(axis->in - phase, 0), axis->stride),
                             .kernel = filter->view.taps[index],
                             .stride = 1,
                             .dilation = hr_max(period * axis->dilation / axis->stride, 1),
                             .pad_begin =
                                 (last * axis->dilation - phase - axis->pad_begin) / axis->stride};
}

hr_status hr_filter_of(const hr_call *call, const int64_t *phase, hr_window *out_window,
                       hr_filter *out_filter) {
    hr_conv_problem p;
    HR_TRY(hr_conv_problem_of(call, &p));
    hr_filter f = {hr_conv_weights(call->node),
                   {p.groups, p.w.dims[0] / p.groups, p.w.dims[1], .input_step = 1}};
    for (int i = HR_MAX_SPATIAL - 1; i >= 0; i--) {
        f.view.tap_steps[i] = f.view.input_step;
        f.view.taps[i] = p.window.axes[i].kernel;
        f.view.input_step *= f.view.taps[i];
    }
    f.view.output_step = f.view.inputs * f.view.input_step;
    f.view.group_step = f.view.outputs * f.view.output_step;
    *out_window = p.window;
    *out_filter = f;
    if (!hr_node_is(call->node, "ConvGradInput")) return HR_OK;
    out_filter->view.outputs = f.view.inputs;
    out_filter->view.inputs = f.view.outputs;
    out_filter->view.output_step = f.view.input_step;
    out_filter->view.input_step = f.view.output_step;
    for (int i = 0; i < HR_MAX_SPATIAL; i++)
        mirror_axis(i, phase ? phase[i] : 0, &out_window->axes[i], out_filter);
    return HR_OK;
}

static inline void gather_row(float *to, const char *from, int64_t step, int64_t count,
                              int64_t width) {
    if (step == 1) {
        memcpy(to, from, (size_t)count * sizeof(float));
    } else {
#pragma GCC unroll 8
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i, from + i * step * (int64_t)sizeof(float), sizeof(float));
    }
    if (count < width) memset(to + count, 0, (size_t)(width - count) * sizeof(float));
}

/* A few inputs at a time, so that all their taps are read while they are in L1. */
void hr_filter_pack(const hr_filter *filter, const void *weights, int64_t first,
                    int64_t column_step, int64_t count, int64_t width, float *packed) {
    enum { INPUTS_AT_ONCE = 8 };
    const int64_t *taps = filter->view.taps, *steps = filter->view.tap_steps,
                  inputs = filter->view.inputs, input_step = filter->view.input_step;
    for (int64_t start = 0; start < inputs; start += INPUTS_AT_ONCE) {
        int64_t end = hr_min(start + INPUTS_AT_ONCE, inputs);
        float *to = packed;
        for (int64_t z = 0; z < taps[0]; z++)
            for (int64_t y = 0; y < taps[1]; y++)
                for (int64_t x = 0; x < taps[2]; x++, to += inputs * width) {
                    int64_t tap =
                        filter->view.first + first + z * steps[0] + y * steps[1] + x * steps[2];
                    for (int64_t i = start; i < end; i++)
                        gather_row(to + i * width,
                                   (const char *)weights +
                                       (tap + i * input_step) * (int64_t)sizeof(float),
                                   column_step, count, width);
                }
    }
}

hr_status hr_filter_pack_once(hr_binding *binding, const hr_filter *filter, hr_packing packing,
                              const float **out_packed) {
    if (!filter->source->is_constant) return HR_OK;
    packing.sources[0] = filter->source;
    packing.detail = &filter->view;
    packing.detail_size = sizeof filter->view;
    packing.takes_unaligned = true;
    return hr_binding_pack(binding, &packing, (const void **)out_packed);
}
