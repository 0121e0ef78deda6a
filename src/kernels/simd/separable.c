/* A depthwise convolution with the pointwise ones before it (expand) and after it (project). The
 * tensors between them are the widest of a mobile network. The first is made a panel of channels at
 * a time, in a ring of rows, and the second in bands of lines, so neither leaves the core's
 * caches. */
#include "base/parallel.h"
#include "kernels/simd/direct.h"
#include "kernels/simd/sliding.h"

enum {
    RING_FLOATS = 16 << 10, /* one that fits L1 would lose more by its short calls */
    BAND_FLOATS = 40 << 10,
    FEWEST_BAND_PIXELS = 96, /* for each band reads all the weights */
    FEWEST_LINES = 12        /* per thread, which expands the rows at its borders once more */
};

typedef struct params {
    hr_finish_plan expand, depthwise, project;
    bool expands, projects;
} params;

typedef struct state {
    hr_direct_conv expand, project;
    hr_sliding depthwise;
    hr_tensor filtered; /* the depthwise result */
    int64_t band_lines; /* 0 where threads share out the panels of whole pictures */
    int64_t panels, panel_width, ring_rows, ring_size;
    size_t thread_bytes;
} state;

static bool is_depthwise(const hr_node *node, const hr_value *input) {
    return hr_is_constant_conv(node, input) && hr_is_depthwise(node);
}

/* Adds the node that follows as a stage, if it is a convolution of this kind. */
static bool claim_stage(hr_step *step, bool (*is_of_kind)(const hr_node *, const hr_value *input),
                        bool is_last, hr_finish_plan *plan) {
    hr_node *node = hr_step_follower(step);
    if (!is_of_kind(node, hr_step_result(step)) ||
        step->node_count + 1 + HR_EPILOGUE_OPS > HR_STEP_NODES)
        return false;
    /* Check mode could not tell a tie that fell the other way here from a fault further on. */
    for (int i = 0; i < step->node_count; i++)
        if (hr_node_is(step->nodes[i], "Round")) return false;
    hr_step_add_node(step, node);
    hr_finish_claim(step, hr_node_input(node, 2), 1, is_last, plan);
    return true;
}

/* Whether what follows is better off as the expansion of another depthwise convolution. */
static bool precedes_expansion(const hr_step *step) {
    const hr_node *pointwise = hr_step_follower(step);
    if (!hr_is_pointwise(pointwise, hr_step_result(step))) return false;
    const hr_value *result = pointwise->outputs[0];
    const hr_node *next = hr_value_sole_user(result);
    for (int i = 0; next && i < HR_EPILOGUE_OPS && (next->op->flags & HR_OP_ELEMENTWISE); i++)
        next = hr_value_sole_user(result = next->outputs[0]);
    return is_depthwise(next, result);
}

static bool accepts(hr_step *step) {
    params *p = step->params;
    hr_node *node = step->nodes[0];
    p->expands = hr_is_pointwise(node, node->inputs[0]);
    if (!p->expands && !is_depthwise(node, node->inputs[0])) return false;
    if (node->inputs[0]->tensor.dtype != HR_F32 || step->preferred_layout != HR_CHANNELS_LAST)
        return false;

    hr_step_add_input(step, node->inputs[0]);
    hr_finish_claim(step, hr_node_input(node, 2), 1, false,
                    p->expands ? &p->expand : &p->depthwise);
    if (p->expands && !claim_stage(step, is_depthwise, false, &p->depthwise)) return false;
    p->projects =
        !precedes_expansion(step) && claim_stage(step, hr_is_pointwise, true, &p->project);
    return p->expands || p->projects;
}

static void lay_out(hr_step *step) {
    const params *p = step->params;
    hr_format format = step->inputs[0].format = step->outputs[0].format =
        hr_channels_last(step->outputs[0].value);
    if (p->expands) hr_finish_lay_out(step, &p->expand, format);
    hr_finish_lay_out(step, &p->depthwise, format);
    if (p->projects) hr_finish_lay_out(step, &p->project, format);
    hr_finish_leave_gaps(step);
}

static int64_t window_rows(const hr_window_axis *down) {
    return (down->kernel - 1) * down->dilation + 1;
}

static void plan_rings(state *s) {
    const hr_slide *whole = &s->depthwise.whole;
    s->panel_width = hr_min(hr_panel_width(s->expand.finish.simd), whole->channels);
    s->panels = hr_ceil_div(whole->channels, s->panel_width);
    int64_t row = whole->across.in * s->panel_width;
    s->ring_rows = hr_min(hr_max(RING_FLOATS / row, window_rows(&whole->down)), whole->down.in);
    s->ring_size = hr_round_up(s->ring_rows * row, HR_WIDEST_PANEL);
}

/* Returns 0 where there are too few lines, or too few pixels in a picture, to go by lines. */
static int64_t choose_band(const state *s) {
    const hr_slide *whole = &s->depthwise.whole;
    const int64_t height = whole->down.out, width = whole->across.out, batch = s->depthwise.batch;
    int64_t lines =
        hr_max(BAND_FLOATS / (width * whole->channels), hr_ceil_div(FEWEST_BAND_PIXELS, width));
    if (batch * height < FEWEST_LINES * hr_thread_count() && s->panels != 1) return 0;
    if (height * width < 2 * FEWEST_BAND_PIXELS && batch > 1) return 0;
    return hr_even_part(height, lines);
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    const hr_call *depthwise = &binding->calls[p->depthwise.node];
    s->filtered = hr_tensor_describe(HR_F32, &depthwise->out[0]->shape, NULL);
    hr_tensor_set_format(&s->filtered, binding->step->outputs[0].format);
    if (p->expands) HR_TRY(hr_direct_conv_prepare(binding, &p->expand, binding->in[0], &s->expand));
    HR_TRY(hr_sliding_prepare(binding, &p->depthwise, binding->in[0], &s->depthwise));
    if (p->projects)
        HR_TRY(hr_direct_conv_prepare(binding, &p->project, &s->filtered, &s->project));
    if (p->expands) plan_rings(s);

    s->band_lines = choose_band(s);
    int64_t band =
        p->projects ? s->band_lines * s->filtered.shape.dims[3] * s->filtered.shape.dims[1] : 0;
    s->thread_bytes =
        hr_align((size_t)(s->ring_size * (s->band_lines ? s->panels : 1) + band) * sizeof(float));
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count() +
                             (p->projects && !s->band_lines ? hr_tensor_bytes(&s->filtered) : 0);
    binding->implementation = s->band_lines ? "by lines" : "by channels";
    return HR_OK;
}

/* Some lines of a picture, and the next row of it that the rings lack. */
typedef struct band {
    int64_t picture, first_line, end_line, next_row;
    float *y;
} band;

static void expand_rows(const state *s, int64_t picture, int64_t row, int64_t rows, int64_t channel,
                        hr_rows to) {
    const hr_finish *finish = &s->expand.finish;
    const hr_slide *whole = &s->depthwise.whole;
    const int64_t pixel = (picture * whole->down.in + row) * whole->across.in;
    hr_product product = s->expand.product;
    product.rows = rows * whole->across.in;
    product.columns = hr_min(s->panel_width, whole->channels - channel);
    product.a = (const float *)finish->binding->in[0]->data + pixel * product.a_pitch;
    product.b = s->expand.weights + channel * product.depth;
    product.next_b =
        channel + product.columns < whole->channels ? product.b + product.panel_stride : NULL;
    product.c = to.data;
    product.c_pitch = to.pitch;
    product.store = hr_finish_store(finish, pixel, channel);
    finish->simd->multiply(&product);
    hr_finish_block(finish, to, pixel, product.rows, channel, product.columns);
}

/* Expands and filters one panel of a band. Returns the next row that its ring lacks. */
static int64_t filter_panel(const state *s, band b, int64_t panel, float *ring) {
    hr_slide part = s->depthwise.whole;
    const hr_window_axis *down = &part.down;
    const int64_t channel = panel * s->panel_width, reach = window_rows(down) - down->pad_begin;
    const int64_t end_row = hr_min((b.end_line - 1) * down->stride + reach, down->in);
    part.x = ring;
    part.x_pitch = s->panel_width;
    part.x_row_pitch = part.across.in * s->panel_width;
    part.ring_rows = s->ring_rows;
    part.channels = hr_min(s->panel_width, part.channels - channel);
    for (int64_t line = b.first_line; line < b.end_line; line += part.lines) {
        int64_t top = hr_max(line * down->stride - down->pad_begin, 0),
                filled = hr_min(top + s->ring_rows, end_row);
        for (b.next_row = hr_max(b.next_row, top); b.next_row < filled;) {
            int64_t place = b.next_row % s->ring_rows,
                    rows = hr_min(filled - b.next_row, s->ring_rows - place);
            expand_rows(s, b.picture, b.next_row, rows, channel,
                        (hr_rows){ring + place * part.x_row_pitch, part.x_pitch, 1});
            b.next_row += rows;
        }
        int64_t end_line = filled == end_row ? b.end_line : (filled - reach) / down->stride + 1;
        part.first_line = line;
        part.lines = hr_min(end_line - line, HR_MOST_SLIDE_LINES);
        part.y = b.y + (line - b.first_line) * part.across.out * part.y_pitch + channel;
        hr_sliding_part(&s->depthwise, &part, b.picture, channel);
    }
    return b.next_row;
}

static void run_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->depthwise.finish.binding;
    const params *p = binding->step->params;
    const int64_t height = s->depthwise.whole.down.out, width = s->depthwise.whole.across.out;
    float *rings = hr_thread_scratch(binding, s->thread_bytes, thread);
    for (int64_t line = begin, lines, next_row = 0; line < end; line += lines) {
        int64_t first = line % height, left = hr_min(end - line, height - first);
        float *y = (float *)binding->out[0]->data + line * width * binding->out[0]->strides[3];
        lines = hr_even_part(left, s->band_lines);
        band b = {line / height, first, first + lines, first ? next_row : 0,
                  p->projects ? rings + s->panels * s->ring_size : y};
        for (int64_t panel = 0; panel < s->panels; panel++)
            next_row = filter_panel(s, b, panel, rings + panel * s->ring_size);
        if (!p->expands)
            hr_sliding_lines(&s->depthwise, binding->in[0]->data, b.picture, first, lines, b.y);
        if (p->projects) hr_pointwise_pixels(&s->project, b.y, y, line * width, lines * width);
    }
}

static void run_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    float *ring = hr_thread_scratch(s->depthwise.finish.binding, s->thread_bytes, thread);
    const int64_t pixels = s->filtered.shape.dims[2] * s->filtered.shape.dims[3];
    for (int64_t task = begin; task < end; task++) {
        int64_t picture = task / s->panels;
        band b = {picture, 0, s->filtered.shape.dims[2], 0,
                  (float *)s->filtered.data +
                      picture * pixels * hr_finish_pitch(&s->depthwise.finish)};
        filter_panel(s, b, task % s->panels, ring);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    const hr_slide *whole = &s->depthwise.whole;
    const int64_t lines = s->depthwise.batch * whole->down.out;
    const int64_t line_cost =
        hr_cost_of_products(whole->across.out * whole->channels *
                            (hr_filter_taps(&s->depthwise.filter) + s->expand.group_channels +
                             s->project.finish.columns));
    if (s->band_lines) {
        hr_parallel_for(lines, line_cost, run_lines, s);
        return HR_OK;
    }
    float *y = binding->out[0]->data;
    s->filtered.data =
        p->projects ? hr_thread_scratch(binding, s->thread_bytes, hr_thread_count()) : y;
    if (p->expands)
        hr_parallel_balanced(s->depthwise.batch * s->panels,
                             line_cost * whole->down.out / s->panels + 1, run_panels, s);
    else
        hr_sliding_run(&s->depthwise, binding->in[0]->data, s->filtered.data);
    if (p->projects) hr_direct_conv_run(&s->project, &s->filtered, y);
    return HR_OK;
}

const hr_kernel hr_simd_separable_kernel = {
    .name = "simd_separable",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Conv", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
