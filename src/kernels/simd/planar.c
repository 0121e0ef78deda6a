/* Convolutions and pools into too few channels to fill a vector. Their vectors run along the width.
 * A task copies its patch of the input into padded planes, one for each phase of the stride. */
#include "base/parallel.h"
#include "kernels/simd/conv.h"
#include "kernels/simd/stage.h"

enum { MOST_CHANNELS = 3, WIDEST_PATCH = 1024, NARROWEST_PATCH = 64, LARGEST_PATCH = 1 << 24 };
enum { X, WEIGHTS, BIAS };

typedef struct state {
    hr_bound_eltwise epilogue;
    bool is_pool;
    hr_pooling pooling;                    /* of a convolution, only the window */
    int64_t groups, inputs, outputs;       /* channels are per group */
    int64_t lines, columns, bands, strips; /* of a patch, and how many an image has each way */
    int64_t pitch, rows;                   /* of a plane of the copy: [input][phase][row] */
    int64_t taps, *offsets;
    bool is_separable;      /* a large pool goes across into a further plane, and then down that */
    float *ones, *divisors; /* of an average: its weights, and by column */
    size_t thread_bytes;
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *y = &node->outputs[0]->tensor.shape;
    if (y->rank > 4 || y->dims[1] < 0 || y->dims[1] > MOST_CHANNELS || node->output_count > 1 ||
        !hr_simd_takes_images(step))
        return false;
    for (int i = 0; i < node->input_count && node->inputs[i]; i++)
        hr_step_add_input(step, node->inputs[i]);
    hr_claim_epilogue(step, NULL, y->rank - 1, 0, step->params);
    return true;
}

static void lay_out(hr_step *step) {
    hr_want_unblocked(&step->inputs[X]);
    for (int i = WEIGHTS; hr_node_input(step->nodes[0], i); i++)
        step->inputs[i].format = HR_ROW_MAJOR_FORMAT;
    hr_lay_out_eltwise(step, step->params, HR_ROW_MAJOR_FORMAT);
}

static int64_t reach_of(const hr_window_axis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

static hr_status plan_patches(hr_binding *binding, state *s) {
    const hr_window_axis *down = &s->pooling.window.axes[1], *across = &s->pooling.window.axes[2];
    const int64_t room = s->epilogue.simd->caches.l2 / 16 / s->inputs / across->stride; /* floats */
    s->columns = hr_even_part(across->out,
                              hr_clamp(room / reach_of(down) / 2, NARROWEST_PATCH, WIDEST_PATCH));
    s->pitch = hr_skewed_pitch(s->columns + reach_of(across) / across->stride);
    s->lines =
        hr_even_part(down->out, hr_clamp((room / s->pitch - reach_of(down)) / down->stride, 1, 32));
    s->rows = (s->lines - 1) * down->stride + reach_of(down);
    s->strips = hr_ceil_div(across->out, s->columns);
    s->bands = hr_ceil_div(down->out, s->lines);
    if (s->rows > LARGEST_PATCH / s->pitch / across->stride / s->inputs)
        return hr_fail(HR_UNSUPPORTED, "the window is too large");
    s->is_separable = s->is_pool && down->kernel * across->kernel >
                                        2 * (down->stride * across->kernel + down->kernel);
    s->taps =
        s->is_separable ? across->kernel + down->kernel : s->inputs * down->kernel * across->kernel;
    if (!(s->offsets = hr_pool_alloc(binding->pool, s->taps, sizeof *s->offsets)))
        return HR_NO_MEMORY;
    for (int64_t i = 0; i < s->taps; i++) {
        const int64_t x = i % across->kernel * across->dilation,
                      y = i / across->kernel % down->kernel * down->dilation,
                      plane =
                          i / across->kernel / down->kernel * across->stride + x % across->stride;
        s->offsets[i] = (plane * s->rows + y) * s->pitch + x / across->stride;
    }
    for (int64_t i = 0; s->is_separable && i < down->kernel; i++)
        s->offsets[across->kernel + i] = (across->stride * s->rows + i * down->dilation) * s->pitch;
    s->thread_bytes = hr_align(
        (size_t)(((s->inputs * across->stride + s->is_separable) * s->rows + 1) * s->pitch) *
        sizeof(float));
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_node *node = binding->step->nodes[0];
    hr_filter filter;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    if (!(s->is_pool = node->input_count == 1)) {
        HR_TRY(hr_filter_of(binding->calls, &filter));
        s->pooling.window = filter.window;
        s->groups = filter.groups;
        s->inputs = hr_filter_inputs(&filter);
        s->outputs = hr_filter_outputs(&filter);
        return plan_patches(binding, s);
    }
    HR_TRY(hr_pooling_of(node, &binding->in[X]->shape, &s->pooling));
    s->groups = binding->in[X]->shape.dims[1];
    s->inputs = s->outputs = 1;
    HR_TRY(plan_patches(binding, s));
    HR_TRY(hr_find_divisors(binding->pool, &s->pooling, &s->divisors));
    if (!(s->ones = hr_pool_alloc(binding->pool, s->taps, sizeof(float)))) return HR_NO_MEMORY;
    for (int64_t i = 0; i < s->taps; i++) s->ones[i] = 1;
    return HR_OK;
}

/* Of outputs `r`, whose rows are lines. */
static void copy_patch(const state *s, int64_t image, int64_t group, hr_region r, float *copy) {
    const hr_tensor *x = s->epilogue.binding->in[X];
    const hr_window_axis *down = &s->pooling.window.axes[1], *across = &s->pooling.window.axes[2];
    const int64_t top = r.row * down->stride - down->pad_begin,
                  left = r.column * across->stride - across->pad_begin, first_row = hr_max(top, 0),
                  rows = hr_min(top + s->rows, down->in) - first_row,
                  width = r.columns + (reach_of(across) - 1) / across->stride,
                  plane = s->rows * s->pitch, line_step = x->shape.rank == 4 ? x->strides[2] : 0,
                  step = x->strides[x->shape.rank - 1];
    const float filler = s->is_pool && s->pooling.mode == HR_POOLING_MAX ? -__builtin_inff() : 0;
    if (left < 0 || left + width * across->stride > across->in || rows < s->rows)
        for (int64_t i = 0, size = s->inputs * across->stride * plane; i < size; i++)
            copy[i] = filler;
    for (int64_t phase = 0; phase < across->stride && rows > 0; phase++) {
        const int64_t first = hr_ceil_div(hr_max(-left - phase, 0), across->stride),
                      end = hr_min(
                          hr_ceil_div(hr_max(across->in - left - phase, 0), across->stride), width);
        if (first >= end) continue;
        const hr_shape shape = {3, {s->inputs, rows, end - first}};
        const hr_tensor from = {.data = (float *)x->data + image * x->strides[0] +
                                        group * s->inputs * x->strides[1] + first_row * line_step +
                                        (left + phase + first * across->stride) * step,
                                .dtype = HR_F32,
                                .shape = shape,
                                .strides = {x->strides[1], line_step, across->stride * step}},
                        to = {.data = copy + phase * plane + (first_row - top) * s->pitch + first,
                              .dtype = HR_F32,
                              .shape = shape,
                              .strides = {across->stride * plane, s->pitch, 1}};
        hr_simd_copy(&to, &from);
    }
}

static void filter_line(const state *s, int64_t channel, int64_t line, int64_t column,
                        hr_line_filter f) {
    const hr_simd *simd = s->epilogue.simd;
    hr_tensor *const *in = s->epilogue.binding->in;
    const bool is_average = s->is_pool && s->pooling.mode != HR_POOLING_MAX;
    if (hr_node_input(s->epilogue.binding->step->nodes[0], BIAS))
        f.bias = ((const float *)in[BIAS]->data)[channel];
    f.weights = is_average   ? s->ones
                : s->is_pool ? NULL
                             : (const float *)in[WEIGHTS]->data + channel * s->taps;
    f.divisors = is_average ? s->divisors + column : NULL;
    if (is_average) f.row_divisor = (float)hr_pooling_span_of(&s->pooling, 1, line).divisor;
    simd->filter_line(&f);
}

static void pool_across(const state *s, hr_region r, float *copy) {
    const hr_window_axis *down = &s->pooling.window.axes[1], *across = &s->pooling.window.axes[2];
    for (int64_t row = 0; row < hr_lines_read(down, r.rows); row++)
        s->epilogue.simd->filter_line(&(hr_line_filter){
            copy + (across->stride * s->rows + row) * s->pitch, r.columns, copy + row * s->pitch,
            s->offsets, across->kernel, s->pooling.mode == HR_POOLING_MAX ? NULL : s->ones});
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->epilogue.binding;
    const hr_window_axis *down = &s->pooling.window.axes[1], *across = &s->pooling.window.axes[2];
    float *copy = hr_thread_scratch(binding, s->thread_bytes, thread);
    for (int64_t task = begin; task < end; task++) {
        const int64_t plane = task / s->strips / s->bands,
                      line = task / s->strips % s->bands * s->lines,
                      column = task % s->strips * s->columns;
        const hr_region r = {line, hr_min(s->lines, down->out - line), column,
                             hr_min(s->columns, across->out - column)};
        copy_patch(s, plane / s->groups, plane % s->groups, r, copy);
        const int64_t taps_done = s->is_separable ? across->kernel : 0;
        if (s->is_separable) pool_across(s, r, copy);
        for (int64_t i = 0; i < r.rows * s->outputs; i++) {
            const int64_t channel = plane * s->outputs + i % s->outputs, own = i / s->outputs,
                          row = channel * down->out + line + own;
            float *y = (float *)binding->out[0]->data + row * across->out + column;
            filter_line(s, channel % (s->groups * s->outputs), line + own, column,
                        (hr_line_filter){y, r.columns, copy + own * down->stride * s->pitch,
                                         s->offsets + taps_done, s->taps - taps_done});
            hr_run_epilogue(&s->epilogue, (hr_rows){y, 0, 1},
                            (hr_region){row, 1, column, r.columns});
        }
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(binding->out[0]->shape.dims[0] * s->groups * s->bands * s->strips,
                    hr_cost_of_products(s->lines * s->columns * s->outputs * (s->taps + 4)),
                    run_tasks, s);
    return HR_OK;
}

const hr_kernel hr_simd_planar_kernel = {
    .name = "simd_planar",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Conv", "MaxPool", "AveragePool", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
