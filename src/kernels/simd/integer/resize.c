/* Nearest Resize of the height and width of channels-last bytes. */
#include "ops/vision/resize.h"
#include "kernels/simd/integer/kernels.h"

typedef struct state {
    const hr_binding *binding;
    int32_t *sources[2]; /* of each row, and of each column */
} state;

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    if (!hr_holds_bytes(node->inputs[0])) return false;
    if (node->inputs[0]->tensor.shape.rank != 4 ||
        strcmp(hr_attr_text(node, "mode", "nearest"), "nearest") != 0)
        return hr_step_decline(step, "it only picks pixels of flat images");
    if ((uint64_t)node->inputs[0]->tensor.shape.dims[1] < 4)
        return hr_step_decline(step, "there are too few channels");
    if (hr_seems_to_resize_channels(node)) return hr_step_decline(step, "it changes the channels");
    hr_step_add_input(step, node->inputs[0]);
    return true;
}

static hr_status reshape(hr_binding *binding) {
    state *s = binding->state;
    hr_resize resize;
    s->binding = binding;
    HR_TRY(hr_resize_of(&binding->calls[0], &resize));
    if (resize.crops || !resize.axes[0].is_identity || !resize.axes[1].is_identity ||
        resize.axes[2].taps * resize.axes[3].taps != 1)
        return hr_fail(HR_UNSUPPORTED, "it only picks among whole heights and widths");
    for (int i = 0; i < 2; i++) {
        if (!(s->sources[i] =
                  hr_pool_alloc(binding->pool, resize.axes[2 + i].out, sizeof(int32_t))))
            return HR_NO_MEMORY;
        hr_resize_table(&resize, 2 + i, s->sources[i], HR_F32, NULL);
    }
    return HR_OK;
}

static void resize_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const state *s = argument;
    const hr_tensor *x = s->binding->in[0], *y = s->binding->out[0];
    const int64_t channels = y->shape.dims[1], height = y->shape.dims[2], width = y->shape.dims[3];
    for (int64_t line = begin; line < end; line++) {
        const int64_t row = line / height * x->shape.dims[2] + s->sources[0][line % height];
        const uint8_t *from = (const uint8_t *)x->data + row * x->shape.dims[3] * channels;
        uint8_t *to = (uint8_t *)y->data + line * width * channels;
        for (int64_t i = 0; i < width; i++)
            memcpy(to + i * channels, from + s->sources[1][i] * channels, (size_t)channels);
    }
}

static hr_status run(const hr_binding *binding) {
    const int64_t *dims = binding->out[0]->shape.dims;
    hr_parallel_for(dims[0] * dims[2], dims[3] * (dims[1] / 4 + 4), resize_lines, binding->state);
    return HR_OK;
}

const hr_kernel hr_integer_resize_kernel = {
    .name = "simd_integer_resize",
    .provider = HR_PROVIDER_SIMD,
    .ops = (const char *const[]){"Resize", NULL},
    .state_size = sizeof(state),
    .accepts = accepts,
    .lay_out = hr_lay_out_images,
    .reshape = reshape,
    .run = run,
};
