/* The gradients of activations, softmax and layer normalisation. Port 0 is dy, and port 1 what the
 * forward pass saved. */
#include "kernels/activation_grad.h"
#include "kernels/simd/training/training.h"
#include "ops/nn/layer_norm.h"

enum { BAND = 128 };

typedef struct state {
    const hr_training_microkernels *microkernels;
    const hr_binding *binding;
    int64_t rows, length;
    float epsilon;
} state;

typedef struct operands {
    float *dx;
    const float *dy, *saved;
} operands;

static operands operands_at(const state *s, int64_t row) {
    int64_t at = row * s->length;
    return (operands){(float *)s->binding->out[0]->data + at, hr_input_floats(s->binding, 0) + at,
                      hr_input_floats(s->binding, 1) + at};
}

static void lay_out_as(hr_step *step, hr_format format) {
    step->outputs[0].format = format.block ? HR_ROW_MAJOR_FORMAT : format;
    for (int i = 0; i < 2; i++) hr_want_format(&step->inputs[i], step->outputs[0].format);
    step->in_place = 1 << 0 | 1 << 1;
}

static hr_status prepare(hr_binding *binding, int64_t length, double epsilon) {
    *(state *)binding->state =
        (state){hr_cpu_descriptor()->training, binding,
                hr_shape_count(&binding->in[0]->shape) / length, length, (float)epsilon};
    return HR_OK;
}

/* ---- Activations: the params are an hr_activation ---- */

/* What the microkernel activation_gradient can do. */
static bool has_slope(hr_activation_kind kind, bool is_from_output) {
    switch (kind) {
    case HR_ACT_RELU:
    case HR_ACT_LEAKY_RELU:
    case HR_ACT_CLIP:
        return true;
    case HR_ACT_SIGMOID:
    case HR_ACT_TANH:
        return is_from_output;
    case HR_ACT_HARD_SIGMOID:
    case HR_ACT_HARD_SWISH:
    case HR_ACT_SWISH:
    case HR_ACT_GELU_ERF:
    case HR_ACT_GELU_TANH:
        return !is_from_output;
    default:
        return false;
    }
}

static bool accepts_activation(hr_step *step) {
    const hr_node *node = step->nodes[0];
    hr_activation *activation = step->params;
    *activation = hr_differentiated_activation(node);
    if (!hr_simd_takes_images(step)) return false;
    if (!has_slope(activation->kind, hr_slope_is_from_output(node)))
        return hr_step_decline(step, "it lacks this activation");
    hr_add_ports(step, node, 2);
    return true;
}

static void lay_out_activation(hr_step *step) {
    lay_out_as(step, step->inputs[1].format);
}

static hr_status reshape_activation(hr_binding *binding) {
    return prepare(binding, 1, 0);
}

static void activation_range(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    operands at = operands_at(s, begin);
    s->microkernels->activation_gradient(*(const hr_activation *)s->binding->step->params, at.dx,
                                         at.dy, at.saved, end - begin);
}

static hr_status run_activation(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(s->rows, 1, activation_range, s);
    return HR_OK;
}

const hr_kernel hr_simd_activation_grad_kernel = {
    .name = "simd_activation_grad",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ActivationGrad", NULL},
    .params_size = sizeof(hr_activation),
    .state_size = sizeof(state),
    .accepts = accepts_activation,
    .lay_out = lay_out_activation,
    .reshape = reshape_activation,
    .run = run_activation,
};

/* ---- Softmax ---- */

static bool accepts_softmax(hr_step *step) {
    const hr_node *node = step->nodes[0];
    int rank = node->inputs[0]->tensor.shape.rank;
    if (!hr_simd_takes_images(step) || rank == 0) return false;
    if ((hr_attr_int(node, "axis", -1) + 1) % rank)
        return hr_step_decline(step, "it takes only the last axis");
    hr_add_ports(step, node, 2);
    return true;
}

static void lay_out_rows(hr_step *step) {
    lay_out_as(step, HR_ROW_MAJOR_FORMAT);
    if (step->input_count > 2) step->inputs[2].format = HR_ROW_MAJOR_FORMAT;
}

static hr_status reshape_softmax(hr_binding *binding) {
    const hr_shape *shape = &binding->in[0]->shape;
    return prepare(binding, shape->dims[shape->rank - 1], 0);
}

static void softmax_range(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    operands at = operands_at(s, begin);
    s->microkernels->softmax_gradient(at.dx, at.dy, at.saved, end - begin, s->length);
}

static hr_status run_softmax(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(s->rows, s->length + 16, softmax_range, s);
    return HR_OK;
}

const hr_kernel hr_simd_softmax_grad_kernel = {
    .name = "simd_softmax_grad",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"SoftmaxGrad", NULL},
    .state_size = sizeof(state),
    .accepts = accepts_softmax,
    .lay_out = lay_out_rows,
    .reshape = reshape_softmax,
    .run = run_softmax,
};

/* ---- Layer normalisation ---- */

static bool accepts_layer_norm(hr_step *step) {
    if (!hr_simd_takes_type(step)) return false;
    if (!hr_node_input(step->nodes[0], 2)) return hr_step_decline(step, "there is no scale");
    hr_add_ports(step, step->nodes[0], 3);
    return true;
}

static hr_status reshape_layer_norm(hr_binding *binding) {
    hr_layer_norm norm;
    HR_TRY(hr_layer_norm_of(binding->step->nodes[0], &binding->in[1]->shape, &norm));
    binding->scratch_bytes = hr_band_sum_bytes(2 * norm.columns);
    return prepare(binding, norm.columns, norm.epsilon);
}

static void layer_norm_band(const void *argument, int64_t first, int64_t count, float *sums) {
    const state *s = argument;
    operands at = operands_at(s, first);
    s->microkernels->layer_norm_gradient(
        at.dx, sums, at.dy, at.saved, hr_input_floats(s->binding, 2), s->epsilon, count, s->length);
}

static hr_status run_layer_norm(const hr_binding *binding) {
    const state *s = binding->state;
    const double *totals = hr_sum_bands(&(hr_band_sum){.rows = s->rows,
                                                       .band = BAND,
                                                       .cost_per_row = 3 * s->length + 32,
                                                       .width = 2 * s->length,
                                                       .function = layer_norm_band,
                                                       .argument = s},
                                        binding->scratch);
    for (int i = 1; i < binding->step->output_count; i++)
        hr_store_totals(binding->out[i]->data, totals + (i - 1) * s->length, s->length);
    return HR_OK;
}

const hr_kernel hr_simd_layer_norm_grad_kernel = {
    .name = "simd_layer_norm_grad",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"LayerNormalizationGrad", NULL},
    .state_size = sizeof(state),
    .accepts = accepts_layer_norm,
    .lay_out = lay_out_rows,
    .reshape = reshape_layer_norm,
    .run = run_layer_norm,
};
