/* Convolutions in one or two dimensions whose outputs each read few channels: depthwise ones, those
 * of narrow groups, and first layers. They read their input where it lies, with no padded copy. */
#include "kernels/simd/conv.h"
#include "kernels/simd/stage.h"

enum { FIRST_LAYER_INPUTS = 7, WIDEST_GROUP = 32, FEWEST_LINES = 4 };

typedef struct sliding {
    hr_stage stage;
    hr_filter filter; /* the groups are columns too */
    hr_slide whole;
    int64_t lines; /* in a call of the microkernel */
} sliding;

static hr_slide_source source_of(int64_t groups, int64_t inputs, int64_t outputs) {
    const int lanes = hr_cpu_descriptor()->lanes;
    if (inputs == 1 && outputs == 1) return HR_OWN_CHANNELS;
    return groups > 1 && inputs == outputs && inputs < lanes && lanes % inputs == 0
               ? HR_SMALL_GROUPS
               : HR_SHARED_CHANNELS;
}

/* Follows the table `unrolled` in microkernels/slide.c: only those windows beat the direct way. */
static bool has_unrolled_window(const hr_node *node, int64_t inputs, int64_t outputs) {
    const hr_shape *w = &hr_conv_weights(node)->tensor.shape;
    const int64_t kernel = w->dims[w->rank - 1];
    const bool is_dense = hr_window_has_only(node, "strides", 1),
               is_halving = hr_window_has_only(node, "strides", 2) && !is_dense &&
                            hr_window_has_only(node, "dilations", 1);
    if (kernel == 3) return is_dense || is_halving;
    return source_of(hr_attr_int(node, "group", 1), inputs, outputs) == HR_SHARED_CHANNELS &&
           ((kernel == 5 && is_dense) || (kernel == 7 && is_halving));
}

bool hr_suits_sliding(const hr_node *node) {
    const hr_shape *w = &hr_conv_weights(node)->tensor.shape;
    if (hr_is_depthwise(node)) return true;
    if (!hr_node_is(node, "Conv") || w->rank > 4 || !hr_shape_is_known(w)) return false;
    const int lanes = hr_cpu_descriptor()->lanes;
    const int64_t groups = hr_attr_int(node, "group", 1), inputs = w->dims[1],
                  outputs = w->dims[0] / groups;
    if (!has_unrolled_window(node, inputs, outputs)) return false;
    if (groups == 1) return inputs <= FIRST_LAYER_INPUTS && 2 * outputs >= lanes;
    return inputs <= WIDEST_GROUP &&
           (outputs % lanes == 0 || source_of(groups, inputs, outputs) == HR_SMALL_GROUPS);
}

static void pack_weights(const sliding *s, const void *weights, float *packed) {
    const hr_simd *simd = s->stage.epilogue.simd;
    hr_pack_panels(simd, &s->filter.view, weights, 0, s->whole.channels, simd->lanes, packed);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    pack_weights(packing->argument, sources[0]->data, packed);
    return HR_OK;
}

/* The weights of a call, and the rows that a run reads as it goes down, stay in L1. A slice holds
 * whole groups, or lies inside the only one. */
static void plan_calls(sliding *s, int64_t depth) {
    const hr_slide *whole = &s->whole;
    const hr_simd *simd = s->stage.epilogue.simd;
    const int64_t floats = simd->caches.l1 / (int64_t)sizeof(float),
                  pair = 2 * (int64_t)simd->lanes,
                  unit = whole->source == HR_SHARED_CHANNELS && s->filter.groups > 1
                             ? whole->group_outputs
                             : pair;
    s->stage.slice = hr_round_up(
        hr_even_part(whole->channels, hr_max(floats / 8 / depth & -simd->lanes, pair)), unit);
    s->lines = hr_clamp(floats / (whole->across.out * hr_min(s->stage.slice, whole->channels)),
                        FEWEST_LINES, HR_MOST_SLIDE_LINES);
}

static hr_status prepare(hr_binding *binding, hr_stage *stage, const hr_tensor *x) {
    sliding *s = (sliding *)stage;
    hr_filter *filter = &s->filter;
    HR_TRY(hr_forward_filter_of(&binding->calls[stage->epilogue.program->node], filter));
    const int lanes = stage->epilogue.simd->lanes;
    const int64_t inputs = hr_filter_inputs(filter), outputs = hr_filter_outputs(filter),
                  depth = hr_view_size(filter->view.depth);
    filter->view.columns[outputs == 1 ? HR_INNER : HR_INNER - 1] =
        (hr_view_axis){filter->groups, filter->group_step};
    s->whole = (hr_slide){.source = source_of(filter->groups, inputs, outputs),
                          .down = stage->down = filter->window.axes[1],
                          .across = stage->across = filter->window.axes[2],
                          .group_inputs = inputs,
                          .group_outputs = outputs,
                          .channels = stage->epilogue.columns};
    plan_calls(s, depth);
    stage->is_channelwise = s->whole.source == HR_OWN_CHANNELS && filter->groups > 1;
    stage->cycles = (0.7 * (double)depth + 3) / lanes;
    stage->weight_bytes = (size_t)(hr_round_up(s->whole.channels, lanes) * depth) * sizeof(float);
    if (!filter->source->is_constant) {
        stage->whole_bytes = hr_align(stage->weight_bytes);
        return HR_OK;
    }
    const hr_packing packing = {.name = "sliding window",
                                .sources = {filter->source},
                                .detail = &filter->view,
                                .detail_size = sizeof filter->view,
                                .bytes = stage->weight_bytes,
                                .takes_unaligned = true,
                                .fill = pack,
                                .argument = s};
    return hr_binding_pack(binding, &packing, (const void **)&s->whole.weights);
}

static void start(hr_stage *stage, void *scratch) {
    sliding *s = (sliding *)stage;
    if (s->filter.source->is_constant) return;
    pack_weights(s, hr_changing_weights(stage->epilogue.binding, &s->filter), scratch);
    s->whole.weights = scratch;
}

static void compute(const hr_stage *stage, const hr_image *x, hr_patch p, hr_rows y,
                    void *scratch) {
    const sliding *s = (const sliding *)stage;
    const int64_t lines = hr_even_part(p.lines, s->lines),
                  depth = hr_view_size(s->filter.view.depth);
    hr_slide part = s->whole;
    part.x_pitch = x->pitch;
    part.x_row_pitch = x->line_pitch;
    part.x_channel_step = x->channel_step;
    part.ring_rows = x->ring_lines;
    part.y_pitch = y.pitch;
    for (int64_t line = 0; line < p.lines; line += lines) {
        for (int64_t c = 0; c < p.channels; c += stage->slice) {
            const hr_patch own = {p.image, p.line + line, hr_min(lines, p.lines - line),
                                  p.channel + c, hr_min(stage->slice, p.channels - c)};
            const int64_t input =
                stage->is_channelwise ? c : own.channel / part.group_outputs * part.group_inputs;
            part.first_line = own.line;
            part.lines = own.lines;
            part.channels = own.channels;
            part.x = x->data + input * x->channel_step;
            part.y = y.data + line * stage->across.out * y.pitch + c;
            part.weights = s->whole.weights + own.channel * depth;
            part.head = hr_epilogue_head_at(&stage->epilogue, 0, own.channel);
            stage->epilogue.simd->slide(&part);
            hr_run_epilogue(&stage->epilogue, (hr_rows){part.y, y.pitch, 1},
                            hr_region_of(stage, own));
        }
    }
}

const hr_stage_kind hr_sliding_stage = {sizeof(sliding), HR_HEAD_CLAMPS, prepare, compute,
                                        .start = start};
