/* Group and instance normalisation of channels-last images. */
#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/epilogue.h"

enum { SCALE = 1, BIAS };
enum { CHANNELS_PER_TASK = 16, BLOCK = 4096 };

typedef struct state {
    hr_bound_eltwise epilogue;
    int64_t batch, pixels, group_size;
    int64_t task_channels, block_pixels; /* a task of the statistics has whole groups */
    float epsilon;
} state;

static bool accepts(hr_step *step) {
    hr_node *node = step->nodes[0];
    const hr_shape *x = &node->inputs[0]->tensor.shape;
    if (!hr_simd_takes_images(step)) return false;
    if (x->rank < 4 || x->dims[1] < CHANNELS_PER_TASK / 2)
        return hr_step_decline(step, "it takes images of 8 channels or more");
    for (int i = 0; i <= BIAS; i++) hr_step_add_input(step, node->inputs[i]);
    hr_claim_epilogue(step, NULL, 1, 0, step->params);
    return true;
}

/* The scratch has a row of means for each image, and then as many rows of factors. */
static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_node *node = binding->step->nodes[0];
    const hr_shape *x = &binding->in[0]->shape;
    HR_TRY(hr_bind_epilogue(binding, binding->step->params, &s->epilogue));
    s->batch = x->dims[0];
    s->pixels = hr_shape_product(x, 2, x->rank);
    s->group_size = x->dims[1] / hr_attr_int(node, "num_groups", x->dims[1]);
    s->task_channels = hr_round_up(CHANNELS_PER_TASK, s->group_size);
    s->block_pixels = hr_ceil_div(BLOCK, x->dims[1]);
    s->epsilon = (float)hr_attr_float(node, "epsilon", 1e-5);
    binding->scratch_bytes = (size_t)(2 * s->batch * x->dims[1]) * sizeof(float);
    return HR_OK;
}

static void average_within_groups(const state *s, float *values, int64_t count) {
    for (int64_t first = 0; first < count; first += s->group_size) {
        float mean = s->epilogue.simd->sum(values + first, s->group_size) / (float)s->group_size;
        for (int64_t i = 0; i < s->group_size; i++) values[first + i] = mean;
    }
}

static void measure(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->epilogue.binding;
    const int64_t channels = s->epilogue.columns, parts = hr_ceil_div(channels, s->task_channels);
    for (int64_t task = begin, joined; task < end; task += joined) {
        joined = hr_min(end - task, parts - task % parts);
        int64_t image = task / parts, first = task % parts * s->task_channels,
                count = hr_min(joined * s->task_channels, channels - first);
        hr_rows x = {(float *)binding->in[0]->data + image * s->pixels * channels + first, channels,
                     1};
        float *means = (float *)binding->scratch + image * channels + first,
              *factors = means + s->batch * channels;
        s->epilogue.simd->sum_rows(means, x, NULL, s->pixels, count, (float)s->pixels);
        average_within_groups(s, means, count);
        s->epilogue.simd->sum_rows(factors, x, means, s->pixels, count, (float)s->pixels);
        average_within_groups(s, factors, count);
        for (int64_t i = 0; i < count; i++)
            factors[i] = ((const float *)binding->in[SCALE]->data)[first + i] /
                         sqrtf(factors[i] + s->epsilon);
    }
}

static void normalise(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->epilogue.binding;
    const hr_simd *simd = s->epilogue.simd;
    const int64_t channels = s->epilogue.columns, blocks = hr_ceil_div(s->pixels, s->block_pixels);
    for (int64_t task = begin; task < end; task++) {
        int64_t image = task / blocks, first = task % blocks * s->block_pixels;
        int64_t row = image * s->pixels + first, rows = hr_min(s->block_pixels, s->pixels - first);
        hr_rows x = {(float *)binding->in[0]->data + row * channels, channels, 1},
                y = {(float *)binding->out[0]->data + row * channels, channels, 1};
        float *means = (float *)binding->scratch + image * channels;
        simd->combine(HR_POST_SUB, y, x, (hr_rows){means, 0, 1}, rows, channels);
        simd->combine(HR_POST_MUL, y, y, (hr_rows){means + s->batch * channels, 0, 1}, rows,
                      channels);
        simd->combine(HR_POST_ADD, y, y, (hr_rows){binding->in[BIAS]->data, 0, 1}, rows, channels);
        hr_run_epilogue(&s->epilogue, y, (hr_region){row, rows, 0, channels});
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(s->batch * hr_ceil_div(s->epilogue.columns, s->task_channels),
                    s->pixels * s->task_channels, measure, s);
    hr_parallel_for(s->batch * hr_ceil_div(s->pixels, s->block_pixels),
                    2 * s->block_pixels * s->epilogue.columns, normalise, s);
    return HR_OK;
}

const hr_kernel hr_simd_group_norm_kernel = {
    .name = "simd_group_norm",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"GroupNormalization", "InstanceNormalization", NULL},
    .params_size = sizeof(hr_eltwise),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_channels_last,
    .reshape = reshape,
    .run = run,
};
