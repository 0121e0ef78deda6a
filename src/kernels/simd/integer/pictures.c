/* Kernels that pick among the bytes of a channels-last picture: MaxPool and nearest Resize. */
#include "kernels/simd/integer/kernels.h"
#include "ops/nn/pool.h"
#include "ops/vision/resize.h"

static bool accepts(hr_step *step) {
    const hr_node *node = step->nodes[0];
    int rank = node->inputs[0]->tensor.shape.rank;
    if (!hr_holds_bytes(node->inputs[0]) || node->output_count > 1) return false;
    if (hr_node_is(node, "MaxPool")
            ? rank > 4
            : rank != 4 || strcmp(hr_attr_text(node, "mode", "nearest"), "nearest") != 0)
        return hr_step_decline(step, "it only picks pixels of flat pictures");
    hr_step_add_input(step, node->inputs[0]);
    return true;
}

/* ---- MaxPool: down the columns into a padded line, and then along that ---- */

typedef struct pooler {
    const hr_binding *binding;
    hr_pooling pooling;
    int64_t channels;
    size_t line_bytes;
} pooler;

static hr_status reshape_pool(hr_binding *binding) {
    pooler *s = binding->state;
    *s = (pooler){binding, .channels = binding->in[0]->shape.dims[1]};
    HR_TRY(hr_pooling_of(binding->step->nodes[0], &binding->in[0]->shape, &s->pooling));
    const hr_window_axis *across = &s->pooling.window.axes[2];
    int64_t reach =
                (across->out - 1) * across->stride + (across->kernel - 1) * across->dilation + 1,
            width = hr_max(reach, across->pad_begin + across->in);
    if (across->pad_begin < 0 || width > 4 * across->in + UINT8_MAX)
        return hr_fail(HR_UNSUPPORTED, "the padding is negative or too wide");
    s->line_bytes = hr_align((size_t)(width * s->channels));
    binding->scratch_bytes = s->line_bytes * (size_t)hr_thread_count();
    return HR_OK;
}

static void pool_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const pooler *s = argument;
    const hr_integer_routines *routines = hr_simd_routines()->integer;
    const hr_window_axis *down = &s->pooling.window.axes[1], *across = &s->pooling.window.axes[2];
    const uint8_t *x = s->binding->in[0]->data, flip = hr_flip_of(s->binding->in[0]->dtype);
    const int64_t channels = s->channels, length = across->in * channels;
    uint8_t *y = s->binding->out[0]->data,
            *padded =
                memset(hr_thread_scratch(s->binding, s->line_bytes, thread), flip, s->line_bytes);
    for (int64_t line = begin; line < end; line++) {
        hr_pooling_span rows = hr_pooling_span_of(&s->pooling, 1, line % down->out);
        routines->maxima(&(hr_byte_maxima){
            x + (line / down->out * down->in + (rows.count ? rows.first : 0)) * length,
            padded + across->pad_begin * channels, 1, 0, length, rows.count,
            down->dilation * length, flip});
        routines->maxima(&(hr_byte_maxima){padded, y + line * across->out * channels, across->out,
                                           across->stride * channels, channels, across->kernel,
                                           across->dilation * channels, flip});
    }
}

static hr_status run_pool(const hr_binding *binding) {
    pooler *s = binding->state;
    hr_parallel_for(binding->in[0]->shape.dims[0] * s->pooling.window.axes[1].out,
                    (int64_t)s->line_bytes, pool_lines, s);
    return HR_OK;
}

const hr_kernel hr_integer_pool_kernel = {"simd_integer_pool",
                                          HR_PROVIDER_SIMD,
                                          (const char *const[]){"MaxPool", NULL},
                                          0,
                                          sizeof(pooler),
                                          accepts,
                                          hr_lay_out_pictures,
                                          reshape_pool,
                                          run_pool};

/* ---- Resize ---- */

typedef struct resizer {
    const hr_binding *binding;
    int32_t *sources[2]; /* of each row, and of each column */
} resizer;

static hr_status reshape_resize(hr_binding *binding) {
    resizer *s = binding->state;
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
    const resizer *s = argument;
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

static hr_status run_resize(const hr_binding *binding) {
    const int64_t *dims = binding->out[0]->shape.dims;
    hr_parallel_for(dims[0] * dims[2], dims[3] * (dims[1] / 4 + 4), resize_lines, binding->state);
    return HR_OK;
}

const hr_kernel hr_integer_resize_kernel = {"simd_integer_resize",
                                            HR_PROVIDER_SIMD,
                                            (const char *const[]){"Resize", NULL},
                                            0,
                                            sizeof(resizer),
                                            accepts,
                                            hr_lay_out_pictures,
                                            reshape_resize,
                                            run_resize};
