/* DequantizeLinear, AveragePool or GlobalAveragePool, and any quantizer, channels-last. The rows of
 * a window are added up in one line of floats, which is then pooled along its length. */
#include "kernels/simd/integer/kernels.h"
#include "ops/nn/pool.h"

enum { BLOCK = 2048 };

typedef struct params {
    hr_quantization from, to;
} params;

typedef struct state {
    const hr_simd *simd;
    const hr_binding *binding;
    hr_pooling pooling;
    int64_t channels;
    float *divisors;
    size_t thread_bytes; /* a line of the input, and a line of the result */
} state;

static bool accepts(hr_step *step) {
    params *p = step->params;
    const hr_node *node = step->nodes[0];
    hr_node *pool = hr_step_follower(step);
    const int rank = node->inputs[0]->tensor.shape.rank;
    if (!hr_dequantizes_bytes(node) || rank < 3 || rank > 4 ||
        (!hr_node_is(pool, "AveragePool") && !hr_node_is(pool, "GlobalAveragePool")))
        return hr_step_decline(step, "it takes averages of bytes along one or two axes");
    hr_step_add_input(step, node->inputs[0]);
    hr_step_add_node(step, pool);
    p->from = hr_quantization_of(node);
    hr_claim_quantizer(step, &p->to);
    return true;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const params *p = binding->step->params;
    *s = (state){hr_cpu_descriptor(), binding, .channels = binding->in[0]->shape.dims[1]};
    HR_TRY(hr_pooling_of(binding->step->nodes[1], &binding->in[0]->shape, &s->pooling));
    const hr_window_axis *across = &s->pooling.window.axes[2];
    if (!(s->divisors = hr_pool_alloc(binding->pool, across->out, sizeof(float))))
        return HR_NO_MEMORY;
    for (int64_t i = 0; i < across->out; i++)
        s->divisors[i] = (float)hr_pooling_span_of(&s->pooling, 2, i).divisor / p->from.scale;
    s->thread_bytes = hr_align((size_t)((across->in + across->out) * s->channels) * sizeof(float));
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
    return HR_OK;
}

/* In steps of the input, which are whole numbers and so add exactly. */
static void add_rows(const state *s, const uint8_t *x, int64_t rows, int64_t length, float *sums) {
    hr_quantization steps = ((const params *)s->binding->step->params)->from;
    steps.scale = 1;
    const int64_t pitch = s->pooling.window.axes[1].dilation * length;
    _Alignas(64) float next[BLOCK];
    if (rows == 0) memset(sums, 0, (size_t)length * sizeof *sums);
    for (int64_t at = 0; at < length; at += BLOCK) {
        const int64_t count = hr_min(BLOCK, length - at);
        const hr_rows total = {sums + at, 0, 1};
        for (int64_t r = 0; r < rows; r++) {
            s->simd->integer->dequantize(r ? next : sums + at, x + r * pitch + at, count, &steps);
            if (r) s->simd->combine(HR_POST_ADD, total, total, (hr_rows){next, 0, 1}, 1, count);
        }
    }
}

static void average_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_tensor *y = s->binding->out[0];
    const uint8_t *x = s->binding->in[0]->data;
    const hr_window_axis *down = &s->pooling.window.axes[1];
    hr_window_row row = hr_window_row_of(&s->pooling.window, s->channels);
    const int64_t in_length = row.in_width * s->channels, out_length = row.out_width * s->channels;
    float *sums = hr_thread_scratch(s->binding, s->thread_bytes, thread), *means = sums + in_length;
    row.x = sums;
    row.divisors = s->divisors;
    row.tap_rows = 1;
    for (int64_t line = begin; line < end; line++) {
        const hr_pooling_span span = hr_pooling_span_of(&s->pooling, 1, line % down->out);
        const int64_t first = line / down->out * down->in + (span.count ? span.first : 0);
        add_rows(s, x + first * in_length, span.count, in_length, sums);
        row.row_divisor = (float)span.divisor;
        row.y = y->dtype == HR_F32 ? (float *)y->data + line * out_length : means;
        s->simd->average_pool(&row);
        if (y->dtype != HR_F32)
            s->simd->integer->quantize((uint8_t *)y->data + line * out_length, means, out_length,
                                       &((const params *)s->binding->step->params)->to);
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    const hr_window_axis *axes = s->pooling.window.axes;
    hr_parallel_for(binding->in[0]->shape.dims[0] * axes[1].out,
                    axes[2].in * s->channels * (axes[1].kernel / 2 + 1), average_lines, s);
    return HR_OK;
}

const hr_kernel hr_integer_average_kernel = {
    .name = "simd_integer_average",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"DequantizeLinear", NULL},
    .params_size = sizeof(params),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_images,
    .reshape = reshape,
    .run = run,
};
