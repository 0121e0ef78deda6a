/* Resize of the spatial axes of channels-last images. */
#include "ops/vision/resize.h"

#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/epilogue.h"

enum { FEWEST_CHANNELS = 4, MOST_TAPS = 4, TASK_FLOATS = 8192 };

typedef struct table {
    int64_t in, out;
    int taps;
    int32_t *indices;
    float *weights;
} table;

typedef struct state {
    hr_bound_eltwise epilogue;
    table deep, down, across;
    int64_t task_width;
    size_t line_bytes; /* of one input line, mixed from several */
} state;

static bool accepts(hr_step *step) {
    hr_node *node = step->nodes[0];
    const hr_shape *x = &node->inputs[0]->tensor.shape;
    if (x->rank < 3 || x->rank > 5 || !hr_simd_takes_images(step)) return false;
    if (x->dims[1] >= 0 && x->dims[1] < FEWEST_CHANNELS)
        return hr_step_decline(step, "there are too few channels");
    if (hr_seems_to_resize_channels(node)) return hr_step_decline(step, "it changes the channels");
    for (const hr_use *use = node->outputs[0]->uses; use && node->inputs[0]->producer;
         use = use->next)
        if (!use->node)
            return hr_step_decline(step, "an output is better reordered before it grows");
    if (hr_attr_int(node, "antialias", 0)) return hr_step_decline(step, "it does not antialias");
    hr_step_add_input(step, node->inputs[0]);
    hr_claim_epilogue(step, NULL, 1, 0, step->params);
    return true;
}

static void lay_out(hr_step *step) {
    hr_lay_out_channels_last(step);
    hr_leave_gaps(step);
}

static hr_status fill_table(hr_binding *binding, const hr_resize *resize, int axis,
                            table *out_table) {
    static int32_t only[] = {0};
    static float whole[] = {1};
    *out_table = (table){1, 1, 1, only, whole};
    if (axis < 2) return HR_OK;
    const hr_resize_axis *along = &resize->axes[axis];
    if (along->taps > MOST_TAPS || along->taps == 3)
        return hr_fail(HR_UNSUPPORTED, "there are too many taps");
    *out_table = (table){along->in, along->out, along->taps,
                         hr_pool_alloc(binding->pool, along->out * along->taps, sizeof(int32_t)),
                         hr_pool_alloc(binding->pool, along->out * along->taps, sizeof(float))};
    if (!out_table->indices || !out_table->weights) return HR_NO_MEMORY;
    hr_resize_table(resize, axis, out_table->indices, HR_F32, out_table->weights);
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    hr_resize resize;
    HR_TRY(hr_resize_of(&binding->calls[0], &resize));
    if (resize.crops || !resize.axes[0].is_identity || !resize.axes[1].is_identity)
        return hr_fail(HR_UNSUPPORTED, "it resizes only whole spatial axes");
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    HR_TRY(fill_table(binding, &resize, resize.rank - 3, &s->deep));
    HR_TRY(fill_table(binding, &resize, resize.rank - 2, &s->down));
    HR_TRY(fill_table(binding, &resize, resize.rank - 1, &s->across));
    s->task_width = hr_even_part(s->across.out, hr_ceil_div(TASK_FLOATS, s->epilogue.columns));
    s->line_bytes = s->deep.taps * s->down.taps > 1
                        ? hr_align((size_t)(s->across.in * s->epilogue.columns) * sizeof(float))
                        : 0;
    binding->scratch_bytes = s->line_bytes * (size_t)hr_thread_count();
    return HR_OK;
}

/* The input's lines that a line of the result reads, as one. */
static float *mix_lines(const state *s, int64_t line, float *room) {
    const table *deep = &s->deep, *down = &s->down;
    const int64_t length = s->across.in * s->epilogue.columns, plane = line / down->out;
    const int count = deep->taps * down->taps;
    float *sources[MOST_TAPS * MOST_TAPS] = {0}, weights[MOST_TAPS * MOST_TAPS];
    for (int i = 0; i < count; i++) {
        const int64_t z = plane % deep->out * deep->taps + i / down->taps,
                      y = line % down->out * down->taps + i % down->taps;
        sources[i] =
            (float *)s->epilogue.binding->in[0]->data +
            ((plane / deep->out * deep->in + deep->indices[z]) * down->in + down->indices[y]) *
                length;
        weights[i] = deep->weights[z] * down->weights[y];
    }
    if (count == 1) return sources[0];
    s->epilogue.simd->blend(room, (const float *const *)sources, weights, count, length);
    return room;
}

/* An item is part of a line. */
static void resize_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const table *across = &s->across;
    const int64_t channels = s->epilogue.columns, pitch = s->epilogue.pitch,
                  parts = hr_ceil_div(across->out, s->task_width);
    hr_rows x = {NULL, channels};
    for (int64_t item = begin; item < end; item++) {
        const int64_t line = item / parts, first = item % parts * s->task_width;
        const hr_region r = {line * across->out + first, hr_min(s->task_width, across->out - first),
                             0, channels};
        const hr_rows y = {(float *)s->epilogue.binding->out[0]->data + r.row * pitch, pitch, 1};
        if (item == begin || !first)
            x.data =
                mix_lines(s, line, hr_thread_scratch(s->epilogue.binding, s->line_bytes, thread));
        s->epilogue.simd->resample(y, x, across->indices + first * across->taps,
                                   across->weights + first * across->taps, across->taps, r.rows,
                                   channels);
        hr_run_epilogue(&s->epilogue, y, r);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(binding->out[0]->shape.dims[0] * s->deep.out * s->down.out *
                        hr_ceil_div(s->across.out, s->task_width),
                    s->task_width * s->epilogue.columns, resize_lines, s);
    return HR_OK;
}

const hr_kernel hr_simd_resize_kernel = {
    .name = "simd_resize",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Resize", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
