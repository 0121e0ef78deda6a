/* ConvGradWeights, for any window and any groups. */
#include "kernels/simd/training/weights.h"
#include "kernels/simd/winograd.h"

typedef struct state {
    hr_direct_conv conv; /* only says where the taps lie */
    hr_outer outer;
    hr_winograd_weights winograd;
    bool is_direct;
} state;

bool hr_conv_weights_claim(hr_step *step) {
    if (!hr_simd_takes_pictures(step)) return false;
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

static bool accepts_winograd(hr_step *step) {
    const hr_node *node = step->nodes[0];
    return hr_suits_winograd(node) &&
           node->inputs[2]->tensor.shape.dims[1] > HR_FIRST_LAYER_CHANNELS &&
           hr_conv_weights_claim(step);
}

static void lay_out(hr_step *step) {
    step->inputs[0].format = hr_channels_last(step->inputs[0].value);
    step->inputs[1].format = hr_format_before_padding(&step->inputs[1]);
}

static hr_status plan_direct(const hr_binding *binding, state *s, size_t *out_bytes) {
    const hr_shape *dy = &binding->in[0]->shape;
    const hr_filter *filter = &s->conv.filter;
    s->conv.finish.simd = hr_simd_routines();
    HR_TRY(hr_direct_conv_locate(binding, binding->in[1], &s->conv));
    s->outer = (hr_outer){.simd = s->conv.finish.simd,
                          .groups = filter->view.groups,
                          .rows = filter->view.outputs,
                          .columns = filter->view.output_step,
                          .depth = hr_shape_count(dy) / dy->dims[1],
                          .conv = &s->conv};
    *out_bytes = s->conv.padded.bytes + hr_outer_plan(&s->outer);
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    HR_TRY(hr_filter_of(binding->calls, NULL, &s->conv.window, &s->conv.filter));
    size_t bytes = hr_suits_winograd(binding->step->nodes[0])
                       ? hr_winograd_weights_plan(&s->winograd, binding, &s->conv.window)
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
        hr_outer_run(&s->outer, binding->in[0]->data,
                     hr_padded_fill(&s->conv.padded, binding->in[1], binding->scratch) +
                         s->conv.origin,
                     binding->out[0]->data, (char *)binding->scratch + s->conv.padded.bytes);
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

/* The same, but asked before oneDNN on any CPU. */
const hr_kernel hr_simd_winograd_weights_kernel = {
    .name = "simd_winograd_weights",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvGradWeights", NULL},
    .state_size = sizeof(state),
    .accepts = accepts_winograd,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
