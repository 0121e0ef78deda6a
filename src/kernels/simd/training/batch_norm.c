/* Batch normalisation in training, channels-last: a pass for the statistics, one to normalise, and
 * two for the gradient, which take in that of a ReLU or a clip after it. */
#include <math.h>

#include "kernels/activation_grad.h"
#include "kernels/simd/epilogue.h"
#include "kernels/simd/training/training.h"

enum { BAND = 256, BLOCK_FLOATS = 8 << 10, SAMPLE_ROWS = 64 };
/* The ports of the gradient; the last two only where it takes in a clamp's. */
enum { DY, X, SCALE, MEAN, VARIANCE, BIAS, SAVED };

typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    hr_bound_eltwise epilogue;
    hr_channel_map map;
    float *terms; /* three vectors of channels */
    const float *dy, *x;
    int64_t rows;
    float epsilon;
    bool has_batch_moments;
} state;

/* Calls whose sizes are unknown, as eager ones are, keep the layout that they come in. */
static bool takes_channels(hr_step *step, const hr_node *node, int x) {
    const hr_shape *shape = &node->inputs[x]->tensor.shape;
    if (shape->rank < 2 || hr_attr_int(node, "training_mode", 0)) return false;
    if (shape->dims[1] < 0 && !hr_attr_int(node, "batch_moments", 0) && node->input_count > 1)
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->tensor.dtype != HR_F32)
            return hr_step_decline(step, "it takes only f32");
    return hr_simd_takes_images(step);
}

static hr_status prepare(hr_binding *binding, const hr_node *node) {
    state *s = binding->state;
    const hr_shape *shape = &binding->in[0]->shape;
    *s = (state){hr_cpu_descriptor(),
                 binding,
                 .map = {shape->dims[1]},
                 .rows = hr_shape_count(shape) / shape->dims[1],
                 .epsilon = (float)hr_attr_float(node, "epsilon", 1e-5),
                 .has_batch_moments = hr_attr_int(node, "batch_moments", 0)};
    binding->scratch_bytes = hr_band_sum_bytes(2 * s->map.channels);
    s->terms = hr_pool_alloc(binding->pool, 3 * s->map.channels, sizeof(float));
    return s->terms ? HR_OK : HR_NO_MEMORY;
}

static void set_factors(state *s, const float *scale, const float *mean, const float *variance) {
    for (int64_t c = 0; c < s->map.channels; c++)
        s->terms[c] = scale[c] / sqrtf(variance[c] + s->epsilon);
    s->map.factor = s->terms;
    s->map.mean = mean;
}

static void add_band(const void *argument, int64_t first, int64_t count, float *sums) {
    const state *s = argument;
    int64_t at = first * s->map.channels;
    s->simd->training->add_moments(&s->map, sums, s->dy ? s->dy + at : NULL, s->x + at, count);
}

static const double *sum_moments(const state *s) {
    int64_t channels = s->map.channels;
    return hr_sum_bands(&(hr_band_sum){.rows = s->rows,
                                       .band = BAND,
                                       .cost_per_row = channels,
                                       .width = 2 * channels,
                                       .function = add_band,
                                       .argument = s},
                        s->binding->scratch);
}

/* ---- Statistics ---- */

static bool accepts_statistics(hr_step *step) {
    if (!takes_channels(step, step->nodes[0], 0) || step->nodes[0]->output_count != 2) return false;
    hr_add_ports(step, step->nodes[0], 1);
    return true;
}

static void lay_out_statistics(hr_step *step) {
    hr_want_format(&step->inputs[0], hr_channels_last(step->inputs[0].value));
}

static hr_status reshape_statistics(hr_binding *binding) {
    return prepare(binding, binding->step->nodes[0]);
}

/* One pass is enough, as the squares are taken round the mean of a sample. The sample's pitch is
 * odd in rows, so that it does not keep to one corner of the images. */
static hr_status run_statistics(const hr_binding *binding) {
    state *s = binding->state;
    int64_t channels = s->map.channels, period = (hr_max(s->rows / SAMPLE_ROWS, 1) - 1) | 1,
            samples = hr_ceil_div(s->rows, period);
    s->x = hr_input_floats(binding, 0);
    s->map.mean = s->terms;
    s->simd->fold_columns(HR_FOLD_SUM, s->terms, (hr_rows){(float *)s->x, period * channels, 1},
                          NULL, samples, channels, (float)samples);
    const double *totals = sum_moments(s);
    float *mean = binding->out[0]->data, *variance = binding->out[1]->data;
    for (int64_t c = 0; c < channels; c++) {
        double shift = totals[c] / (double)s->rows,
               spread = totals[channels + c] / (double)s->rows - shift * shift;
        mean[c] = (float)(s->terms[c] + shift);
        variance[c] = spread < 0 ? 0 : (float)spread;
    }
    return HR_OK;
}

const hr_kernel hr_simd_batch_moments_kernel = {
    .name = "simd_batch_moments",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"BatchMoments", NULL},
    .state_size = sizeof(state),
    .accepts = accepts_statistics,
    .lay_out = lay_out_statistics,
    .reshape = reshape_statistics,
    .run = run_statistics,
};

/* ---- Forward ---- */

static bool accepts_forward(hr_step *step) {
    hr_node *node = step->nodes[0];
    if (!takes_channels(step, node, 0) ||
        (node->inputs[1]->is_constant && node->inputs[3]->is_constant))
        return false;
    hr_add_ports(step, node, 2);
    for (int i = 3; i < 5; i++) hr_step_add_input(step, node->inputs[i]);
    hr_claim_epilogue(step, node->inputs[2], 1, HR_WHOLE_HEAD, step->params);
    return true;
}

static hr_status reshape_forward(hr_binding *binding) {
    HR_TRY(prepare(binding, binding->step->nodes[0]));
    return hr_bind_epilogue(binding, binding->step->params, &((state *)binding->state)->epilogue);
}

static void normalise_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    hr_channel_map map = s->map;
    int64_t channels = map.channels, block = hr_round_up(BLOCK_FLOATS / channels + 1, 4);
    for (int64_t row = begin; row < end; row += block) {
        int64_t rows = hr_min(block, end - row);
        float *y = (float *)s->binding->out[0]->data + row * channels;
        map.head = hr_epilogue_head_at(&s->epilogue, row, 0);
        s->simd->training->normalise(&map, y, hr_input_floats(s->binding, 0) + row * channels,
                                     rows);
        hr_run_epilogue(&s->epilogue, (hr_rows){y, channels, 1},
                        (hr_region){row, rows, 0, channels});
    }
}

static hr_status run_forward(const hr_binding *binding) {
    state *s = binding->state;
    set_factors(s, hr_input_floats(binding, 1), hr_input_floats(binding, 2),
                hr_input_floats(binding, 3));
    hr_parallel_for(s->rows, s->map.channels, normalise_rows, s);
    return HR_OK;
}

const hr_kernel hr_simd_batch_norm_kernel = {
    .name = "simd_batch_norm",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"BatchNormalization", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts_forward,
    .lay_out = hr_lay_out_channels_last,
    .reshape = reshape_forward,
    .run = run_forward,
};

/* ---- Gradient: the params are the clamp, as an hr_epilogue_head ---- */

/* The node whose result an ActivationGrad's activation was given, if that is a clamp. */
static const hr_node *clamped_node(const hr_node *slope, hr_epilogue_head *out_clamp) {
    const hr_node *forward = slope->inputs[1]->producer;
    const hr_activation stated = hr_differentiated_activation(slope);
    hr_activation clamp;
    if (!forward || !hr_activation_of(forward, &clamp) || clamp.kind != stated.kind) return NULL;
    if (clamp.kind == HR_ACT_RELU)
        clamp = (hr_activation){HR_ACT_CLIP, 0, INFINITY};
    else if (clamp.alpha != stated.alpha || clamp.beta != stated.beta)
        return NULL;
    *out_clamp = (hr_epilogue_head){.clamps = true, .low = clamp.alpha, .high = clamp.beta};
    return clamp.kind == HR_ACT_CLIP ? forward->inputs[0]->producer : NULL;
}

static bool is_gradient_of(const hr_node *gradient, const hr_node *norm) {
    if (!hr_node_is(gradient, "BatchNormalizationGrad") || !hr_node_is(norm, "BatchNormalization"))
        return false;
    return gradient->inputs[X] == norm->inputs[0] && gradient->inputs[SCALE] == norm->inputs[1] &&
           gradient->inputs[MEAN] == norm->inputs[3] &&
           gradient->inputs[VARIANCE] == norm->inputs[4] &&
           norm->inputs[2]->tensor.dtype == HR_F32 && !hr_attr_int(norm, "training_mode", 0) &&
           hr_attr_float(gradient, "epsilon", 1e-5) == hr_attr_float(norm, "epsilon", 1e-5);
}

static bool accepts_gradient(hr_step *step) {
    hr_node *first = step->nodes[0], *node = first;
    const hr_node *norm = NULL;
    if (hr_node_is(first, "ActivationGrad")) {
        norm = clamped_node(first, step->params);
        node = hr_step_follower(step);
        if (!is_gradient_of(node, norm)) return false;
        hr_step_add_node(step, node);
    }
    if (!takes_channels(step, node, X)) return false;
    for (int i = DY; i <= VARIANCE; i++)
        hr_step_add_input(step, (i == DY ? first : node)->inputs[i]);
    if (!norm) return true;
    hr_step_add_input(step, norm->inputs[2]);
    hr_step_add_input(step, first->inputs[1]); /* which only check mode reads */
    return true;
}

static void lay_out_gradient(hr_step *step) {
    step->outputs[0].format = hr_channels_last(step->outputs[0].value);
    for (int i = DY; i <= X; i++) hr_want_format(&step->inputs[i], step->outputs[0].format);
    step->in_place = 1 << DY | 1 << X;
}

static hr_status reshape_gradient(hr_binding *binding) {
    return prepare(binding, binding->step->nodes[binding->step->node_count - 1]);
}

static void backpropagate_rows(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    int64_t at = begin * s->map.channels;
    s->simd->training->normalise_gradient(&s->map, (float *)s->binding->out[0]->data + at,
                                          s->dy + at, s->x + at, end - begin);
}

static hr_status run_gradient(const hr_binding *binding) {
    state *s = binding->state;
    const int64_t channels = s->map.channels;
    const float *variance = hr_input_floats(binding, VARIANCE);
    float *intercept = s->terms + channels, *slope = intercept + channels;
    s->dy = hr_input_floats(binding, DY);
    s->x = hr_input_floats(binding, X);
    s->map.head = *(const hr_epilogue_head *)binding->step->params;
    if (s->map.head.clamps) s->map.head.bias = hr_input_floats(binding, BIAS);
    set_factors(s, hr_input_floats(binding, SCALE), hr_input_floats(binding, MEAN), variance);
    const double *totals = sum_moments(s);
    for (int64_t c = 0; c < channels; c++) {
        double widened = (double)variance[c] + s->epsilon,
               pull = s->has_batch_moments ? -s->map.factor[c] / (double)s->rows : 0;
        intercept[c] = (float)(pull * totals[c]);
        slope[c] = (float)(pull * totals[channels + c] / widened);
        if (binding->step->output_count > 1)
            ((float *)binding->out[1]->data)[c] = (float)(totals[channels + c] / sqrt(widened));
    }
    if (binding->step->output_count > 2) hr_store_totals(binding->out[2]->data, totals, channels);
    s->map.intercept = intercept;
    s->map.slope = slope;
    hr_parallel_for(s->rows, 2 * channels, backpropagate_rows, s);
    return HR_OK;
}

const hr_kernel hr_simd_batch_norm_grad_kernel = {
    .name = "simd_batch_norm_grad",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ActivationGrad", "BatchNormalizationGrad", NULL},
    .params_size = sizeof(hr_epilogue_head),
    .state_size = sizeof(state),
    .accepts = accepts_gradient,
    .lay_out = lay_out_gradient,
    .reshape = reshape_gradient,
    .run = run_gradient,
};
