/* ConvGradWeights, for any window and any groups. */
#include "kernels/simd/training/weights.h"

typedef struct state {
    hr_filter filter;
    hr_im2col im2col;
    hr_gemm gemm; /* for each group, dy transposed times the windows: [output][tap][input] */
    hr_winograd_weights winograd;
    bool is_direct;
} state;

bool hr_conv_weights_claim(hr_step *step) {
    if (!hr_simd_takes_images(step)) return false;
    if (!hr_shape_is_known(&step->nodes[0]->inputs[2]->tensor.shape))
        return hr_step_decline(step, "the weights have no fixed shape");
    hr_add_ports(step, step->nodes[0], 2);
    return true;
}

void hr_conv_weights_lay_out(hr_step *step) {
    for (int i = 0; i < 2; i++) step->inputs[i].format = hr_channels_last(step->inputs[i].value);
}

size_t hr_conv_bias_bytes(const hr_binding *binding) {
    return hr_band_sum_bytes(binding->in[0]->shape.dims[1]);
}

void hr_conv_bias_run(const hr_binding *binding) {
    const hr_tensor *dy = binding->in[0];
    if (binding->step->output_count < 2) return;
    hr_sum_columns(binding->out[1]->data, dy->data, hr_shape_count(&dy->shape) / dy->shape.dims[1],
                   dy->shape.dims[1], binding->scratch);
}

static void lay_out(hr_step *step) {
    step->inputs[0].format = hr_channels_last(step->inputs[0].value);
    step->inputs[1].format = hr_format_before_padding(&step->inputs[1]);
}

static hr_status plan_direct(const hr_binding *binding, state *s, size_t *out_bytes) {
    const hr_filter *filter = &s->filter;
    const int64_t outputs = hr_filter_outputs(filter), columns = hr_view_size(filter->view.depth);
    hr_gemm *g = &s->gemm;
    s->im2col = (hr_im2col){filter->window, filter->groups, sizeof(float)};
    HR_TRY(hr_plan_im2col(&s->im2col, binding->pool, binding->in[1]));
    hr_describe_gemm(g, HR_GEMM_F32_OUTER, outputs, hr_matrix_view(s->im2col.rows, 0, columns, 0));
    hr_gemm_groups(g, filter->groups, outputs, hr_filter_inputs(filter));
    g->batch.strides[HR_GEMM_C][0] = filter->group_step;
    g->whole.strip.c_pitch = columns;
    g->whole.strip.a_pitch *= filter->groups;
    g->im2col = &s->im2col;
    hr_plan_gemm(g);
    *out_bytes = g->scratch_bytes +
                 (columns > hr_filter_inputs(filter) ? hr_tensor_bytes(binding->out[0]) : 0);
    return HR_OK;
}

/* From [tap][input] to [input][tap]. */
static void turn_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_binding *binding = argument;
    const state *s = binding->state;
    const int64_t columns = s->gemm.whole.columns, inputs = hr_filter_inputs(&s->filter),
                  taps = columns / inputs;
    for (int64_t row = begin; row < end; row++) {
        const float *sums =
            (float *)((char *)binding->scratch + s->gemm.scratch_bytes) + row * columns;
        float *dw = (float *)binding->out[0]->data + row * columns;
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t i = 0; i < inputs; i++) dw[i * taps + tap] = sums[tap * inputs + i];
    }
}

static void run_direct(const hr_binding *binding, const state *s) {
    const hr_gemm *g = &s->gemm;
    const bool has_taps = g->whole.columns > hr_filter_inputs(&s->filter);
    hr_run_gemm(g, binding->in[0]->data, binding->in[1]->data,
                has_taps ? (char *)binding->scratch + g->scratch_bytes : binding->out[0]->data,
                binding->scratch);
    if (has_taps)
        hr_parallel_for(g->count * g->rows, 2 * g->whole.columns, turn_rows, (void *)binding);
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    HR_TRY(hr_filter_of(binding->calls, &s->filter));
    size_t bytes = hr_is_dense_3x3(binding->step->nodes[0])
                       ? hr_winograd_weights_plan(&s->winograd, binding, &s->filter.window)
                       : 0;
    s->is_direct = bytes == 0;
    if (s->is_direct) HR_TRY(plan_direct(binding, s, &bytes));
    binding->scratch_bytes = (size_t)hr_max((int64_t)bytes, (int64_t)hr_conv_bias_bytes(binding));
    binding->implementation = s->is_direct ? "direct" : "F(3x3,4x4)";
    return HR_OK;
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_conv_bias_run(binding);
    if (s->is_direct)
        run_direct(binding, s);
    else
        hr_winograd_weights_run(&s->winograd);
    return HR_OK;
}

const hr_kernel hr_simd_conv_weights_kernel = {
    .name = "simd_conv_weights",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvGradWeights", NULL},
    .state_size = sizeof(state),
    .accepts = hr_conv_weights_claim,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
