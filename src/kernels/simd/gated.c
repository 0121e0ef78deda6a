/* The end of squeeze-and-excite: a product with a gate per picture and channel, and the pointwise
 * convolution that reads it. A large picture is scaled a block at a time, on its way through L1. */
#include "base/parallel.h"
#include "kernels/simd/direct.h"

enum { PICTURE, GATE };
enum {
    GATED_BLOCK = 4 << 10,  /* floats, which stay in L1 */
    FEWEST_PIXELS = 512,    /* for going by blocks, each of which reads all the weights */
    MOST_WEIGHTS = 32 << 10 /* likewise */
};

typedef struct state {
    hr_direct_conv conv;
    int64_t pixels, channels; /* of one picture */
    int64_t block_rows, blocks;
    size_t thread_bytes; /* 0 where all is scaled first */
} state;

static bool is_gate_of(const hr_value *gate, const hr_value *picture) {
    const hr_shape *g = &gate->tensor.shape, *x = &picture->tensor.shape;
    return g->rank == 4 && x->rank == 4 && g->dims[1] == x->dims[1] && g->dims[2] == 1 &&
           g->dims[3] == 1 && x->dims[2] != 1;
}

static bool accepts(hr_step *step) {
    const hr_node *product = step->nodes[0];
    const int gate = is_gate_of(product->inputs[1], product->inputs[0]);
    if (!is_gate_of(product->inputs[gate], product->inputs[1 - gate])) return false;
    hr_node *conv = hr_step_follower(step);
    if (!hr_is_pointwise(conv, hr_step_result(step)) || !hr_simd_takes_pictures(step)) return false;
    hr_step_add_input(step, product->inputs[1 - gate]);
    hr_step_add_input(step, product->inputs[gate]);
    hr_step_add_node(step, conv);
    hr_finish_claim(step, hr_node_input(conv, 2), 1, true, step->params);
    return true;
}

static void lay_out(hr_step *step) {
    hr_lay_out_channels_last(step);
    hr_want_format(&step->inputs[GATE], HR_ROW_MAJOR_FORMAT);
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_tensor *x = binding->in[PICTURE];
    if (binding->in[GATE]->shape.dims[0] > x->shape.dims[0] ||
        binding->in[GATE]->shape.dims[1] != x->shape.dims[1] ||
        x->shape.dims[1] != binding->calls[0].out[0]->shape.dims[1])
        return hr_fail(HR_UNSUPPORTED, "the gate enlarges the picture");
    HR_TRY(hr_direct_conv_prepare(binding, binding->step->params, x, &s->conv));
    s->channels = x->shape.dims[1];
    s->pixels = x->shape.dims[2] * x->shape.dims[3];
    binding->scratch_bytes = hr_tensor_bytes(x);
    s->block_rows = s->pixels;
    if (s->pixels >= FEWEST_PIXELS && s->channels * s->conv.finish.columns <= MOST_WEIGHTS) {
        s->block_rows =
            hr_round_up(hr_ceil_div(GATED_BLOCK, s->channels), 2 * (int64_t)HR_TILE_ROWS);
        s->thread_bytes = hr_align((size_t)(s->block_rows * s->channels) * sizeof(float));
        binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
    }
    s->blocks = hr_ceil_div(s->pixels, s->block_rows);
    return HR_OK;
}

static void scale(const state *s, int64_t pixel, int64_t count, float *scaled) {
    hr_tensor *const *in = s->conv.finish.binding->in;
    float *gate = (float *)in[GATE]->data +
                  (in[GATE]->shape.dims[0] > 1 ? pixel / s->pixels * s->channels : 0);
    s->conv.finish.simd->combine(
        HR_POST_MUL, (hr_rows){scaled, s->channels, 1},
        (hr_rows){(float *)in[PICTURE]->data + pixel * s->channels, s->channels, 1},
        (hr_rows){gate, 0, 1}, count, s->channels);
}

static void run_blocks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->conv.finish.binding;
    float *scaled = hr_thread_scratch(binding, s->thread_bytes, thread);
    for (int64_t task = begin; task < end; task++) {
        int64_t first = task % s->blocks * s->block_rows,
                pixel = task / s->blocks * s->pixels + first,
                count = hr_min(s->block_rows, s->pixels - first);
        scale(s, pixel, count, scaled);
        hr_pointwise_pixels(&s->conv, scaled,
                            (float *)binding->out[0]->data + pixel * s->conv.finish.columns, pixel,
                            count);
    }
}

static void scale_pixels(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    for (int64_t count; begin < end; begin += count) {
        count = hr_min(end - begin, s->pixels - begin % s->pixels);
        scale(s, begin, count, (float *)s->conv.finish.binding->scratch + begin * s->channels);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_tensor scaled = hr_tensor_borrow(binding->in[PICTURE]);
    if (s->thread_bytes) {
        hr_parallel_balanced(
            scaled.shape.dims[0] * s->blocks,
            hr_cost_of_products(s->block_rows * s->channels * s->conv.finish.columns), run_blocks,
            s);
        return HR_OK;
    }
    hr_parallel_for(scaled.shape.dims[0] * s->pixels, s->channels, scale_pixels, s);
    scaled.data = binding->scratch;
    hr_direct_conv_run(&s->conv, &scaled, binding->out[0]->data);
    return HR_OK;
}

const hr_kernel hr_simd_gated_kernel = {
    .name = "simd_gated",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Mul", NULL},
    .params_size = sizeof(hr_finish_plan),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = lay_out,
    .reshape = reshape,
    .run = run,
};
