/* Group and instance normalisation of images that are channels-last or row-major. */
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
    if (node->inputs[0]->tensor.shape.rank < 3 || !hr_simd_takes_images(step)) return false;
    for (int i = 0; i <= BIAS; i++) hr_step_add_input(step, node->inputs[i]);
    hr_claim_epilogue(step, NULL, 1, 0, step->params);
    return true;
}

/* Vectors run along the channels where those lie side by side already, and are enough. */
static void lay_out(hr_step *step) {
    hr_eltwise *epilogue = step->params;
    const hr_step_port *x = &step->inputs[0];
    const hr_shape *shape = &x->value->tensor.shape;
    if (hr_format_equal(x->format, hr_channels_last(x->value)) &&
        (shape->dims[1] < 0 || shape->dims[1] >= CHANNELS_PER_TASK / 2)) {
        hr_lay_out_channels_last(step);
        return;
    }
    epilogue->channel_axis = shape->rank - 1;
    step->inputs[0].format = HR_ROW_MAJOR_FORMAT;
    hr_lay_out_eltwise(step, epilogue, HR_ROW_MAJOR_FORMAT);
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
    for (int64_t first = 0; s->group_size > 1 && first < count; first += s->group_size) {
        float mean;
        s->epilogue.simd->fold_rows(HR_FOLD_SUM, &mean, (hr_rows){values + first}, NULL, 1,
                                    s->group_size, (float)s->group_size);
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
        s->epilogue.simd->fold_columns(HR_FOLD_SUM, means, x, NULL, s->pixels, count,
                                       (float)s->pixels);
        average_within_groups(s, means, count);
        s->epilogue.simd->fold_columns(HR_FOLD_SQUARES, factors, x, means, s->pixels, count,
                                       (float)s->pixels);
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

/* Of row-major images. */
static void normalise_groups(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_simd *simd = s->epilogue.simd;
    hr_tensor *const *in = s->epilogue.binding->in;
    const int64_t size = s->group_size * s->pixels, width = s->epilogue.columns;
    for (int64_t group = begin; group < end; group++) {
        float *x = (float *)in[0]->data + group * size,
              *y = (float *)s->epilogue.binding->out[0]->data + group * size, mean, variance;
        simd->fold_rows(HR_FOLD_SUM, &mean, (hr_rows){x}, x, 1, size, (float)size);
        mean += x[0]; /* exact for a constant group */
        simd->fold_rows(HR_FOLD_SQUARES, &variance, (hr_rows){x}, &mean, 1, size, (float)size);
        for (int64_t done = 0, count; done < size; done += count) {
            const int64_t channel =
                (group * s->group_size + done / s->pixels) % in[0]->shape.dims[1];
            const hr_activation affine = {HR_ACT_LINEAR,
                                          ((const float *)in[SCALE]->data)[channel] /
                                              sqrtf(variance + s->epsilon),
                                          ((const float *)in[BIAS]->data)[channel]};
            const hr_rows own = {y + done, 0, 1};
            count = hr_min(BLOCK, s->pixels - done % s->pixels);
            simd->combine(HR_POST_SUB, own, (hr_rows){x + done, 0, 1}, (hr_rows){&mean}, 1, count);
            simd->activate(affine, own, own, 1, count);
        }
        hr_run_epilogue(&s->epilogue, (hr_rows){y, width, 1},
                        (hr_region){group * size / width, size / width, 0, width});
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    if (s->epilogue.program->channel_axis > 1) {
        hr_parallel_for(s->batch * binding->in[0]->shape.dims[1] / s->group_size,
                        3 * s->group_size * s->pixels, normalise_groups, s);
        return HR_OK;
    }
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
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
