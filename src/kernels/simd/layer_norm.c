/* Layer normalisation of row-major data. */
#include "ops/nn/layer_norm.h"
#include "base/parallel.h"
#include "kernels/simd/simd.h"

typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    int64_t rows, length;
    float epsilon;
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *x = &node->inputs[0]->tensor.shape;
    hr_layer_norm norm;
    if (!hr_simd_takes_type(step) || hr_layer_norm_of(node, x, &norm) != HR_OK) return false;
    for (int i = 1; i < node->output_count; i++)
        if (node->outputs[i]->uses) return hr_step_decline(step, "it gives no statistics");
    for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
        if (i && !hr_layer_norm_is_per_column(&norm, x, &node->inputs[i]->tensor.shape))
            return hr_step_decline(step, "the scale or the bias broadcasts");
        hr_step_add_input(step, node->inputs[i]);
    }
    return true;
}

static void lay_out(hr_step *step) {
    for (int i = 0; i < step->input_count; i++) step->inputs[i].format = HR_ROW_MAJOR_FORMAT;
    step->in_place = 1;
}

static hr_status reshape(hr_binding *binding) {
    hr_layer_norm norm;
    HR_TRY(hr_layer_norm_of(binding->step->nodes[0], &binding->in[0]->shape, &norm));
    for (int i = 1; i < binding->step->input_count; i++)
        if (!hr_layer_norm_is_per_column(&norm, &binding->in[0]->shape, &binding->in[i]->shape))
            return hr_fail(HR_UNSUPPORTED, "the scale or the bias broadcasts");
    *(state *)binding->state =
        (state){hr_cpu_descriptor(), binding, norm.rows, norm.columns, (float)norm.epsilon};
    return HR_OK;
}

static void layer_norm_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    hr_tensor *const *in = s->binding->in;
    s->simd->layer_norm((float *)s->binding->out[0]->data + begin * s->length,
                        (const float *)in[0]->data + begin * s->length, in[1]->data,
                        s->binding->step->input_count > 2 ? in[2]->data : NULL, s->epsilon,
                        end - begin, s->length);
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(s->rows, 2 * s->length + 16, layer_norm_rows, s);
    return HR_OK;
}

const hr_kernel hr_simd_layer_norm_kernel = {
    .name = "simd_layer_norm",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"LayerNormalization", NULL},
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
