/* Convolutions, transposed or not, from many channels into a few, which would leave most of a
 * vector of channels empty. Here vectors run along the width. A GEMM gives each column of taps its
 * own line of sums, and those lines are then shifted and added. */
#include "base/parallel.h"
#include "kernels/simd/conv.h"

enum {
    FEWEST_INPUTS = 8,
    MOST_OUTPUTS = 4,
    MOST_COLUMNS = 24, /* outputs times phases, above which those fill vectors well enough */
    WIDEST_STRIP = 512,
    LARGEST_ROOM = 1 << 26 /* floats */
};

typedef struct state {
    hr_bound_eltwise epilogue;
    hr_filter filter;
    const float *weights; /* [plane and row of taps][output][column of taps][input] */
    hr_weights line;      /* of the input, as the right operand */
    /* Output `phases * j + p` of a strip reads inputs from `first + j` to `span` after that. */
    int64_t phases, first, span;
    int64_t *starts, *offsets; /* by phase, its first tap; and by tap, where it lies in the sums */
    float *ones;
    int64_t strip, strips, pitch; /* the first counts values of j */
    int64_t ring, slots;          /* packed lines of one plane, and of all */
    size_t slot_bytes, thread_bytes;
} state;

/* One strip of the result, on one thread. */
typedef struct task {
    const state *s;
    int64_t strip, begin, end; /* the last two are its columns of the input */
    float *sums, *phase;
    int64_t *held; /* by slot, its line of the input, or -1 */
    char *packed;
} task;

static bool accepts(hr_step *step) {
    hr_node *node = step->nodes[0];
    const hr_shape *w = &node->inputs[1]->tensor.shape;
    const bool is_transposed = hr_is_transposed(node);
    const int64_t *strides = NULL, count = hr_attr_ints(node, "strides", &strides);
    if (!node->inputs[1]->is_constant || hr_attr_int(node, "group", 1) != 1 ||
        w->dims[!is_transposed] < FEWEST_INPUTS || w->dims[is_transposed] > MOST_OUTPUTS ||
        (!is_transposed && count > 0 && strides[count - 1] != 1) || !hr_simd_takes_images(step))
        return false;
    double columns = (double)w->dims[is_transposed];
    for (int64_t i = 0; is_transposed && i < count; i++) columns *= (double)strides[i];
    if (columns > MOST_COLUMNS) return false;
    hr_step_add_input(step, node->inputs[0]);
    if (hr_node_input(node, 2)) hr_step_add_input(step, node->inputs[2]);
    hr_claim_epilogue(step, NULL, w->rank - 1, 0, step->params);
    return true;
}

static void lay_out(hr_step *step) {
    hr_want_unblocked(&step->inputs[0]);
    if (hr_node_input(step->nodes[0], 2)) step->inputs[1].format = HR_ROW_MAJOR_FORMAT;
    hr_lay_out_eltwise(step, step->params, HR_ROW_MAJOR_FORMAT);
}

static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const hr_weights_view *view = packing->detail;
    const hr_view_axis axes[] = {view->depth[0], view->depth[1], view->columns[HR_INNER],
                                 view->depth[2], view->depth[HR_INNER]};
    hr_tensor from = {.data = sources[0]->data, .dtype = HR_F32, .shape.rank = HR_COUNT_OF(axes)};
    for (int i = 0; i < HR_COUNT_OF(axes); i++) {
        from.shape.dims[i] = axes[i].size;
        from.strides[i] = axes[i].step;
    }
    const hr_tensor to = hr_tensor_describe(HR_F32, &from.shape, packed);
    hr_tensor_copy(&to, &from);
    return HR_OK;
}

static int64_t row_count(const state *s) {
    return hr_filter_outputs(&s->filter) * s->filter.window.axes[2].kernel;
}

static hr_status plan_strips(state *s) {
    const hr_window_axis *axes = s->filter.window.axes, *across = &axes[2];
    const hr_simd *simd = s->epilogue.simd;
    const int64_t reach = (across->kernel - 1) * across->dilation,
                  inputs = hr_filter_inputs(&s->filter);
    const bool is_transposed = s->filter.is_transposed;
    s->phases = across->stride;
    s->first =
        is_transposed ? hr_floor_div(across->pad_begin - reach, s->phases) : -across->pad_begin;
    s->span = is_transposed ? hr_floor_div(across->pad_begin + s->phases - 1, s->phases) - s->first
                            : reach;
    s->ring =
        hr_min((axes[1].kernel - 1) * axes[1].dilation / (is_transposed ? axes[1].stride : 1) + 1,
               axes[1].in);
    s->slots = axes[0].kernel * s->ring;
    const int64_t width = hr_ceil_div(across->out, s->phases),
                  fitting = simd->caches.l2 / 16 / inputs / s->slots & -HR_WIDEST_PANEL;
    s->strip = hr_min(
        width, hr_max(hr_clamp(fitting, HR_WIDEST_PANEL, WIDEST_STRIP) - s->span, 4 * s->span));
    s->strips = hr_ceil_div(width, s->strip);
    s->pitch = hr_skewed_pitch(s->strip + s->span);
    if ((double)s->pitch * (double)(row_count(s) + s->slots * inputs) > LARGEST_ROOM)
        return hr_fail(HR_UNSUPPORTED, "the window is too large");
    s->line = hr_describe_weights(simd, HR_GEMM_F32, inputs, s->strip + s->span, 1);
    s->slot_bytes = hr_align(hr_weights_bytes(simd, &s->line));
    s->thread_bytes = (size_t)((row_count(s) + 1) * s->pitch) * sizeof(float) +
                      (size_t)s->slots * s->slot_bytes +
                      hr_align((size_t)s->slots * sizeof(int64_t));
    return HR_OK;
}

static hr_status list_taps(hr_pool *pool, state *s) {
    const int64_t kernel = s->filter.window.axes[2].kernel;
    s->starts = hr_pool_alloc(pool, s->phases + 1, sizeof *s->starts);
    s->offsets = hr_pool_alloc(pool, kernel, sizeof *s->offsets);
    s->ones = hr_pool_alloc(pool, kernel, sizeof *s->ones);
    if (!s->starts || !s->offsets || !s->ones) return HR_NO_MEMORY;
    for (int64_t phase = 0, count = 0, column; phase < s->phases; s->starts[++phase] = count)
        for (int64_t tap = 0; tap < kernel; tap++) {
            s->ones[tap] = 1;
            if (hr_find_tap(&s->filter, 2, phase, tap, &column))
                s->offsets[count++] = tap * s->pitch + column - s->first;
        }
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    HR_TRY(hr_filter_of(binding->calls, &s->filter));
    HR_TRY(plan_strips(s));
    HR_TRY(list_taps(binding->pool, s));
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
    const hr_packing packing = {.name = "rows of taps",
                                .sources = {s->filter.source},
                                .detail = &s->filter.view,
                                .detail_size = sizeof s->filter.view,
                                .bytes = (size_t)hr_shape_count(&s->filter.source->tensor.shape) *
                                         sizeof(float),
                                .takes_unaligned = true,
                                .fill = pack};
    return hr_binding_pack(binding, &packing, (const void **)&s->weights);
}

/* The task's columns of a line of the input, which a ring keeps for the next lines of the result.
 */
static hr_weights packed_line(const task *t, int64_t image, int64_t plane_tap, int64_t z,
                              int64_t y) {
    const state *s = t->s;
    const hr_tensor *x = s->epilogue.binding->in[0];
    const int rank = x->shape.rank;
    const int64_t slot = plane_tap * s->ring + y % s->ring,
                  offset = image * x->strides[0] + z * x->strides[hr_max(rank - 3, 0)] +
                           y * x->strides[rank - 2];
    hr_weights line = s->line;
    line.columns = t->end - t->begin;
    line.data = t->packed + (size_t)slot * s->slot_bytes;
    if (t->held[slot] == offset) return line;
    t->held[slot] = offset;
    const hr_weights_view view =
        hr_matrix_view(line.depth, x->strides[1], t->end, x->strides[rank - 1]);
    hr_pack_panels(s->epilogue.simd, &view, (const float *)x->data + offset, t->begin, line.columns,
                   line.panel, (float *)line.data);
    return line;
}

/* Over the inputs, and the planes and rows of taps. */
static void multiply_line(const task *t, int64_t image, int64_t plane, int64_t line) {
    const state *s = t->s;
    const hr_window_axis *axes = s->filter.window.axes;
    const int64_t rows = row_count(s), inputs = s->line.depth;
    bool has_sums = false;
    for (int64_t tap = 0, z, y; t->begin < t->end && tap < axes[0].kernel * axes[1].kernel; tap++) {
        if (!hr_tap_reads_input(&s->filter, 0, plane, tap / axes[1].kernel, &z) ||
            !hr_tap_reads_input(&s->filter, 1, line, tap % axes[1].kernel, &y))
            continue;
        const hr_weights b = packed_line(t, image, tap / axes[1].kernel, z, y);
        hr_gemm_block product =
            hr_dense_block(&b, s->weights + tap * rows * inputs, inputs, rows,
                           t->sums + t->begin - (t->strip * s->strip + s->first), s->pitch);
        if (has_sums) hr_accumulate(&product.strip);
        hr_multiply(s->epilogue.simd, &product);
        has_sums = true;
    }
    if (!has_sums) memset(t->sums, 0, (size_t)(rows * s->pitch) * sizeof(float));
}

/* `row` counts the lines of the result. */
static void add_columns(const task *t, int64_t output, int64_t row) {
    const state *s = t->s;
    const hr_binding *binding = s->epilogue.binding;
    const hr_window_axis *across = &s->filter.window.axes[2];
    const int64_t phases = s->phases, column = t->strip * s->strip * phases,
                  columns = hr_min(s->strip * phases, across->out - column);
    const float *bias = hr_node_input(binding->step->nodes[0], 2) ? binding->in[1]->data : NULL;
    float *y = (float *)binding->out[0]->data + row * across->out + column;
    for (int64_t p = 0; p < hr_min(phases, columns); p++) {
        const hr_line_filter sum = {phases > 1 ? t->phase : y,
                                    hr_ceil_div(columns - p, phases),
                                    t->sums + output * across->kernel * s->pitch,
                                    s->offsets + s->starts[p],
                                    s->starts[p + 1] - s->starts[p],
                                    s->ones,
                                    .bias = bias ? bias[output] : 0};
        s->epilogue.simd->filter_line(&sum);
        for (int64_t i = 0; phases > 1 && i < sum.length; i++) y[p + i * phases] = sum.y[i];
    }
    hr_run_epilogue(&s->epilogue, (hr_rows){y, 0, 1}, (hr_region){row, 1, column, columns});
}

static void start_strip(task *t, int64_t strip) {
    const state *s = t->s;
    const int64_t first = strip * s->strip + s->first;
    t->strip = strip;
    t->begin = hr_max(first, 0);
    t->end = hr_min(first + s->strip + s->span, s->filter.window.axes[2].in);
    memset(t->sums, 0, (size_t)(row_count(s) * s->pitch) * sizeof(float));
    for (int64_t i = 0; i < s->slots; i++) t->held[i] = -1;
}

/* An item is a line of a strip. */
static void run_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_window_axis *axes = s->filter.window.axes;
    const int64_t lines = axes[0].out * axes[1].out, outputs = hr_filter_outputs(&s->filter);
    task t = {s, .sums = hr_thread_scratch(s->epilogue.binding, s->thread_bytes, thread)};
    t.phase = t.sums + row_count(s) * s->pitch;
    t.packed = (char *)(t.phase + s->pitch);
    t.held = (int64_t *)(t.packed + (size_t)s->slots * s->slot_bytes);
    for (int64_t item = begin; item < end; item++) {
        const int64_t line = item % lines, image = item / lines / s->strips;
        if (item == begin || line == 0) start_strip(&t, item / lines % s->strips);
        multiply_line(&t, image, line / axes[1].out, line % axes[1].out);
        for (int64_t o = 0; o < outputs; o++)
            add_columns(&t, o, (image * outputs + o) * lines + line);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_window_axis *axes = s->filter.window.axes;
    hr_parallel_for(binding->out[0]->shape.dims[0] * s->strips * axes[0].out * axes[1].out,
                    hr_cost_of_products(s->strip * s->line.depth * (s->slots * row_count(s) + 4)),
                    run_lines, s);
    return HR_OK;
}

const hr_kernel hr_simd_overlap_add_kernel = {
    .name = "simd_overlap_add",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Conv", "ConvTranspose", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
