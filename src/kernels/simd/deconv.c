/* Transposed convolution in one or two dimensions. The outputs whose coordinates leave the same
 * remainders by the strides, a phase, are an ordinary convolution with some of the taps. */
#include "base/parallel.h"
#include "kernels/simd/conv.h"
#include "kernels/simd/padded.h"

enum { LARGEST_STRIDE = 256, RUN = 96 /* outputs of one phase in a task */ };

/* The taps first, first + period... of one axis add to the outputs of a phase. For output
 * phase + stride * i, the first reads input i + shift, and each further one `back` before that. */
typedef struct axis_phase {
    int64_t first, period, count, shift, back;
} axis_phase;

typedef struct phase {
    axis_phase down, across;
    int64_t *offsets; /* per tap, in the padded input */
    int64_t weights;  /* where its packed groups start */
} phase;

typedef struct state {
    hr_finish finish;
    hr_window window;
    hr_padded padded;
    phase *phases; /* [stride down][stride across] */
    int64_t phase_count, groups, group_in, group_out, runs;
    const float *weights, *x;
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *w = &node->inputs[1]->tensor.shape;
    if (w->rank > 4) return hr_step_decline(step, "it takes one or two spatial axes");
    return hr_conv_claim(step, false);
}

static axis_phase phase_of(const hr_window_axis *axis, int64_t remainder) {
    axis_phase p = {0};
    for (int64_t tap = 0; tap < axis->kernel; tap++) {
        int64_t reach = remainder + axis->pad_begin - tap * axis->dilation;
        if (reach % axis->stride != 0) continue;
        if (p.count == 0) p = (axis_phase){tap, .shift = reach / axis->stride};
        if (p.count++ != 1) continue;
        p.period = tap - p.first;
        p.back = p.shift - reach / axis->stride;
    }
    return p;
}

static void find_padding(const hr_window_axis *axis, int64_t *before, int64_t *after) {
    for (int64_t remainder = 0; remainder < axis->stride; remainder++) {
        axis_phase p = phase_of(axis, remainder);
        if (!p.count || remainder >= axis->out) continue;
        *before = hr_max(*before, (p.count - 1) * p.back - p.shift);
        *after =
            hr_max(*after, hr_ceil_div(axis->out - remainder, axis->stride) + p.shift - axis->in);
    }
}

static int64_t group_size(const state *s, const phase *p) {
    return hr_packed_size(s->finish.simd, p->down.count * p->across.count * s->group_in,
                          s->group_out);
}

/* From [in][out per group][down][across]. */
static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const state *s = packing->argument;
    int64_t width = s->window.axes[2].kernel, taps = s->window.axes[1].kernel * width;
    for (int64_t i = 0; i < s->phase_count * s->groups; i++) {
        const phase *p = &s->phases[i / s->groups];
        int64_t group = i % s->groups, start = group * s->group_in * s->group_out * taps +
                                               p->down.first * width + p->across.first;
        hr_tensor matrix = {
            .data = (char *)sources[0]->data + start * (int64_t)sizeof(float),
            .dtype = HR_F32,
            .shape = {4, {p->down.count, p->across.count, s->group_in, s->group_out}},
            .strides = {p->down.period * width, p->across.period, s->group_out * taps, taps}};
        hr_pack_panels(s->finish.simd, &matrix,
                       (float *)packed + p->weights + group * group_size(s, p));
    }
    return HR_OK;
}

static hr_status plan_phases(hr_binding *binding, state *s, int64_t *out_floats) {
    const hr_window_axis *axes = s->window.axes;
    if (!(s->phases = hr_pool_alloc(binding->pool, s->phase_count, sizeof *s->phases)))
        return HR_NO_MEMORY;
    for (int64_t i = 0; i < s->phase_count; i++) {
        phase *p = &s->phases[i];
        *p = (phase){phase_of(&axes[1], i / axes[2].stride), phase_of(&axes[2], i % axes[2].stride),
                     .weights = *out_floats};
        if (!(p->offsets =
                  hr_pool_alloc(binding->pool, p->down.count * p->across.count, sizeof(int64_t))))
            return HR_NO_MEMORY;
        for (int64_t tap = 0; tap < p->down.count * p->across.count; tap++)
            p->offsets[tap] =
                (s->padded.before[1] + p->down.shift - tap / p->across.count * p->down.back) *
                    s->padded.steps[1] +
                (s->padded.before[2] + p->across.shift - tap % p->across.count * p->across.back) *
                    s->padded.steps[2];
        *out_floats += s->groups * group_size(s, p);
    }
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_node *node = binding->step->nodes[0];
    const hr_shape *w = &node->inputs[1]->tensor.shape;
    const hr_window_axis *axes = s->window.axes;
    HR_TRY(hr_finish_prepare(binding, binding->step->params, &s->finish));
    HR_TRY(hr_window_of_transposed(node, &binding->in[0]->shape, w->dims + 2, &s->window));
    if (axes[1].stride > LARGEST_STRIDE || axes[2].stride > LARGEST_STRIDE)
        return hr_fail(HR_UNSUPPORTED, "the stride is too large");
    int64_t before[HR_MAX_SPATIAL] = {0}, after[HR_MAX_SPATIAL] = {0}, floats = 0;
    for (int i = 1; i < HR_MAX_SPATIAL; i++) find_padding(&axes[i], &before[i], &after[i]);
    HR_TRY(hr_padded_plan(binding->in[0], before, after, &s->padded));
    s->phase_count = axes[1].stride * axes[2].stride;
    s->groups = hr_attr_int(node, "group", 1);
    s->group_in = w->dims[0] / s->groups;
    s->group_out = w->dims[1];
    s->runs = hr_ceil_div(axes[2].out, RUN * axes[2].stride);
    HR_TRY(plan_phases(binding, s, &floats));
    binding->scratch_bytes = s->padded.bytes;
    int64_t detail[] = {s->groups,      axes[1].stride,   axes[1].dilation, axes[1].pad_begin,
                        axes[2].stride, axes[2].dilation, axes[2].pad_begin};
    hr_packing packing = {.name = "simd deconv",
                          .sources = {node->inputs[1]},
                          .detail = detail,
                          .detail_size = sizeof detail,
                          .bytes = (size_t)floats * sizeof(float),
                          .takes_unaligned = true,
                          .fill = pack,
                          .argument = s};
    return hr_binding_pack(binding, &packing, (const void **)&s->weights);
}

/* A task is a run of one output line. */
static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_window_axis *down = &s->window.axes[1], *across = &s->window.axes[2];
    const int64_t channels = s->finish.columns;
    for (int64_t task = begin; task < end; task++) {
        int64_t line = task / s->runs, y = line % down->out,
                x = task % s->runs * RUN * across->stride;
        int64_t width = hr_min(RUN * across->stride, across->out - x),
                pixel = line * across->out + x;
        const float *in = s->x + line / down->out * s->padded.batch_step +
                          y / down->stride * s->padded.steps[1] +
                          x / across->stride * s->padded.steps[2];
        float *out = (float *)s->finish.binding->out[0]->data + pixel * channels;
        for (int64_t i = 0; i < hr_min(across->stride, width) * s->groups; i++) {
            int64_t remainder = i / s->groups, group = i % s->groups;
            const phase *p = &s->phases[y % down->stride * across->stride + remainder];
            int64_t taps = p->down.count * p->across.count;
            hr_multiply(
                s->finish.simd,
                &(hr_product){.rows = hr_ceil_div(width - remainder, across->stride),
                              .columns = s->group_out,
                              .depth = s->group_in,
                              .a = in + group * s->group_in,
                              .a_pitch = s->padded.steps[2],
                              .segment_offsets = p->offsets,
                              .segment_count = taps,
                              .b = s->weights + p->weights + group * group_size(s, p),
                              .panel_stride = taps * s->group_in * hr_panel_width(s->finish.simd),
                              .c = out + remainder * channels + group * s->group_out,
                              .c_pitch = across->stride * channels,
                              .store = hr_finish_store(&s->finish, 0, group * s->group_out)});
        }
        hr_finish_block(&s->finish, (hr_rows){out, channels, 1}, pixel, width, 0, channels);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_window_axis *axes = s->window.axes;
    int64_t taps = hr_ceil_div(axes[1].kernel * axes[2].kernel, s->phase_count);
    s->x = hr_padded_fill(&s->padded, binding->in[0], binding->scratch);
    hr_parallel_for(binding->out[0]->shape.dims[0] * axes[1].out * s->runs,
                    hr_cost_of_products(axes[2].out / s->runs * taps * s->groups *
                                        hr_packed_size(s->finish.simd, s->group_in, s->group_out)),
                    run_tasks, s);
    return HR_OK;
}

const hr_kernel hr_simd_deconv_kernel = {
    .name = "simd_deconv",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvTranspose", NULL},
    .params_size = sizeof(hr_finish_plan),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_channels_last,
    .reshape = reshape,
    .run = run,
};
