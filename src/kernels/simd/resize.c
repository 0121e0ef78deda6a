/* Resize of the height and width of channels-last images. */
#include "ops/vision/resize.h"

#include "base/parallel.h"
#include "kernels/simd/epilogue.h"

enum { FEWEST_CHANNELS = 4, MOST_TAPS = 4 };

typedef struct table {
    int64_t in, out;
    int taps;
    int32_t *indices;
    float *weights;
} table;

typedef struct state {
    hr_bound_eltwise epilogue;
    table down, across;
    size_t line_bytes; /* of one input line, mixed from several */
} state;

static bool accepts(hr_step *step) {
    hr_node *node = step->nodes[0];
    const hr_shape *x = &node->inputs[0]->tensor.shape;
    if (x->rank != 4 || !hr_simd_takes_images(step)) return false;
    if (x->dims[1] >= 0 && x->dims[1] < FEWEST_CHANNELS)
        return hr_step_decline(step, "there are too few channels");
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
    const hr_resize_axis *along = &resize->axes[axis];
    if (along->taps > MOST_TAPS) return hr_fail(HR_UNSUPPORTED, "there are too many taps");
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
        return hr_fail(HR_UNSUPPORTED, "it resizes only whole heights and widths");
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    HR_TRY(fill_table(binding, &resize, 2, &s->down));
    HR_TRY(fill_table(binding, &resize, 3, &s->across));
    s->line_bytes = s->down.taps > 1
                        ? hr_align((size_t)(s->across.in * s->epilogue.columns) * sizeof(float))
                        : 0;
    binding->scratch_bytes = s->line_bytes * (size_t)hr_thread_count();
    return HR_OK;
}

/* Output `index` of a table, from sources that are `length` floats each. */
static void mix(const state *s, const table *t, int64_t index, const float *x, int64_t length,
                float *y) {
    const float *sources[MOST_TAPS];
    for (int k = 0; k < t->taps; k++) sources[k] = x + t->indices[index * t->taps + k] * length;
    s->epilogue.simd->blend(y, sources, t->weights + index * t->taps, t->taps, length);
}

static void resize_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->epilogue.binding;
    const int64_t channels = s->epilogue.columns, in_length = s->across.in * channels,
                  width = s->across.out, pitch = s->epilogue.pitch;
    float *mixed = hr_thread_scratch(binding, s->line_bytes, thread);
    for (int64_t line = begin; line < end; line++) {
        int64_t row = line % s->down.out;
        const float *x =
            (const float *)binding->in[0]->data + line / s->down.out * s->down.in * in_length;
        float *y = (float *)binding->out[0]->data + line * width * pitch;
        if (s->down.taps > 1) mix(s, &s->down, row, x, in_length, mixed);
        x = s->down.taps > 1 ? mixed : x + s->down.indices[row] * in_length;
        for (int64_t column = 0; column < width; column++) {
            if (s->across.taps > 1)
                mix(s, &s->across, column, x, channels, y + column * pitch);
            else
                memcpy(y + column * pitch, x + s->across.indices[column] * channels,
                       (size_t)channels * sizeof(float));
        }
        hr_run_epilogue(&s->epilogue, (hr_rows){y, pitch, 1},
                        (hr_region){line * width, width, 0, channels});
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(binding->out[0]->shape.dims[0] * s->down.out,
                    s->across.out * s->epilogue.columns, resize_lines, s);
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
