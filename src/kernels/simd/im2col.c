#include "kernels/simd/im2col.h"

#include "base/integer.h"
#include "base/parallel.h"
#include "kernels/simd/integer/microkernels.h"

enum { PIXELS_AT_ONCE = 512 };

int64_t hr_segment_length(const hr_window *window, int64_t groups, int64_t channels) {
    const hr_window_axis *across = &window->axes[2];
    return (groups == 1 && across->dilation == 1 ? across->kernel : 1) * channels;
}

static hr_status plan_segments(hr_im2col *m, hr_pool *pool) {
    const hr_window_axis *axes = m->window.axes;
    const int64_t channels = m->input.shape.dims[1] / m->groups;
    m->segment_length = hr_segment_length(&m->window, m->groups, channels);
    const int64_t across = axes[2].kernel * channels / m->segment_length;
    m->segment_count = axes[0].kernel * axes[1].kernel * across;
    if (!(m->segment_offsets = hr_pool_alloc(pool, m->segment_count, sizeof(int64_t))))
        return HR_NO_MEMORY;
    for (int64_t i = 0; i < m->segment_count; i++) {
        const int64_t taps[] = {i / across / axes[1].kernel, i / across % axes[1].kernel,
                                i % across};
        for (int k = 0; k < HR_MAX_SPATIAL; k++) /* a negative padding crops */
            m->segment_offsets[i] +=
                (taps[k] * axes[k].dilation + m->before[k] - axes[k].pad_begin) * m->steps[k];
    }
    return HR_OK;
}

hr_status hr_plan_im2col(hr_im2col *m, hr_pool *pool, const hr_tensor *x) {
    m->input = hr_tensor_describe(x->dtype, &x->shape, NULL);
    memcpy(m->input.strides, x->strides, sizeof x->strides);
    m->is_copy = !hr_tensor_has_format(x, hr_format_of_layout(HR_CHANNELS_LAST, x->shape.rank));
    m->is_pointwise = true;
    m->rows = x->shape.dims[0];
    m->batch_step = x->shape.dims[1] * m->element_size;
    for (int i = HR_MAX_SPATIAL - 1; i >= 0; i--) {
        const hr_window_axis *axis = &m->window.axes[i];
        const int64_t reach =
            (axis->out - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
        m->before[i] = hr_max(axis->pad_begin, 0);
        m->dims[i] = m->before[i] + hr_max(axis->in, reach - axis->pad_begin);
        if (m->dims[i] > HR_MAX_ELEMENTS / m->batch_step / x->shape.dims[0])
            return hr_fail(HR_UNSUPPORTED, "the padding is too large");
        m->steps[i] = m->batch_step;
        m->batch_step *= m->dims[i];
        m->rows *= axis->out;
        m->is_copy |= m->dims[i] > axis->in;
        m->is_pointwise &= axis->stride == 1 && axis->kernel == 1 && axis->out == m->dims[i];
        m->skips_taps |= x->dtype == HR_F32 && axis->dilation > 1 && 4 * axis->pad_begin > axis->in;
    }
    return plan_segments(m, pool);
}

static void fill_pixels(const hr_im2col *m, char *to, int64_t count) {
    const int64_t bytes = count * m->steps[2];
    if (m->element_size != 2)
        memset(to, m->zero, (size_t)bytes);
    else
        for (int64_t i = 0; i < bytes; i += 2) memcpy(to + i, &(uint16_t){m->zero}, 2);
}

static void copy_pixels(const hr_im2col *m, const char *from, int64_t count, char *to) {
    const hr_integer_microkernels *bytes = hr_cpu_descriptor()->integer;
    const int64_t channels = m->input.shape.dims[1], plane = m->input.strides[1],
                  pitch = m->input.strides[m->input.shape.rank - 1];
    const bool is_dense = (channels == 1 || plane == 1) && (count == 1 || pitch == channels);
    if (m->input.dtype == HR_F32 && is_dense) {
        memcpy(to, from, (size_t)(count * m->steps[2]));
    } else if (m->input.dtype == HR_F32) {
        const hr_tensor source = {.data = (void *)from,
                                  .dtype = HR_F32,
                                  .shape = {2, {count, channels}},
                                  .strides = {pitch, plane}},
                        target = hr_tensor_describe(HR_F32, &source.shape, to);
        hr_simd_copy(&target, &source);
    } else {
        uint8_t joined[(PIXELS_AT_ONCE + 1) * HR_FIRST_LAYER_CHANNELS];
        for (int64_t done = 0, part; done < count; done += part) {
            part = is_dense ? count : hr_min(PIXELS_AT_ONCE, count - done);
            if (!is_dense)
                bytes->interleave(joined, (const uint8_t *)from + done, channels, plane, part);
            bytes->stage((uint8_t *)to + done * m->steps[2],
                         is_dense ? (const uint8_t *)from : joined, part * channels, m->flip,
                         m->element_size);
        }
    }
}

void hr_pad_line(const hr_im2col *m, const void *line, int64_t first, int64_t end, char *to) {
    const int64_t left = hr_clamp(m->before[2], first, end),
                  right = line ? hr_clamp(m->before[2] + m->window.axes[2].in, left, end) : left,
                  pitch = m->input.strides[m->input.shape.rank - 1] *
                          (int64_t)hr_dtype_size(m->input.dtype);
    fill_pixels(m, to + first * m->steps[2], left - first);
    if (right > left)
        copy_pixels(m, (const char *)line + (left - m->before[2]) * pitch, right - left,
                    to + left * m->steps[2]);
    fill_pixels(m, to + right * m->steps[2], end - right);
}

typedef struct padding {
    const hr_im2col *im2col;
    const char *x;
    char *copy;
} padding;

static const char *input_line(const padding *job, int64_t line) {
    const hr_im2col *m = job->im2col;
    int64_t offset = 0;
    for (int i = 1; i >= 0; line /= m->dims[i--]) {
        const int64_t at = line % m->dims[i] - m->before[i];
        if (at < 0 || at >= m->window.axes[i].in) return NULL;
        if (at) offset += at * m->input.strides[m->input.shape.rank - HR_MAX_SPATIAL + i];
    }
    return job->x + (offset + line * m->input.strides[0]) * (int64_t)hr_dtype_size(m->input.dtype);
}

static void pad_pixels(void *argument, int64_t begin, int64_t end, int thread) {
    const padding *job = argument;
    const int64_t width = job->im2col->dims[2];
    for (int64_t line = begin / width; line * width < end; line++)
        hr_pad_line(job->im2col, input_line(job, line), hr_max(begin - line * width, 0),
                    hr_min(end - line * width, width), job->copy + line * job->im2col->steps[1]);
}

const char *hr_pad(const hr_im2col *m, const void *x, void *scratch) {
    if (!m->is_copy) return x;
    hr_parallel_for(m->input.shape.dims[0] * m->batch_step / m->steps[2], m->steps[2] / 4 + 1,
                    pad_pixels, &(padding){m, x, scratch});
    return scratch;
}

void hr_find_windows(const hr_im2col *m, int64_t pixel, int64_t count, int64_t *offsets) {
    const hr_window_axis *axes = m->window.axes;
    const int64_t step = axes[2].stride * m->steps[2];
    for (int64_t line = pixel / axes[2].out, x = pixel % axes[2].out, done = 0; done < count;
         line++, x = 0) {
        const int64_t plane = line / axes[1].out,
                      start = plane / axes[0].out * m->batch_step +
                              plane % axes[0].out * axes[0].stride * m->steps[0] +
                              line % axes[1].out * axes[1].stride * m->steps[1];
        for (; x < axes[2].out && done < count; x++) offsets[done++] = start + x * step;
    }
}

/* Whether a tap of any of the outputs [first, last] along an axis reads the input. */
static bool reaches_input(const hr_window_axis *axis, int64_t tap, int64_t first, int64_t last) {
    int64_t shift = tap * axis->dilation - axis->pad_begin;
    return last * axis->stride + shift >= 0 && first * axis->stride + shift < axis->in;
}

bool hr_segment_reads_input(const hr_im2col *m, int64_t segment, int64_t pixel, int64_t count) {
    const hr_window_axis *down = &m->window.axes[1], *across = &m->window.axes[2];
    const int64_t first = pixel / across->out, last = (pixel + count - 1) / across->out,
                  per_row = m->segment_count / m->window.axes[0].kernel / down->kernel;
    const bool is_one_plane = first / down->out == last / down->out;
    return reaches_input(down, segment / per_row % down->kernel,
                         is_one_plane ? first % down->out : 0,
                         is_one_plane ? last % down->out : down->out - 1) &&
           (per_row == 1 || reaches_input(across, segment % per_row, 0, across->out - 1));
}
