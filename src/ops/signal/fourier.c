/* DFT and STFT. The last axis holds a real value, or a real and an imaginary one. */
#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/elements.h"
#include "ops/rules.h"
#include "ops/signal/fft.h"

enum { DFT_LENGTH = 1, DFT_AXIS };
enum { STFT_STEP = 1, STFT_WINDOW, STFT_LENGTH };
enum { COST_PER_VALUE = 32 };

/* Line (a, b) starts a * outer + b * inner values in, and its values are `step` apart. */
typedef struct lines {
    int64_t outer, inner, step, length;
} lines;

typedef struct job {
    const hr_tensor *x, *y, *window;
    hr_shape shape; /* of y */
    int64_t length, inner_count;
    lines in, out;
    bool is_inverse, is_onesided;
    hr_fft fft;
    hr_complex *work; /* [threads][2 * fft.size] */
} job;

static inline int64_t parts_of(const hr_tensor *tensor) {
    return tensor->shape.dims[tensor->shape.rank - 1];
}

/* The inverse is the forward transform between conjugates. */
static void load_line(const job *j, int64_t first, hr_complex *line) {
    bool mirrors = j->is_inverse && j->is_onesided;
    int64_t count = hr_min(j->in.length, mirrors ? j->length / 2 + 1 : j->length),
            parts = parts_of(j->x);
    for (int64_t i = 0; i < count; i++) {
        int64_t at = (first + i * j->in.step) * parts;
        double weight = j->window ? hr_real_at(j->window, i) : 1;
        double im = parts == 2 ? weight * hr_real_at(j->x, at + 1) : 0;
        line[i] = (hr_complex){weight * hr_real_at(j->x, at), j->is_inverse ? -im : im};
    }
    memset(line + count, 0, (j->length - count) * sizeof *line);
    for (int64_t i = 1; mirrors && 2 * i < j->length; i++)
        line[j->length - i] = (hr_complex){line[i].re, -line[i].im};
}

static void store_line(const job *j, int64_t first, const hr_complex *line) {
    double scale = j->is_inverse ? 1 / (double)j->length : 1;
    int64_t parts = parts_of(j->y);
    for (int64_t i = 0; i < j->out.length; i++) {
        int64_t at = (first + i * j->out.step) * parts;
        /* These bins of a real signal are real. Noise there would decide the sign of a phase. */
        bool is_real = parts_of(j->x) == 1 && (i == 0 || 2 * i == j->length);
        double im = (j->is_inverse ? -scale : scale) * line[i].im;
        hr_set_real(j->y, at, scale * line[i].re);
        if (parts == 2) hr_set_real(j->y, at + 1, is_real && isfinite(im) ? 0 : im);
    }
}

static void transform_lines(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    hr_complex *work = j->work + 2 * j->fft.size * thread;
    for (int64_t line = begin; line < end; line++) {
        int64_t a = line / j->inner_count, b = line % j->inner_count;
        load_line(j, a * j->in.outer + b * j->in.inner, work);
        store_line(j, a * j->out.outer + b * j->out.inner, hr_fft_run(&j->fft, work));
    }
}

/* Leaves `size` as it is where the input is left out. */
static hr_status read_size(const hr_call *call, int index, const char *name, int64_t *size) {
    if (!hr_call_input(call, index)) return HR_OK;
    HR_TRY(hr_expect_type(call, index, HR_INDICES));
    HR_TRY(hr_expect_count(call, index, 1));
    if (!hr_operand_size(call->in[index], 0, size) || (*size > 0 && *size <= HR_MAX_ELEMENTS))
        return HR_OK;
    return hr_fail(HR_INVALID, "%s is %" PRId64 "; expected 1 to %" PRId64, name, *size,
                   HR_MAX_ELEMENTS);
}

static int64_t bins_of(const job *j) {
    if (!j->is_onesided || j->is_inverse) return j->length;
    return j->length < 0 ? HR_UNKNOWN : j->length / 2 + 1;
}

static hr_status read_dft(const hr_call *call, job *j) {
    const hr_shape *x = &j->x->shape;
    const hr_tensor *given_axis = hr_call_input(call, DFT_AXIS);
    j->is_inverse = hr_attr_int(call->node, "inverse", 0);
    j->is_onesided = hr_attr_int(call->node, "onesided", 0);
    bool gives_real = j->is_inverse && j->is_onesided;
    j->shape = *x;
    j->shape.dims[x->rank - 1] = gives_real ? 1 : 2;
    HR_TRY(hr_expect_type(call, DFT_AXIS, HR_INDICES));
    HR_TRY(hr_expect_count(call, DFT_AXIS, 1));
    if (given_axis && !given_axis->data) {
        for (int i = 0; i < x->rank - 1; i++) j->shape.dims[i] = HR_UNKNOWN;
        return HR_OK;
    }
    int axis;
    HR_TRY(hr_resolve_axis(given_axis ? hr_tensor_int(given_axis, 0) : -2, x->rank, &axis));
    if (axis == x->rank - 1)
        return hr_fail(HR_INVALID,
                       "axis %d holds real and imaginary parts; expected an earlier one", axis);
    int64_t size = x->dims[axis], inner = hr_shape_product(x, axis + 1, x->rank - 1);
    j->length = size;
    if (gives_real) j->length = size < 0 ? HR_UNKNOWN : hr_max(2 * (size - 1), 0);
    HR_TRY(read_size(call, DFT_LENGTH, "dft_length", &j->length));
    int64_t bins = j->shape.dims[axis] = bins_of(j);
    if (!hr_shape_is_known(x) || bins < 0 || !hr_shape_fits(&j->shape)) return HR_OK;
    j->inner_count = inner;
    j->in = (lines){size * inner, 1, inner, size};
    j->out = (lines){bins * inner, 1, inner, bins};
    return HR_OK;
}

static hr_status read_stft(const hr_call *call, job *j) {
    HR_TRY(hr_expect_rank(call, 0, 2, 3));
    HR_TRY(hr_expect_type(call, STFT_WINDOW, HR_TYPE(j->x->dtype)));
    HR_TRY(hr_expect_rank(call, STFT_WINDOW, 1, 1));
    int64_t size = j->x->shape.dims[1], step = 1, frames = HR_UNKNOWN;
    j->is_onesided = hr_attr_int(call->node, "onesided", 1);
    j->window = hr_call_input(call, STFT_WINDOW);
    j->length = j->window ? j->window->shape.dims[0] : size;
    HR_TRY(read_size(call, STFT_STEP, "frame_step", &step));
    HR_TRY(read_size(call, STFT_LENGTH, "frame_length", &j->length));
    HR_TRY(hr_expect_count(call, STFT_WINDOW, j->length));
    if (size >= 0 && j->length > size)
        return hr_fail(HR_INVALID,
                       "a frame has %" PRId64 " samples; expected at most the signal's %" PRId64,
                       j->length, size);
    if (size >= 0 && j->length >= 0 && step > 0) frames = (size - j->length) / step + 1;
    int64_t bins = bins_of(j);
    j->shape = (hr_shape){4, {j->x->shape.dims[0], frames, bins, 2}};
    if (frames < 0 || !hr_shape_fits(&j->shape)) return HR_OK;
    j->inner_count = frames;
    j->in = (lines){size, step, 1, j->length};
    j->out = (lines){frames * bins, bins, 1, bins};
    return HR_OK;
}

static bool is_stft(const hr_call *call) {
    return hr_node_is(call->node, "STFT");
}

/* `signal` outlives the job. PyTorch exports STFT's real signal without its last axis. */
static hr_status read_job(const hr_call *call, hr_tensor *signal, job *j) {
    HR_TRY(hr_expect_type(call, 0, HR_FLOATS));
    HR_TRY(hr_expect_rank(call, 0, 2, HR_MAX_RANK));
    *signal = hr_tensor_borrow(call->in[0]);
    if (is_stft(call) && signal->shape.rank == 2) signal->shape.dims[signal->shape.rank++] = 1;
    if (parts_of(signal) == 0 || parts_of(signal) > 2)
        return hr_fail(HR_INVALID,
                       "the signal is %s; expected a last size of 1 (real) or 2 (complex)",
                       hr_shape_show(&signal->shape).text);
    *j = (job){signal, call->out[0], .length = HR_UNKNOWN};
    HR_TRY(is_stft(call) ? read_stft(call, j) : read_dft(call, j));
    return j->length != 0 ? HR_OK
                          : hr_fail(HR_INVALID, "the transform has length 0; expected at least 1");
}

static size_t lay_out(job *j, void *scratch) {
    hr_carver carver = {scratch};
    j->fft = hr_fft_lay_out(j->length, &carver);
    j->work = hr_carve(&carver, hr_thread_count(), 2 * j->fft.size, sizeof *j->work);
    return carver.used;
}

static hr_status infer_fourier(hr_call *call) {
    hr_tensor signal;
    job j;
    HR_TRY(read_job(call, &signal, &j));
    hr_set_output(call, 0, signal.dtype, &j.shape);
    if (j.inner_count > 0) call->scratch_bytes = lay_out(&j, NULL);
    return HR_OK;
}

static hr_status run_fourier(const hr_call *call) {
    hr_tensor signal;
    job j;
    HR_TRY(read_job(call, &signal, &j));
    if (j.out.length < 1) return hr_fail(HR_INTERNAL, "the length of the transform is unknown");
    lay_out(&j, call->scratch);
    hr_fft_prepare(&j.fft, j.work);
    int64_t count = hr_shape_product(&j.shape, 0, j.shape.rank - 1) / j.out.length;
    hr_parallel_for(count, COST_PER_VALUE * j.fft.size, transform_lines, &j);
    return HR_OK;
}

const hr_op hr_fourier_ops[] = {
    {"DFT", "inverse:i onesided:i", 1, 3, .shape_operands = 1 << DFT_LENGTH | 1 << DFT_AXIS,
     .infer = infer_fourier, .run = run_fourier},
    {"STFT", "onesided:i", 2, 4, .shape_operands = 1 << STFT_STEP | 1 << STFT_LENGTH,
     .infer = infer_fourier, .run = run_fourier},
    {0},
};
