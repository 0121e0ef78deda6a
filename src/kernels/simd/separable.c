/* A depthwise convolution with the pointwise ones before it (expand) and after it (project). The
 * tensors between them are the widest of a mobile network. Where they would not fit in L2, each
 * thread goes down its lines with only a ring of expanded rows and one depthwise line. */
#include "base/parallel.h"
#include "kernels/simd/depthwise.h"

enum {
    LARGEST_WHOLE = 64 << 10,   /* floats of one picture between the stages */
    LARGEST_WEIGHTS = 32 << 10, /* floats, which each line reads again */
    FEWEST_LINES = 12,          /* per thread, which expands the rows at its borders once more */
    NARROWEST_LINE = 20
};

typedef struct params {
    hr_finish_plan expand, depthwise, project;
    bool expands, projects;
} params;

typedef struct state {
    hr_direct_conv expand, project;
    hr_depthwise depthwise;
    hr_tensor filtered; /* the depthwise result */
    int64_t ring_rows;  /* 0 where the stages run one after the other */
    size_t expanded_bytes,
        part_bytes; /* of scratch: the first buffer, and both; per thread with a ring */
} state;

static bool is_constant_conv(const hr_node *node, const hr_value *input) {
    return hr_node_is(node, "Conv") && node->inputs[0] == input && node->inputs[1]->is_constant &&
           node->inputs[1]->tensor.shape.rank == 4;
}

static bool is_pointwise(const hr_node *conv) {
    return hr_shape_product(&conv->inputs[1]->tensor.shape, 2, 4) == 1 &&
           hr_attr_int(conv, "group", 1) == 1 && hr_conv_has_only(conv, "strides", 1) &&
           hr_conv_has_only(conv, "pads", 0);
}

/* Adds the node that follows as a stage, if it is a convolution of this kind. */
static bool claim_stage(hr_step *step, bool (*is_of_kind)(const hr_node *), bool is_last,
                        hr_finish_plan *plan) {
    hr_node *node = hr_step_follower(step);
    if (!is_constant_conv(node, hr_step_result(step)) || !is_of_kind(node) ||
        step->node_count + 1 + HR_EPILOGUE_OPS > HR_STEP_NODES)
        return false;
    /* Check mode could not tell a tie that fell the other way here from a fault further on. */
    for (int i = 0; i < step->node_count; i++)
        if (hr_node_is(step->nodes[i], "Round")) return false;
    hr_step_add_node(step, node);
    hr_finish_claim(step, hr_node_input(node, 2), 1, is_last, plan);
    return true;
}

static bool accepts(hr_step *step) {
    params *p = step->params;
    hr_node *node = step->nodes[0];
    if (!is_constant_conv(node, node->inputs[0]) || !(is_pointwise(node) || hr_is_depthwise(node)))
        return false;
    if (node->inputs[0]->tensor.dtype != HR_F32 || step->preferred_layout != HR_CHANNELS_LAST)
        return false;
    p->expands = is_pointwise(node);
    hr_step_add_input(step, node->inputs[0]);
    hr_finish_claim(step, hr_node_input(node, 2), 1, false,
                    p->expands ? &p->expand : &p->depthwise);
    if (p->expands && !claim_stage(step, hr_is_depthwise, false, &p->depthwise)) return false;
    p->projects = claim_stage(step, is_pointwise, true, &p->project);
    return p->expands || p->projects;
}

static void lay_out(hr_step *step) {
    const params *p = step->params;
    hr_format format = step->inputs[0].format = step->outputs[0].format =
        hr_channels_last(step->outputs[0].value);
    if (p->expands) hr_finish_lay_out(step, &p->expand, format);
    hr_finish_lay_out(step, &p->depthwise, format);
    if (p->projects) hr_finish_lay_out(step, &p->project, format);
}

static bool goes_by_lines(const state *s, const params *p) {
    const hr_window_axis *down = &s->depthwise.window.axes[1],
                         *across = &s->depthwise.window.axes[2];
    int64_t channels = s->depthwise.finish.columns;
    int64_t pixels = p->expands ? down->in * across->in : down->out * across->out;
    int64_t weights = channels * (s->expand.group_channels + s->project.finish.columns);
    return pixels * channels > LARGEST_WHOLE && weights <= LARGEST_WEIGHTS &&
           across->in >= NARROWEST_LINE &&
           s->filtered.shape.dims[0] * down->out >= (int64_t)FEWEST_LINES * hr_thread_count();
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    const hr_call *depthwise = &binding->calls[p->depthwise.node];
    s->filtered = hr_tensor_describe(HR_F32, &depthwise->out[0]->shape, NULL);
    hr_tensor_set_format(&s->filtered, binding->step->outputs[0].format);
    if (p->expands) HR_TRY(hr_direct_conv_prepare(binding, &p->expand, binding->in[0], &s->expand));
    HR_TRY(hr_depthwise_prepare(binding, &p->depthwise, &s->depthwise));
    if (p->projects)
        HR_TRY(hr_direct_conv_prepare(binding, &p->project, &s->filtered, &s->project));

    const hr_window_axis *down = &s->depthwise.window.axes[1],
                         *across = &s->depthwise.window.axes[2];
    int64_t batch = s->filtered.shape.dims[0],
            pixel_bytes = s->depthwise.finish.columns * (int64_t)sizeof(float);
    if (goes_by_lines(s, p))
        s->ring_rows = hr_min((down->kernel - 1) * down->dilation + 1, down->in);
    s->expanded_bytes = p->expands
                            ? hr_align((size_t)((s->ring_rows ? s->ring_rows : batch * down->in) *
                                                across->in * pixel_bytes))
                            : 0;
    s->part_bytes = s->expanded_bytes +
                    (p->projects ? hr_align((size_t)((s->ring_rows ? 1 : batch * down->out) *
                                                     across->out * pixel_bytes))
                                 : 0);
    binding->scratch_bytes = s->part_bytes * (size_t)(s->ring_rows ? hr_thread_count() : 1);
    binding->implementation = s->ring_rows ? "by lines" : "whole";
    return HR_OK;
}

static void run_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->depthwise.finish.binding;
    const params *p = binding->step->params;
    const hr_window_axis *down = &s->depthwise.window.axes[1],
                         *across = &s->depthwise.window.axes[2];
    const int64_t in_row = across->in * binding->in[0]->shape.dims[1],
                  out_row = across->out * binding->out[0]->shape.dims[1];
    float *ring = hr_thread_scratch(binding, s->part_bytes, thread),
          *filtered = ring + s->expanded_bytes / sizeof(float);
    int64_t next_row = 0; /* of this picture, to be expanded */
    for (int64_t line = begin; line < end; line++) {
        int64_t first_row = line / down->out * down->in,
                top = line % down->out * down->stride - down->pad_begin;
        const float *x = (const float *)binding->in[0]->data + first_row * in_row;
        float *y = (float *)binding->out[0]->data + line * out_row;
        next_row = hr_max(line % down->out ? next_row : 0, top);
        for (; p->expands &&
               next_row < hr_min(top + (down->kernel - 1) * down->dilation + 1, down->in);
             next_row++)
            hr_pointwise_pixels(&s->expand, x + next_row * in_row,
                                ring +
                                    next_row % s->ring_rows * across->in * s->expand.finish.columns,
                                (first_row + next_row) * across->in, across->in);
        hr_depthwise_line(&s->depthwise, p->expands ? ring : x,
                          p->expands ? s->ring_rows : down->in, line, p->projects ? filtered : y);
        if (p->projects)
            hr_pointwise_pixels(&s->project, filtered, y, line * across->out, across->out);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    if (s->ring_rows) {
        hr_parallel_for(s->filtered.shape.dims[0] * s->filtered.shape.dims[2], LARGEST_WHOLE,
                        run_lines, s);
        return HR_OK;
    }
    float *y = binding->out[0]->data;
    s->filtered.data = p->projects ? (char *)binding->scratch + s->expanded_bytes : (char *)y;
    if (p->expands) hr_direct_conv_run(&s->expand, binding->in[0], binding->scratch);
    hr_depthwise_run(&s->depthwise, p->expands ? binding->scratch : binding->in[0]->data,
                     s->filtered.data);
    if (p->projects) hr_direct_conv_run(&s->project, &s->filtered, y);
    return HR_OK;
}

const hr_kernel hr_simd_separable_kernel = {
    "simd_separable", HR_PROVIDER_SIMD, (const char *const[]){"Conv", NULL},
    sizeof(params),   sizeof(state),    accepts,
    lay_out,          reshape,          run};
