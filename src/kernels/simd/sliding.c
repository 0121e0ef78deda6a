#include "kernels/simd/sliding.h"

#include "base/parallel.h"

enum {
    FIRST_LAYER_INPUTS = 7,
    WIDEST_GROUP = 32,
    FEWEST_LINES = 4,
    /* In floats. A task's weights, and the rows that a run reads as it goes down, stay in L1. */
    TASK_WEIGHTS = 1 << 10,
    TASK_OUTPUTS = 8 << 10
};

bool hr_is_depthwise(const hr_node *conv) {
    const hr_shape *w = &hr_conv_weights(conv)->tensor.shape;
    int64_t groups = hr_attr_int(conv, "group", 1);
    return w->rank <= 4 && w->dims[0] == groups && w->dims[1] == 1 &&
           (groups > 1 || hr_shape_count(w) > 1);
}

static hr_slide_source source_of(int64_t inputs, int64_t outputs, int lanes) {
    if (inputs == 1 && outputs == 1) return HR_OWN_CHANNELS;
    return inputs == 4 && outputs == 4 && lanes > 4 ? HR_GROUPS_OF_FOUR : HR_SHARED_CHANNELS;
}

static int64_t vector_size(const hr_sliding *conv) {
    return hr_filter_taps(&conv->filter) * conv->filter.view.inputs * conv->finish.simd->lanes;
}

/* The outputs of neighbouring groups are evenly spaced in the weights of a convolution, but not in
 * those of its gradient, unless there is one in each. */
static void pack_weights(const hr_sliding *conv, const void *weights, float *packed) {
    const hr_filter *filter = &conv->filter;
    const int64_t lanes = conv->finish.simd->lanes, outputs = filter->view.outputs,
                  channels = conv->finish.columns;
    for (int64_t c = 0; c < channels; c += lanes, packed += vector_size(conv))
        hr_filter_pack(filter, weights,
                       c / outputs * filter->view.group_step +
                           c % outputs * filter->view.output_step,
                       outputs == 1 ? filter->view.group_step : filter->view.output_step,
                       hr_min(lanes, channels - c), lanes, packed);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    pack_weights(packing->argument, sources[0]->data, packed);
    return HR_OK;
}

static void plan_tasks(hr_sliding *conv) {
    const hr_slide *whole = &conv->whole;
    const int64_t lanes = conv->finish.simd->lanes, outputs = whole->group_outputs;
    /* A task holds whole groups, or lies inside the only one. */
    int64_t unit =
        whole->source == HR_SHARED_CHANNELS && conv->filter.view.groups > 1 ? outputs : 2 * lanes;
    int64_t fitting = hr_max(TASK_WEIGHTS / vector_size(conv) * lanes, 2 * lanes);
    conv->task_channels = hr_round_up(hr_even_part(whole->channels, fitting), unit);
    int64_t lines =
        hr_clamp(TASK_OUTPUTS / (whole->across.out * hr_min(conv->task_channels, whole->channels)),
                 FEWEST_LINES, HR_MOST_SLIDE_LINES);
    conv->task_lines = hr_even_part(whole->down.out, lines);
}

hr_status hr_sliding_prepare(hr_binding *binding, const hr_finish_plan *plan, const hr_tensor *x,
                             hr_sliding *conv) {
    hr_window window;
    HR_TRY(hr_finish_prepare(binding, plan, &conv->finish));
    HR_TRY(hr_filter_of(&binding->calls[plan->node], NULL, &window, &conv->filter));
    const int64_t inputs = conv->filter.view.inputs, outputs = conv->filter.view.outputs;
    const int rank = x->shape.rank;
    conv->whole = (hr_slide){.source = source_of(inputs, outputs, conv->finish.simd->lanes),
                             .down = window.axes[1],
                             .across = window.axes[2],
                             .group_inputs = inputs,
                             .group_outputs = outputs,
                             .channels = conv->finish.columns,
                             .x_pitch = x->strides[rank - 1],
                             .x_row_pitch = rank == 4 ? x->strides[2] : 0,
                             .x_channel_step = x->strides[1],
                             .ring_rows = window.axes[1].in,
                             .y_pitch = hr_finish_pitch(&conv->finish)};
    conv->batch = x->shape.dims[0];
    conv->x_batch_pitch = x->strides[0];
    plan_tasks(conv);
    size_t bytes =
        (size_t)(hr_ceil_div(conv->finish.columns, conv->finish.simd->lanes) * vector_size(conv)) *
        sizeof(float);
    if (!conv->filter.source->is_constant) binding->scratch_bytes = bytes;
    return hr_filter_pack_once(
        binding, &conv->filter,
        (hr_packing){.name = "simd sliding", .bytes = bytes, .fill = pack, .argument = conv},
        &conv->whole.weights);
}

void hr_sliding_part(const hr_sliding *conv, hr_slide *part, int64_t picture, int64_t channel) {
    const hr_finish *finish = &conv->finish;
    const int64_t width = part->across.out;
    part->weights =
        conv->whole.weights + channel * hr_filter_taps(&conv->filter) * part->group_inputs;
    part->store = hr_finish_store(finish, 0, channel);
    finish->simd->slide(part);
    hr_finish_block(finish, (hr_rows){part->y, part->y_pitch, 1},
                    (picture * part->down.out + part->first_line) * width, part->lines * width,
                    channel, part->channels);
}

static void run_task(const hr_sliding *conv, const float *x, int64_t picture, int64_t first_line,
                     int64_t lines, int64_t channel, float *y) {
    hr_slide part = conv->whole;
    part.first_line = first_line;
    part.lines = lines;
    part.channels = hr_min(conv->task_channels, part.channels - channel);
    part.x = x + picture * conv->x_batch_pitch +
             channel / part.group_outputs * part.group_inputs * part.x_channel_step;
    part.y = y + channel;
    hr_sliding_part(conv, &part, picture, channel);
}

void hr_sliding_lines(const hr_sliding *conv, const float *x, int64_t picture, int64_t first_line,
                      int64_t lines, float *y) {
    for (int64_t done = 0; done < lines; done += conv->task_lines)
        for (int64_t channel = 0; channel < conv->whole.channels; channel += conv->task_channels)
            run_task(conv, x, picture, first_line + done, hr_min(conv->task_lines, lines - done),
                     channel, y + done * conv->whole.across.out * conv->whole.y_pitch);
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_sliding *conv = argument;
    const hr_slide *whole = &conv->whole;
    const int64_t parts = hr_ceil_div(whole->channels, conv->task_channels),
                  bands = hr_ceil_div(whole->down.out, conv->task_lines);
    for (int64_t task = begin; task < end; task++) {
        int64_t picture = task / parts / bands, line = task / parts % bands * conv->task_lines;
        run_task(conv, whole->x, picture, line, hr_min(conv->task_lines, whole->down.out - line),
                 task % parts * conv->task_channels,
                 whole->y +
                     (picture * whole->down.out + line) * whole->across.out * whole->y_pitch);
    }
}

void hr_sliding_run(hr_sliding *conv, const float *x, float *y) {
    hr_slide *whole = &conv->whole;
    const hr_binding *binding = conv->finish.binding;
    if (!conv->filter.source->is_constant) {
        pack_weights(conv, binding->in[1]->data, binding->scratch);
        whole->weights = binding->scratch;
    }
    whole->x = x;
    whole->y = y;
    int64_t outputs =
        conv->task_lines * whole->across.out * hr_min(conv->task_channels, whole->channels);
    hr_parallel_balanced(conv->batch * hr_ceil_div(whole->down.out, conv->task_lines) *
                             hr_ceil_div(whole->channels, conv->task_channels),
                         outputs + hr_cost_of_products(outputs * hr_filter_taps(&conv->filter) *
                                                       whole->group_inputs),
                         run_tasks, conv);
}

/* Follows the table `unrolled` in routines/slide.c: only those windows beat the direct way. */
static bool has_unrolled_window(const hr_node *node, int64_t inputs, int64_t outputs) {
    const hr_shape *w = &hr_conv_weights(node)->tensor.shape;
    const int64_t kernel = w->dims[w->rank - 1];
    const bool is_dense = hr_window_has_only(node, "strides", 1),
               is_halving = hr_window_has_only(node, "strides", 2) && !is_dense &&
                            hr_window_has_only(node, "dilations", 1);
    if (kernel == 3) return is_dense || is_halving;
    return source_of(inputs, outputs, hr_simd_routines()->lanes) == HR_SHARED_CHANNELS &&
           ((kernel == 5 && is_dense) || (kernel == 7 && is_halving));
}

static bool has_few_inputs(const hr_node *node) {
    const hr_shape *w = &hr_conv_weights(node)->tensor.shape;
    if (!hr_node_is(node, "Conv") || w->rank > 4 || !hr_shape_is_known(w)) return false;
    const int lanes = hr_simd_routines()->lanes;
    const int64_t groups = hr_attr_int(node, "group", 1), inputs = w->dims[1],
                  outputs = w->dims[0] / groups;
    if (!has_unrolled_window(node, inputs, outputs)) return false;
    if (groups == 1)
        return inputs <= FIRST_LAYER_INPUTS && outputs >= lanes && outputs % lanes == 0;
    return inputs <= WIDEST_GROUP &&
           (outputs % lanes == 0 || source_of(inputs, outputs, lanes) == HR_GROUPS_OF_FOUR);
}

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (hr_node_is(node, "ConvGradInput") && !hr_window_has_only(node, "strides", 1)) return false;
    return (hr_is_depthwise(node) || has_few_inputs(node)) && hr_conv_claim(step, false);
}

static void lay_out(hr_step *step) {
    hr_format given = step->inputs[0].format;
    hr_conv_lay_out(step);
    if (hr_attr_int(step->nodes[0], "group", 1) == 1 && !given.block)
        step->inputs[0].format = given;
    step->inputs[0].takes_gaps = true;
    hr_finish_leave_gaps(step);
}

static hr_status reshape(hr_binding *binding) {
    return hr_sliding_prepare(binding, binding->step->params, binding->in[0], binding->state);
}

static hr_status run(const hr_binding *binding) {
    hr_sliding_run(binding->state, binding->in[0]->data, binding->out[0]->data);
    return HR_OK;
}

const hr_kernel hr_simd_sliding_kernel = {
    .name = "simd_sliding",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Conv", "ConvGradInput", NULL},
    .params_size = sizeof(hr_finish_plan),
    .state_size = sizeof(hr_sliding),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
