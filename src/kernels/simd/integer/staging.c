#include "kernels/simd/integer/staging.h"

enum { PIXELS_AT_ONCE = 512 };

hr_status hr_staging_plan(hr_staging *s) {
    const hr_tensor *x = s->result->binding->in[0];
    s->is_planar = !hr_tensor_has_format(x, hr_format_of_layout(HR_CHANNELS_LAST, x->shape.rank));
    int64_t step = s->pixel_step = x->shape.dims[1] * s->element_size;
    for (int i = HR_MAX_SPATIAL - 1; i >= 0; i--) {
        const hr_window_axis *axis = &s->window.axes[i];
        s->dims[i] =
            hr_max(axis->pad_begin + axis->in,
                   (axis->out - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1);
        if (axis->pad_begin < 0 || s->dims[i] > HR_MAX_ELEMENTS / step / x->shape.dims[0])
            return hr_fail(HR_UNSUPPORTED, "the padding is negative or too wide");
        s->is_padded |= s->dims[i] > axis->in;
        s->steps[i] = step;
        step *= s->dims[i];
    }
    s->batch_step = step;
    s->bytes = hr_align((size_t)(step * x->shape.dims[0]) + HR_STEP_BYTES);
    return HR_OK;
}

static void pad(const hr_staging *s, uint8_t *to, int64_t pixels) {
    const uint8_t zero = s->result->zero;
    const int64_t bytes = pixels * s->pixel_step;
    if (s->element_size == 1)
        memset(to, zero, (size_t)bytes);
    else
        for (int64_t i = 0; i < bytes; i += 2) memcpy(to + i, &(uint16_t){zero}, 2);
}

/* `line` counts through the planes and rows of one picture of the input. */
static void copy_line(const hr_staging *s, int64_t picture, int64_t line, uint8_t *to) {
    const hr_integer_routines *routines = s->result->simd->integer;
    const hr_tensor *x = s->result->binding->in[0];
    const hr_window_axis *axes = s->window.axes;
    const int64_t channels = x->shape.dims[1], width = axes[2].in,
                  pixels = axes[0].in * axes[1].in * width;
    const uint8_t *from = (const uint8_t *)x->data + picture * pixels * channels;
    if (!s->is_planar) {
        routines->stage(to, from + line * width * channels, width * channels, s->result->flip,
                        s->element_size);
        return;
    }
    uint8_t joined[(PIXELS_AT_ONCE + 1) * HR_MOST_PLANES];
    for (int64_t done = 0; done < width; done += PIXELS_AT_ONCE) {
        int64_t count = hr_min(PIXELS_AT_ONCE, width - done);
        routines->interleave(joined, from + line * width + done, channels, pixels, count);
        routines->stage(to + done * s->pixel_step, joined, count * channels, s->result->flip,
                        s->element_size);
    }
}

static void fill_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_staging *s = argument;
    const hr_window_axis *axes = s->window.axes;
    for (int64_t line = begin; line < end; line++) {
        uint8_t *to = (uint8_t *)s->result->binding->scratch + line * s->steps[1];
        int64_t row = line % s->dims[1] - axes[1].pad_begin, planes = line / s->dims[1],
                plane = planes % s->dims[0] - axes[0].pad_begin;
        int64_t filled = 0;
        if (row >= 0 && row < axes[1].in && plane >= 0 && plane < axes[0].in) {
            pad(s, to, axes[2].pad_begin);
            copy_line(s, planes / s->dims[0], plane * axes[1].in + row,
                      to + axes[2].pad_begin * s->pixel_step);
            filled = axes[2].pad_begin + axes[2].in;
        }
        pad(s, to + filled * s->pixel_step, s->dims[2] - filled);
    }
}

void hr_staging_fill(hr_staging *s) {
    hr_parallel_for(s->result->binding->in[0]->shape.dims[0] * s->dims[0] * s->dims[1],
                    s->steps[1] / (s->is_planar ? 1 : 4) + 1, fill_lines, s);
}

void hr_staging_windows(const hr_staging *s, int64_t pixel, int64_t count, int64_t *offsets) {
    const hr_window_axis *across = &s->window.axes[2];
    const int64_t step = across->stride * s->pixel_step;
    for (const int64_t end = pixel + count; pixel < end;) {
        int64_t offset = 0, rest = pixel,
                in_line = hr_min(across->out - pixel % across->out, end - pixel);
        for (int i = HR_MAX_SPATIAL - 1; i >= 0; rest /= s->window.axes[i--].out)
            offset += rest % s->window.axes[i].out * s->window.axes[i].stride * s->steps[i];
        offset += rest * s->batch_step;
        for (int64_t i = 0; i < in_line; i++, offset += step) *offsets++ = offset;
        pixel += in_line;
    }
}
