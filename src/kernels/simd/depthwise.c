/* The depthwise convolutions that cannot slide: transposed ones, and those in three dimensions.
 * Outputs that have the same taps inside the input are computed as a run. */
#include "base/parallel.h"
#include "kernels/simd/conv.h"

typedef struct state {
    hr_bound_eltwise epilogue;
    hr_filter filter;
    const float *weights; /* [tap][channel] */
    int64_t taps, pitch;
    size_t thread_bytes;
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *w = &node->inputs[1]->tensor.shape;
    const int64_t groups = hr_attr_int(node, "group", 1);
    return node->inputs[1]->is_constant && groups > 1 && w->dims[0] == groups && w->dims[1] == 1 &&
           (hr_is_transposed(node) || w->rank > 4) &&
           hr_claim_conv(step, HR_HEAD_CLAMPS, step->params);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const state *s = packing->argument;
    const hr_weights_view view = hr_matrix_view(s->taps, 1, s->filter.groups, s->taps);
    hr_pack_columns(s->epilogue.simd, &view, sources[0]->data, 0, s->filter.groups,
                    (hr_rows){packed, s->pitch});
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    HR_TRY(hr_filter_of(binding->calls, &s->filter));
    s->taps = hr_view_size(s->filter.view.depth);
    s->pitch = hr_round_up(s->filter.groups, s->epilogue.simd->lanes);
    s->thread_bytes = hr_align((size_t)s->taps * sizeof(hr_depthwise_tap));
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
    const hr_packing packing = {.name = "taps of channels",
                                .sources = {s->filter.source},
                                .bytes = (size_t)(s->taps * s->pitch) * sizeof(float),
                                .takes_unaligned = true,
                                .fill = pack,
                                .argument = s};
    return hr_binding_pack(binding, &packing, (const void **)&s->weights);
}

/* Lists the taps of an output, and shortens the run to the outputs that have the same. */
static void list_taps(const state *s, int64_t line, int64_t column, hr_depthwise_tap *taps,
                      hr_depthwise_run *run) {
    const hr_window_axis *axes = s->filter.window.axes;
    const int64_t plane = line / axes[1].out, image = plane / axes[0].out,
                  step = run->x_step / run->channels;
    run->tap_count = 0;
    for (int64_t t = 0, z, y, x; t < axes[2].kernel; t++) {
        if (!hr_find_tap(&s->filter, 2, column, t, &x) || x >= axes[2].in) continue;
        run->pixels = hr_min(run->pixels, hr_ceil_div(x < 0 ? -x : axes[2].in - x, step));
        for (int64_t i = 0; x >= 0 && i < axes[0].kernel; i++) {
            if (!hr_tap_reads_input(&s->filter, 0, plane % axes[0].out, i, &z)) continue;
            for (int64_t j = 0; j < axes[1].kernel; j++)
                if (hr_tap_reads_input(&s->filter, 1, line % axes[1].out, j, &y))
                    taps[run->tap_count++] = (hr_depthwise_tap){
                        (((image * axes[0].in + z) * axes[1].in + y) * axes[2].in + x) *
                            run->channels,
                        ((i * axes[1].kernel + j) * axes[2].kernel + t) * s->pitch};
        }
    }
}

static void run_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->epilogue.binding;
    const hr_window_axis *across = &s->filter.window.axes[2];
    const int64_t channels = s->filter.groups,
                  phases = s->filter.is_transposed ? across->stride : 1;
    hr_depthwise_tap *taps = (void *)hr_thread_scratch(binding, s->thread_bytes, thread);
    hr_depthwise_run run = {.x = binding->in[0]->data,
                            .weights = s->weights,
                            .taps = taps,
                            .channels = channels,
                            .x_step = across->stride / phases * channels,
                            .y_step = phases * channels,
                            .head = hr_epilogue_head_at(&s->epilogue, 0, 0)};
    for (int64_t line = begin; line < end; line++) {
        float *y = (float *)binding->out[0]->data + line * across->out * channels;
        for (int64_t phase = 0; phase < hr_min(phases, across->out); phase++)
            for (int64_t column = phase; column < across->out; column += run.pixels * phases) {
                run.y = y + column * channels;
                run.pixels = hr_ceil_div(across->out - column, phases);
                list_taps(s, line, column, taps, &run);
                s->epilogue.simd->depthwise_run(&run);
            }
        hr_run_epilogue(&s->epilogue, (hr_rows){y, channels, 1},
                        (hr_region){line * across->out, across->out, 0, channels});
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_window_axis *axes = s->filter.window.axes;
    hr_parallel_for(binding->out[0]->shape.dims[0] * axes[0].out * axes[1].out,
                    hr_cost_of_products(axes[2].out * s->pitch * (s->taps + 4)), run_lines, s);
    return HR_OK;
}

const hr_kernel hr_simd_depthwise_kernel = {
    .name = "simd_depthwise",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Conv", "ConvTranspose", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_conv,
    .reshape = reshape,
    .run = run,
};
