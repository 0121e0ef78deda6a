/* ConvInteger. The image is centred into channels-last order, where a patch is a few copies. */
#include "base/parallel.h"
#include "ops/common/carve.h"
#include "ops/nn/conv.h"
#include "ops/quant/centred.h"
#include "ops/rules.h"

enum { X, W, X_ZERO, W_ZEROS };
enum { TILE = 32 };

typedef struct job {
    const hr_call *call;
    hr_conv_problem conv;
    bool is_depthwise;
    int64_t channels, filters, taps, pixels, positions, length;
    int16_t *image;   /* [batch][pixels][channels] */
    int16_t *weights; /* [filters][taps][channels of a group], each padded; if depthwise,
                         [taps][filters] */
    int16_t *patches; /* [threads][TILE][length] */
    uint32_t *sums;   /* if depthwise, [threads][filters] */
    int64_t *sources; /* [threads][TILE][taps]: the pixel under each tap, or -1 in the padding */
} job;

static size_t lay_out(job *j) {
    const hr_conv_problem *p = &j->conv;
    hr_carver carver = {j->call->scratch};
    int64_t tile_rows = (int64_t)hr_thread_count() * TILE;
    j->channels = p->x.dims[1];
    j->filters = p->w.dims[0];
    j->is_depthwise = p->groups == j->channels && p->groups == j->filters;
    j->taps = hr_shape_product(&p->w, 2, p->w.rank);
    j->pixels = hr_shape_product(&p->x, 2, p->x.rank);
    j->length = hr_centred_length(j->taps * p->w.dims[1]);
    j->image = hr_carve(&carver, 1, hr_shape_count(&p->x), sizeof *j->image);
    j->weights = hr_carve(&carver, j->filters, j->length, sizeof *j->weights);
    j->patches = hr_carve(&carver, tile_rows, j->length, sizeof *j->patches);
    j->sums = hr_carve(&carver, hr_thread_count(), j->filters, sizeof *j->sums);
    j->sources = hr_carve(&carver, tile_rows, j->taps, sizeof *j->sources);
    return carver.used;
}

static hr_status infer_conv_integer(hr_call *call) {
    job j = {call};
    HR_TRY(hr_expect_byte_operands(call));
    HR_TRY(hr_conv_problem_of(call, &j.conv));
    HR_TRY(hr_expect_count(call, X_ZERO, 1));
    const hr_tensor *zeros = hr_call_input(call, W_ZEROS);
    if (zeros && hr_shape_count(&zeros->shape) != 1)
        HR_TRY(hr_expect_count(call, W_ZEROS, j.conv.w.dims[0]));
    hr_set_output(call, 0, HR_I32, &j.conv.y);
    if (hr_shape_is_known(&j.conv.x) && hr_shape_is_known(&j.conv.w))
        call->scratch_bytes = lay_out(&j);
    return HR_OK;
}

static void centre_pixels(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    for (int64_t i = begin; i < end; i++)
        hr_centre(j->image + i * j->channels, j->call->in[X],
                  i / j->pixels * j->pixels * j->channels + i % j->pixels, j->pixels, j->channels,
                  hr_call_input(j->call, X_ZERO), 0);
}

static void centre_filters(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const hr_tensor *zeros = hr_call_input(j->call, W_ZEROS);
    bool has_many_zeros = zeros && hr_shape_count(&zeros->shape) > 1;
    int64_t width = j->conv.w.dims[1], depth = width * j->taps;
    for (int64_t filter = begin; filter < end; filter++) {
        if (!j->is_depthwise)
            memset(j->weights + filter * j->length + depth, 0,
                   (j->length - depth) * sizeof(int16_t));
        for (int64_t tap = 0; tap < j->taps; tap++) {
            int64_t at =
                j->is_depthwise ? tap * j->filters + filter : filter * j->length + tap * width;
            hr_centre(j->weights + at, j->call->in[W], filter * depth + tap, j->taps, width, zeros,
                      has_many_zeros ? filter : 0);
        }
    }
}

/* -1 in the padding. */
static int64_t source_along(const hr_window_axis *axis, int64_t position, int64_t tap) {
    int64_t source = position * axis->stride + tap * axis->dilation - axis->pad_begin;
    return source >= 0 && source < axis->in ? source : -1;
}

static void find_sources(const job *j, int64_t position, int64_t *sources) {
    const hr_window_axis *axes = j->conv.window.axes;
    int64_t row = position / axes[2].out,
            at[] = {row / axes[1].out, row % axes[1].out, position % axes[2].out};
    for (int64_t kd = 0; kd < axes[0].kernel; kd++)
        for (int64_t kh = 0; kh < axes[1].kernel; kh++)
            for (int64_t kw = 0; kw < axes[2].kernel; kw++) {
                int64_t d = source_along(&axes[0], at[0], kd),
                        h = source_along(&axes[1], at[1], kh),
                        w = source_along(&axes[2], at[2], kw);
                *sources++ = d < 0 || h < 0 || w < 0 ? -1 : (d * axes[1].in + h) * axes[2].in + w;
            }
}

static void convolve_depthwise(const job *j, const int16_t *image, const int64_t *sources,
                               uint32_t *restrict sums, uint32_t *out) {
    int64_t channels = j->channels;
    memset(sums, 0, channels * sizeof *sums);
    for (int64_t tap = 0; tap < j->taps; tap++) {
        if (sources[tap] < 0) continue;
        const int16_t *pixel = image + sources[tap] * channels,
                      *weights = j->weights + tap * channels;
        for (int64_t c = 0; c < channels; c++) sums[c] += (uint32_t)(pixel[c] * weights[c]);
    }
    for (int64_t c = 0; c < channels; c++) out[c * j->positions] = sums[c];
}

static void convolve_groups(const job *j, const int16_t *image, const int64_t *sources,
                            int64_t count, int16_t *patches, uint32_t *out) {
    int64_t width = j->conv.w.dims[1], filters = j->filters / j->conv.groups;
    /* All groups leave the same gaps. */
    memset(patches, 0, count * j->length * sizeof *patches);
    for (int64_t g = 0; g < j->conv.groups; g++) {
        for (int64_t i = 0; i < count; i++)
            for (int64_t tap = 0; tap < j->taps; tap++) {
                int64_t source = sources[i * j->taps + tap];
                if (source >= 0)
                    memcpy(patches + i * j->length + tap * width,
                           image + source * j->channels + g * width, width * sizeof *patches);
            }
        hr_centred_product(j->weights + g * filters * j->length, filters, patches, count, j->length,
                           out + g * filters * j->positions, j->positions);
    }
}

static void convolve_tiles(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    int64_t tiles = hr_ceil_div(j->positions, TILE),
            *sources = j->sources + j->taps * TILE * thread;
    for (int64_t task = begin; task < end; task++) {
        int64_t item = task / tiles, first = task % tiles * TILE,
                count = hr_min(TILE, j->positions - first);
        const int16_t *image = j->image + item * j->pixels * j->channels;
        uint32_t *out =
            (uint32_t *)j->call->out[0]->data + item * j->filters * j->positions + first;
        for (int64_t i = 0; i < count; i++) find_sources(j, first + i, sources + i * j->taps);
        if (j->is_depthwise)
            for (int64_t i = 0; i < count; i++)
                convolve_depthwise(j, image, sources + i * j->taps, j->sums + j->filters * thread,
                                   out + i);
        else
            convolve_groups(j, image, sources, count, j->patches + j->length * TILE * thread, out);
    }
}

static hr_status run_conv_integer(const hr_call *call) {
    job j = {call};
    HR_TRY(hr_conv_problem_of(call, &j.conv));
    lay_out(&j);
    j.positions = hr_shape_product(&j.conv.y, 2, j.conv.y.rank);
    int64_t batch = j.conv.x.dims[0];
    hr_parallel_for(batch * j.pixels, j.channels, centre_pixels, &j);
    hr_parallel_for(j.filters, j.length, centre_filters, &j);
    hr_parallel_for(batch * hr_ceil_div(j.positions, TILE), TILE / 4 * hr_shape_count(&j.conv.w),
                    convolve_tiles, &j);
    return HR_OK;
}

static double count_operations(const hr_call *call) {
    const hr_shape *w = &call->in[W]->shape;
    return 2 * (double)hr_shape_count(&call->out[0]->shape) *
           (double)hr_shape_product(w, 1, w->rank);
}

const hr_op hr_conv_integer_ops[] = {
    {"ConvInteger", "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I", 2, 4,
     .flags = HR_OP_GEMM_LIKE, .variant = &(const hr_conv_variant){HR_CONV_FORWARD},
     .infer = infer_conv_integer, .run = run_conv_integer, .flops = count_operations},
    {0},
};
