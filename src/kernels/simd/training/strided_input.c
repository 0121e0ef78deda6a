/* ConvGradInput with strides. The pixels whose coordinates leave the same remainders, a phase, are
 * an ordinary convolution of dy with some of the taps; the phases are then interleaved. */
#include "kernels/simd/direct.h"
#include "kernels/simd/training/training.h"
#include "ops/nn/conv.h"

enum { MOST_PHASES = 256 };

typedef struct phase {
    hr_direct_conv conv;
    int64_t start, size; /* of its result among all, in floats; empty if no tap reaches it */
} phase;

typedef struct state {
    hr_finish finish;
    hr_window_axis down, across; /* of the forward convolution */
    phase *phases;
    int64_t phase_count;
    size_t results_offset; /* in the scratch, after what the convolutions use */
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (hr_window_has_only(node, "strides", 1)) return false;
    if (node->inputs[0]->tensor.shape.rank > 4)
        return hr_step_decline(step, "it takes one or two spatial axes");
    return hr_conv_claim(step, false);
}

static hr_status plan_phase(hr_binding *binding, const state *s, int64_t index, phase *p) {
    static const hr_epilogue none;
    const int64_t remainders[HR_MAX_SPATIAL] = {0, index / s->across.stride,
                                                index % s->across.stride};
    hr_direct_conv *conv = &p->conv;
    conv->finish = (hr_finish){.simd = s->finish.simd,
                               .binding = binding,
                               .epilogue = &none,
                               .columns = s->finish.columns,
                               .bias_port = HR_NO_PORT,
                               .residual_port = HR_NO_PORT};
    HR_TRY(hr_filter_of(binding->calls, remainders, &conv->window, &conv->filter));
    if (hr_filter_taps(&conv->filter) == 0) return HR_OK;
    p->size = binding->in[0]->shape.dims[0] * conv->window.axes[1].out * conv->window.axes[2].out *
              s->finish.columns;
    return p->size ? hr_direct_conv_plan(binding, binding->in[0], conv) : HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    hr_conv_problem problem;
    HR_TRY(hr_finish_prepare(binding, binding->step->params, &s->finish));
    HR_TRY(hr_conv_problem_of(binding->calls, &problem));
    s->down = problem.window.axes[1];
    s->across = problem.window.axes[2];
    s->phase_count = s->down.stride * s->across.stride;
    if (s->phase_count > MOST_PHASES) return hr_fail(HR_UNSUPPORTED, "the strides are too large");
    if (!(s->phases = hr_pool_alloc(binding->pool, s->phase_count, sizeof *s->phases)))
        return HR_NO_MEMORY;
    int64_t floats = 0;
    for (int64_t i = 0; i < s->phase_count; i++) {
        HR_TRY(plan_phase(binding, s, i, &s->phases[i]));
        s->phases[i].start = floats;
        floats += s->phases[i].size;
        if (binding->scratch_bytes > s->results_offset) s->results_offset = binding->scratch_bytes;
    }
    binding->scratch_bytes = s->results_offset + (size_t)floats * sizeof(float);
    binding->implementation = "by phases";
    return HR_OK;
}

static float *result_of(const state *s, const phase *p) {
    return (float *)((char *)s->finish.binding->scratch + s->results_offset) + p->start;
}

static void interleave_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const int64_t channels = s->finish.columns, width = s->across.in, stride = s->across.stride;
    const size_t pixel_bytes = (size_t)channels * sizeof(float);
    for (int64_t line = begin; line < end; line++) {
        int64_t picture = line / s->down.in, y = line % s->down.in;
        float *dx = (float *)s->finish.binding->out[0]->data + line * width * channels;
        for (int64_t first = 0; first < stride; first++) {
            const phase *p = &s->phases[y % s->down.stride * stride + first];
            const hr_window_axis *axes = p->conv.window.axes;
            int64_t pixel = (picture * axes[1].out + y / s->down.stride) * axes[2].out;
            for (int64_t x = first; x < width; x += stride, pixel++) {
                if (p->size)
                    memcpy(dx + x * channels, result_of(s, p) + pixel * channels, pixel_bytes);
                else
                    memset(dx + x * channels, 0, pixel_bytes);
            }
        }
        hr_finish_unstored(&s->finish, (hr_rows){dx, channels, 1}, line * width, width);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    for (phase *p = s->phases; p < s->phases + s->phase_count; p++)
        if (p->size) hr_direct_conv_run(&p->conv, binding->in[0], result_of(s, p));
    hr_parallel_for(binding->out[0]->shape.dims[0] * s->down.in, s->across.in * s->finish.columns,
                    interleave_lines, s);
    return HR_OK;
}

const hr_kernel hr_simd_strided_input_kernel = {
    .name = "simd_strided_input",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvGradInput", NULL},
    .params_size = sizeof(hr_finish_plan),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_conv_lay_out,
    .reshape = reshape,
    .run = run,
};
