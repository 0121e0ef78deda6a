/* A transposed convolution into few channels whose windows lie side by side, as at the end of a
 * segmentation network. One product gives each input pixel's whole patch, which fills the vectors
 * that its channels alone would leave empty. */
#include "base/parallel.h"
#include "kernels/simd/conv.h"

enum { RUN = 96 /* input pixels in a task */, LARGEST_PATCH = 64 };

typedef struct state {
    hr_finish finish; /* without the bias, which is added as the patches are laid down */
    int bias_port;
    hr_window window;
    hr_product product;
    int64_t runs; /* in a line */
    size_t thread_bytes;
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    const hr_shape *w = &node->inputs[1]->tensor.shape;
    const int64_t *strides;
    if (w->rank > 4 || hr_attr_ints(node, "strides", &strides) != w->rank - 2 ||
        memcmp(strides, w->dims + 2, (w->rank - 2) * sizeof *strides) != 0)
        return false;
    if (hr_attr_int(node, "group", 1) != 1 || w->dims[1] >= hr_simd_routines()->lanes ||
        hr_shape_product(w, 1, w->rank) > LARGEST_PATCH)
        return false;
    return hr_window_has_only(node, "pads", 0) && hr_window_has_only(node, "dilations", 1) &&
           hr_window_has_only(node, "output_padding", 0) &&
           !hr_attrs_find(node->attrs, "output_shape") && hr_conv_claim(step, false);
}

/* The weights are [input channel][output channel][tap], which is a matrix already. */
static hr_status pack(const hr_packing *packing, const hr_tensor *const *sources, void *packed) {
    const state *s = packing->argument;
    hr_pack_matrix(s->finish.simd, sources[0]->data, s->product.depth, s->product.columns,
                   s->product.columns, 1, packed);
    return HR_OK;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    const hr_node *node = binding->step->nodes[0];
    const hr_shape *w = &node->inputs[1]->tensor.shape;
    HR_TRY(hr_finish_prepare(binding, binding->step->params, &s->finish));
    s->bias_port = s->finish.bias_port;
    s->finish.bias_port = HR_NO_PORT;
    HR_TRY(hr_window_of_transposed(node, &binding->in[0]->shape, w->dims + 2, &s->window));
    s->product = hr_plain_product(0, hr_shape_product(w, 1, w->rank), w->dims[0],
                                  hr_panel_width(s->finish.simd));
    s->product.c_pitch = hr_round_up(s->product.columns, s->finish.simd->lanes);
    s->runs = hr_ceil_div(s->window.axes[2].in, RUN);
    s->thread_bytes = hr_align((size_t)(RUN * s->product.c_pitch) * sizeof(float));
    binding->scratch_bytes = s->thread_bytes * (size_t)hr_thread_count();
    size_t bytes =
        (size_t)hr_packed_size(s->finish.simd, w->dims[0], s->product.columns) * sizeof(float);
    return hr_binding_pack(binding,
                           &(hr_packing){.name = "simd patches",
                                         .sources = {node->inputs[1]},
                                         .bytes = bytes,
                                         .takes_unaligned = true,
                                         .fill = pack,
                                         .argument = s},
                           (const void **)&s->product.b);
}

/* One row of each patch, into its output line. */
static void lay_down(const state *s, const float *patches, int64_t count, float *y) {
    const int64_t channels = s->finish.columns, width = s->window.axes[2].kernel,
                  taps = s->product.columns / channels, pitch = s->product.c_pitch;
    const float *bias =
        s->bias_port == HR_NO_PORT ? NULL : s->finish.binding->in[s->bias_port]->data;
    for (int64_t i = 0; i < width * channels; i++) {
        const float *from = patches + i % channels * taps + i / channels,
                    shift = bias ? bias[i % channels] : 0;
        for (int64_t pixel = 0; pixel < count; pixel++)
            y[pixel * width * channels + i] = from[pixel * pitch] + shift;
    }
}

static void run_tasks(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_binding *binding = s->finish.binding;
    const hr_window_axis *down = &s->window.axes[1], *across = &s->window.axes[2];
    const int64_t channels = s->finish.columns;
    hr_product product = s->product;
    product.c = hr_thread_scratch(binding, s->thread_bytes, thread);
    product.columns = product.c_pitch; /* whole vectors, as the packed weights end in zeros */
    for (int64_t task = begin; task < end; task++) {
        int64_t line = task / s->runs, x = task % s->runs * RUN;
        product.rows = hr_min(RUN, across->in - x);
        product.a = (const float *)binding->in[0]->data + (line * across->in + x) * product.depth;
        hr_multiply(s->finish.simd, &product);
        for (int64_t row = 0; row < down->kernel; row++) {
            int64_t pixel = (line * down->kernel + row) * across->out + x * across->kernel,
                    pixels = product.rows * across->kernel;
            hr_rows y = {(float *)binding->out[0]->data + pixel * channels, channels, 1};
            lay_down(s, product.c + row * across->kernel, product.rows, y.data);
            hr_finish_unstored(&s->finish, y, pixel, pixels);
        }
    }
}

static hr_status run(const hr_binding *binding) {
    state *s = binding->state;
    hr_parallel_for(
        binding->in[0]->shape.dims[0] * s->window.axes[1].in * s->runs,
        hr_cost_of_products(s->window.axes[2].in / s->runs * s->product.depth * s->product.c_pitch),
        run_tasks, s);
    return HR_OK;
}

const hr_kernel hr_simd_patches_kernel = {
    .name = "simd_patches",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"ConvTranspose", NULL},
    .params_size = sizeof(hr_finish_plan),
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_channels_last,
    .reshape = reshape,
    .run = run,
};
