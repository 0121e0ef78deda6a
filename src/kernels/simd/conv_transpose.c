/* Transposed convolution, and the data gradient of a strided one. Each set of phases (see
 * hr_phases) is one GEMM, whose columns are the phases' channels side by side, so that even one
 * channel fills the vectors. Its blocks are then scattered to their pixels. */
#include "base/parallel.h"
#include "kernels/simd/conv.h"

enum { MOST_PARTS = 256, WIDEST_WHOLE_ROW = 256, SHORTEST_COPY = 8 };

typedef struct state state;

typedef struct part {
    const state *state;
    hr_phases phases[HR_MAX_SPATIAL];
    hr_im2col im2col;
    hr_gemm gemm;
    float *bias; /* for each column of each group */
    struct part *next;
} part;

struct state {
    hr_bound_eltwise epilogue;
    hr_filter filter;
    part *parts;
    int part_count;
    int64_t phase_count; /* that some tap reaches */
    bool has_holes;      /* which none does */
};

static bool accepts(hr_step *step) {
    if (hr_node_is(step->nodes[0], "ConvGradInput") &&
        hr_window_has_only(step->nodes[0], "strides", 1))
        return false;
    return hr_claim_conv(step, HR_HEAD_CLAMPS, step->params);
}

/* `count` runs of `length` floats, which lie `step` apart from `start` on in a line of `size`. */
static void copy_runs(float *line, int64_t size, int64_t start, int64_t step, hr_rows from,
                      int64_t count, int64_t length) {
    for (int64_t i = 0; length < SHORTEST_COPY && i < length; i++) {
        const int64_t first = start + i < 0 ? hr_ceil_div(-start - i, step) : 0,
                      end = hr_min(count, hr_ceil_div(hr_max(size - start - i, 0), step));
        for (int64_t r = first; r < end; r++)
            line[start + r * step + i] = from.data[r * from.pitch + i];
    }
    for (int64_t r = 0; length >= SHORTEST_COPY && r < count; r++, start += step) {
        const int64_t first = hr_max(-start, 0), end = hr_min(length, size - start);
        if (first < end)
            memcpy(line + start + first, from.data + r * from.pitch + first,
                   (size_t)(end - first) * sizeof(float));
    }
}

/* Some rows of one line of windows, and columns that lie side by side in the result. */
static void scatter_runs(const part *p, int64_t group, hr_rows sums, hr_region r) {
    const state *s = p->state;
    const hr_window_axis *axes = s->filter.window.axes, *own = p->im2col.window.axes;
    const int64_t outputs = hr_filter_outputs(&s->filter), channels = s->epilogue.columns;
    int64_t at[HR_MAX_SPATIAL], window = r.row, phase = r.column / outputs;
    for (int i = HR_MAX_SPATIAL - 1; i >= 0; i--) {
        at[i] = p->phases[i].first_output + window % own[i].out * axes[i].stride +
                phase % p->phases[i].count;
        window /= own[i].out;
        phase /= p->phases[i].count;
        if (i < 2 && (at[i] < 0 || at[i] >= axes[i].out)) return;
    }
    const int64_t pixel = ((window * axes[0].out + at[0]) * axes[1].out + at[1]) * axes[2].out;
    float *line = (float *)s->epilogue.binding->out[0]->data + pixel * channels;
    copy_runs(line, axes[2].out * channels, at[2] * channels + group * outputs + r.column % outputs,
              axes[2].stride * channels, sums, r.rows, r.columns);
    if (!p->gemm.stores_whole_rows || !hr_has_more_than_head(&s->epilogue)) return;
    const int64_t first = hr_max(at[2], 0),
                  end = hr_min(at[2] + r.rows * axes[2].stride, axes[2].out);
    hr_run_epilogue(&s->epilogue, (hr_rows){line + first * channels, channels, 1},
                    (hr_region){pixel + first, end - first, 0, channels});
}

static void scatter(const hr_gemm *gemm, int64_t group, hr_rows sums, hr_region r) {
    const part *p = gemm->owner;
    const int64_t width = p->im2col.window.axes[2].out,
                  run = hr_filter_outputs(&p->state->filter) *
                        (gemm->count == 1 ? p->phases[2].count : 1);
    for (int64_t row = 0, rows; row < r.rows; row += rows) {
        rows = hr_min(r.rows - row, width - (r.row + row) % width);
        for (int64_t c = 0, columns; c < r.columns; c += columns) {
            columns = hr_min(r.columns - c, run - (r.column + c) % run);
            scatter_runs(p, group, (hr_rows){sums.data + row * sums.pitch + c, sums.pitch},
                         (hr_region){r.row + row, rows, r.column + c, columns});
        }
    }
}

/* Adds a part for each set of phases along the axes from `axis` on. */
static hr_status add_parts(hr_binding *binding, const hr_filter *filter, int axis,
                           hr_phases *phases) {
    state *s = binding->state;
    for (int64_t tap = 0; axis < HR_MAX_SPATIAL; tap += phases[axis].count) {
        hr_filter own = *filter;
        phases[axis] = hr_mirror_filter(&own, axis, tap);
        if (!phases[axis].count) return HR_OK;
        if (own.window.axes[axis].out) HR_TRY(add_parts(binding, &own, axis + 1, phases));
    }
    if (++s->part_count > MOST_PARTS)
        return hr_fail(HR_UNSUPPORTED, "the dilations make too many phases");
    part *p = hr_pool_alloc(binding->pool, 1, sizeof *p);
    if (!p) return HR_NO_MEMORY;
    *p = (part){s, {phases[0], phases[1], phases[2]}, .next = s->parts};
    s->parts = p;
    s->phase_count += phases[0].count * phases[1].count * phases[2].count;
    HR_TRY(hr_describe_conv(binding, filter, binding->in[0], &p->im2col, &p->gemm));
    p->bias = hr_pool_alloc(binding->pool, p->gemm.count * p->gemm.whole.columns, sizeof(float));
    return p->bias ? HR_OK : HR_NO_MEMORY;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_window_axis *axes = s->filter.window.axes;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    HR_TRY(hr_filter_of(binding->calls, &s->filter));
    HR_TRY(add_parts(binding, &s->filter, 0, (hr_phases[HR_MAX_SPATIAL]){0}));
    s->has_holes = s->phase_count / axes[0].stride / axes[1].stride < axes[2].stride;
    for (part *p = s->parts; p; p = p->next) {
        p->gemm.store = scatter;
        p->gemm.owner = p;
        /* Then a block has whole pixels, for the epilogue to take while they are in cache. */
        p->gemm.stores_whole_rows = s->part_count == 1 && !s->has_holes && p->gemm.count == 1 &&
                                    p->gemm.whole.columns <= WIDEST_WHOLE_ROW;
        hr_plan_gemm(&p->gemm);
        if (p->gemm.scratch_bytes > binding->scratch_bytes)
            binding->scratch_bytes = p->gemm.scratch_bytes;
    }
    return HR_OK;
}

static hr_rows pixels_from(const state *s, int64_t first) {
    const int64_t channels = s->epilogue.columns;
    return (hr_rows){(float *)s->epilogue.binding->out[0]->data + first * channels, channels, 1};
}

/* With what the head makes of a sum of 0. */
static void fill_pixels(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_rows y = pixels_from(s, begin);
    const hr_epilogue_head head = hr_epilogue_head_at(&s->epilogue, 0, 0);
    for (int64_t c = 0; c < y.pitch; c++) y.data[c] = head.bias ? head.bias[c] : 0;
    if (head.clamps)
        s->epilogue.simd->activate((hr_activation){HR_ACT_CLIP, head.low, head.high}, y, y, 1,
                                   y.pitch);
    for (int64_t done = 1; done < end - begin; done *= 2)
        memcpy(y.data + done * y.pitch, y.data,
               (size_t)(hr_min(done, end - begin - done) * y.pitch) * sizeof(float));
}

static void set_head(part *p) {
    hr_epilogue_head head = hr_epilogue_head_at(&p->state->epilogue, 0, 0);
    const int64_t outputs = hr_filter_outputs(&p->state->filter), columns = p->gemm.whole.columns;
    for (int64_t c = 0; head.bias && c < p->gemm.count * columns; c += outputs)
        memcpy(p->bias + c, head.bias + c / columns * outputs, (size_t)outputs * sizeof(float));
    if (head.bias) head.bias = p->bias;
    p->gemm.whole.strip.head = head;
}

static void run_epilogue(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    hr_run_epilogue(&s->epilogue, pixels_from(s, begin),
                    (hr_region){begin, end - begin, 0, s->epilogue.columns});
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const int64_t channels = s->epilogue.columns,
                  pixels = hr_shape_count(&binding->out[0]->shape) / channels;
    if (s->has_holes) hr_parallel_for(pixels, channels, fill_pixels, s);
    for (part *p = s->parts; p; p = p->next) {
        set_head(p);
        hr_run_gemm(&p->gemm, binding->in[0]->data, hr_changing_weights(binding, &s->filter), NULL,
                    binding->scratch);
    }
    if (hr_has_more_than_head(&s->epilogue) && !(s->parts && s->parts->gemm.stores_whole_rows))
        hr_parallel_for(pixels, channels, run_epilogue, s);
    return HR_OK;
}

const hr_kernel hr_simd_conv_transpose_kernel = {
    .name = "simd_conv_transpose",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvTranspose", "ConvGradInput", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_conv,
    .reshape = reshape,
    .run = run,
};
