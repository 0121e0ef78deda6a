/* ConvInteger and MatMulInteger with constant weights. */
#include "kernels/simd/gemm.h"

#include "kernels/simd/integer/weights.h"
#include "ops/nn/conv.h"

typedef struct state {
    hr_requantizer requantizer;
    hr_im2col im2col;
    hr_gemm gemm;
    int64_t row_length; /* of a pointwise input */
} state;

static bool is_conv(const hr_step *step) {
    return hr_node_is(step->nodes[0], "ConvInteger");
}

static bool accepts(hr_step *step) {
    if (!is_conv(step) && step->nodes[0]->inputs[1]->tensor.shape.rank != 2)
        return hr_step_decline(step, "the weights are not one matrix");
    return hr_claim_requantization(step, HR_WHOLE_HEAD);
}

/* A first layer reads its few channels as they come: padding them is a copy anyway. */
static void lay_out(hr_step *step) {
    hr_step_port *x = &step->inputs[0];
    hr_format format = is_conv(step) ? hr_channels_last(x->value) : HR_ROW_MAJOR_FORMAT;
    if (!is_conv(step) || !hr_format_is_row_major(x->format) ||
        step->nodes[0]->inputs[1]->tensor.shape.dims[1] * hr_attr_int(step->nodes[0], "group", 1) >
            HR_FIRST_LAYER_CHANNELS)
        x->format = format;
    hr_lay_out_requantization(step, format);
}

/* A matrix counts as the pixels of a pointwise convolution. */
static hr_status describe(const hr_binding *binding, hr_im2col *im2col, hr_weights_form *form,
                          hr_tensor *x) {
    const hr_shape *w = &binding->calls[0].in[1]->shape;
    hr_conv_problem conv;
    *x = hr_tensor_borrow(binding->in[0]);
    if (is_conv(binding->step)) {
        HR_TRY(hr_conv_problem_of(binding->calls, &conv));
        const int64_t taps = hr_shape_product(w, 2, w->rank);
        *im2col = (hr_im2col){conv.window, conv.groups};
        *form = (hr_weights_form){conv.groups,
                                  w->dims[0] / conv.groups,
                                  taps,
                                  w->dims[1],
                                  hr_segment_length(&conv.window, conv.groups, w->dims[1]),
                                  taps * w->dims[1],
                                  taps};
        return HR_OK;
    }
    const hr_window_axis single = {1, 1, 1, 1, 1};
    *x = hr_tensor_describe(
        x->dtype, &(hr_shape){3, {hr_shape_count(&x->shape) / w->dims[0], w->dims[0], 1}}, NULL);
    *im2col = (hr_im2col){{1, {single, single, single}}, 1};
    *form = (hr_weights_form){1, w->dims[1], 1, w->dims[0], w->dims[0], 1, w->dims[1]};
    return HR_OK;
}

static void stage_rows(const hr_gemm *gemm, int64_t row, int64_t rows, void *to) {
    const state *s = gemm->owner;
    const uint8_t *x = s->requantizer.binding->in[0]->data;
    gemm->simd->integer->stage(to, x + row * s->row_length, rows * s->row_length, s->im2col.flip,
                               s->im2col.element_size);
}

/* AMX reads rows that are evenly spaced, so windows are copied for it. */
static void copy_windows(const hr_gemm *gemm, int64_t row, int64_t rows, void *to) {
    const state *s = gemm->owner;
    const hr_im2col *m = &s->im2col;
    const hr_binding *binding = s->requantizer.binding;
    int64_t offsets[HR_TALLEST_BLOCK];
    hr_find_windows(m, row, rows, offsets);
    gemm->simd->integer->gather(
        &(hr_byte_rows){m->is_copy ? binding->scratch : binding->in[0]->data, offsets,
                        m->segment_offsets, rows, m->segment_count, m->segment_length,
                        m->is_copy ? 0 : m->flip, to, gemm->whole.strip.a_pitch});
}

static void store(const hr_gemm *gemm, int64_t group, hr_rows sums, hr_region region) {
    region.column += group * gemm->whole.columns;
    hr_requantize(&((const state *)gemm->owner)->requantizer, (int32_t *)sums.data, sums.pitch,
                  region);
}

/* The microkernel for runs takes each step as a segment. */
static hr_status list_steps(hr_pool *pool, hr_gemm_strip *strip) {
    const int64_t count = strip->segment_count * strip->depth;
    int64_t *offsets = hr_pool_alloc(pool, count, sizeof *offsets);
    if (!offsets) return HR_NO_MEMORY;
    for (int64_t i = 0; i < count; i++)
        offsets[i] = strip->segment_offsets[i / strip->depth] + i % strip->depth * HR_STEP_BYTES;
    strip->segment_offsets = offsets;
    strip->segment_count = count;
    strip->depth = 1;
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    hr_im2col *im2col = &s->im2col;
    hr_gemm *g = &s->gemm;
    hr_weights_form form;
    hr_integer_weights w;
    hr_tensor x;
    HR_TRY(describe(binding, im2col, &form, &x));
    HR_TRY(hr_pack_integer_weights(binding, &form, &w));
    HR_TRY(hr_bind_requantization(binding, w.totals, &s->requantizer));
    im2col->element_size = w.element_size;
    im2col->flip = s->requantizer.flip;
    HR_TRY(hr_plan_im2col(im2col, binding->pool, &x));
    hr_describe_gemm(g, w.packed.format, im2col->rows,
                     hr_matrix_view(w.packed.depth, 0, form.columns, 0));
    hr_gemm_groups(g, form.groups, form.channels, 0);
    hr_gemm_windows(g, im2col);
    g->whole.b = w.packed;
    g->whole.strip.head.bias = (const float *)s->requantizer.initial;
    if (w.packed.runs) HR_TRY(list_steps(binding->pool, &g->whole.strip));
    const bool uses_amx = w.packed.format == HR_GEMM_U8S8_AMX;
    if (uses_amx && (!im2col->is_pointwise || im2col->is_copy || im2col->flip ||
                     form.channels != w.packed.depth * HR_STEP_BYTES)) {
        g->prologue = copy_windows;
        g->whole.strip.depth = w.packed.depth;
        g->whole.strip.a_pitch = w.packed.depth * HR_STEP_BYTES | HR_CACHE_LINE;
    } else if (im2col->flip || w.element_size > 1 || form.segment_length % HR_STEP_BYTES) {
        /* A step may read past its segment's end, which a copy has room for. */
        g->prologue = im2col->is_pointwise && !im2col->is_copy ? stage_rows : NULL;
        im2col->is_copy = !g->prologue;
    }
    s->row_length = form.groups * form.channels;
    g->store = store;
    g->owner = s;
    hr_plan_gemm(g);
    binding->scratch_bytes = g->scratch_bytes;
    binding->implementation = uses_amx ? "8-bit, AMX" : w.element_size == 1 ? "8-bit" : "16-bit";
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_update_requantizer(&s->requantizer);
    s->im2col.zero = s->requantizer.zero;
    hr_run_gemm(&s->gemm, binding->in[0]->data, NULL, NULL, binding->scratch);
    return HR_OK;
}

const hr_kernel hr_integer_gemm_kernel = {
    .name = "simd_integer_product",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvInteger", "MatMulInteger", NULL},
    .params_size = sizeof(hr_requantization),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
