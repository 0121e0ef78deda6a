/* DeformConv: the displaced patches of a tile of positions are sampled, then multiplied. */
#include <inttypes.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/carve.h"
#include "ops/nn/conv.h"
#include "ops/nn/gemm.h"
#include "ops/rules.h"
#include "ops/vision/sampler.h"

enum { X, W, OFFSET, BIAS, MASK };
enum { TILE = 64 };

typedef struct job {
    const hr_call *call;
    hr_conv_problem conv;
    int64_t offset_groups, taps, positions;
    char *patches; /* [threads][channels * taps][TILE] */
    size_t patch_bytes;
} job;

typedef struct tile {
    int64_t item, first, count;
    hr_tensor patches;
    int64_t origins[TILE][HR_MAX_SPATIAL]; /* of each position's window, by spatial axis */
} tile;

static hr_status read_job(const hr_call *call, job *j) {
    *j = (job){call, .offset_groups = hr_attr_int(call->node, "offset_group", 1)};
    HR_TRY(hr_conv_problem_of(call, &j->conv));
    int64_t channels = j->conv.x.dims[1];
    if (j->offset_groups < 1 || j->offset_groups > INT32_MAX ||
        (channels > 0 && channels % j->offset_groups))
        return hr_fail(HR_INVALID,
                       "offset_group is %" PRId64 "; expected a divisor of the channels of %s",
                       j->offset_groups, hr_shape_show(&j->conv.x).text);
    j->taps = hr_shape_product(&j->conv.w, 2, j->conv.w.rank);
    if (j->taps > INT32_MAX / HR_MAX_SPATIAL)
        return hr_fail(HR_UNSUPPORTED, "the weights are %s, which is too large a kernel",
                       hr_shape_show(&j->conv.w).text);
    return HR_OK;
}

static size_t lay_out(job *j) {
    hr_carver one = {0}, all = {j->call->scratch};
    hr_carve(&one, j->conv.x.dims[1], j->taps * TILE, hr_dtype_size(j->call->in[X]->dtype));
    j->patch_bytes = one.used;
    j->patches = hr_carve(&all, hr_thread_count(), 1, j->patch_bytes);
    return all.used;
}

static hr_status infer_deform_conv(hr_call *call) {
    job j;
    HR_TRY(hr_expect_type(call, X, HR_FLOATS));
    HR_TRY(hr_expect_same_type(call, X, call->in_count));
    HR_TRY(read_job(call, &j));
    hr_shape mask = j.conv.y, offset = j.conv.y;
    mask.dims[1] = j.taps < 0 ? HR_UNKNOWN : j.offset_groups * j.taps;
    offset.dims[1] = j.taps < 0 ? HR_UNKNOWN : mask.dims[1] * j.conv.window.rank;
    HR_TRY(hr_expect_shape(call, OFFSET, &offset));
    HR_TRY(hr_expect_shape(call, MASK, &mask));
    HR_TRY(hr_expect_shape(call, BIAS, &(hr_shape){1, {j.conv.y.dims[1]}}));
    hr_set_output(call, 0, call->in[X]->dtype, &j.conv.y);
    if (j.conv.x.dims[1] >= 0 && j.taps >= 0) call->scratch_bytes = lay_out(&j);
    return HR_OK;
}

static const hr_window_axis *spatial_axes(const job *j) {
    return j->conv.window.axes + HR_MAX_SPATIAL - j->conv.window.rank;
}

static void find_origins(const job *j, tile *t) {
    const hr_window_axis *axes = spatial_axes(j);
    for (int64_t i = 0; i < t->count; i++)
        for (int64_t a = j->conv.window.rank - 1, rest = t->first + i; a >= 0;
             rest /= axes[a--].out)
            t->origins[i][a] = rest % axes[a].out * axes[a].stride - axes[a].pad_begin;
}

/* One tap of the kernel, for the channels of one offset group. */
static void sample_tap(const job *j, const tile *t, int64_t group, int64_t tap) {
    const hr_tensor *x = j->call->in[X], *mask = hr_call_input(j->call, MASK);
    const hr_window_axis *axes = spatial_axes(j);
    int rank = j->conv.window.rank;
    int64_t channels = x->shape.dims[1] / j->offset_groups,
            plane = hr_shape_product(&x->shape, 2, x->shape.rank);
    int64_t field = (t->item * j->offset_groups + group) * j->taps + tap, reach[HR_MAX_SPATIAL];
    for (int64_t a = rank - 1, rest = tap; a >= 0; rest /= axes[a--].kernel)
        reach[a] = rest % axes[a].kernel * axes[a].dilation;
    hr_sampler sampler;
    hr_sampler_begin(
        &sampler,
        (hr_sampling){x->dtype, rank, false, channels,
                      hr_element_at(x, (t->item * j->offset_groups + group) * channels * plane),
                      plane, hr_element_at(&t->patches, (group * channels * j->taps + tap) * TILE),
                      j->taps * TILE});
    for (int64_t i = 0; i < t->count; i++) {
        hr_tap room[HR_MAX_SPATIAL][2];
        hr_taps taps[HR_MAX_SPATIAL] = {{room[0]}, {room[1]}, {room[2]}};
        for (int a = 0; a < rank; a++) {
            double offset =
                hr_real_at(j->call->in[OFFSET], (field * rank + a) * j->positions + t->first + i);
            hr_taps_add_linear(&taps[a], (double)(t->origins[i][a] + reach[a]) + offset, axes[a].in,
                               x->strides[2 + a]);
        }
        for (int64_t k = 0; mask && k < taps[0].count; k++)
            room[0][k].weight *= hr_real_at(mask, field * j->positions + t->first + i);
        hr_sampler_add(&sampler, taps);
    }
    hr_sampler_end(&sampler);
}

static void multiply_tile(const job *j, const tile *t) {
    const hr_tensor *y = j->call->out[0], *bias = hr_call_input(j->call, BIAS);
    int64_t filters = y->shape.dims[1], per_group = filters / j->conv.groups,
            depth = j->conv.w.dims[1] * j->taps;
    int64_t first = t->item * filters * j->positions + t->first;
    for (int64_t filter = 0; bias && filter < filters; filter++) {
        double value = hr_real_at(bias, filter), row[TILE];
        for (int i = 0; i < TILE; i++) row[i] = value;
        hr_convert(hr_element_at(y, first + filter * j->positions), y->dtype, row, HR_F64,
                   t->count);
    }
    for (int64_t g = 0; g < j->conv.groups; g++)
        hr_gemm_run(
            &(hr_gemm){y->dtype, .m = per_group, .n = t->count, .k = depth,
                       .a = {hr_element_at(j->call->in[W], g * per_group * depth), depth, 1},
                       .b = {hr_element_at(&t->patches, g * depth * TILE), TILE, 1},
                       .c = hr_element_at(y, first + g * per_group * j->positions),
                       .c_stride = j->positions, .accumulates = bias != NULL});
}

static void convolve_tiles(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    int64_t tiles = hr_ceil_div(j->positions, TILE);
    tile t = {.patches = {j->patches ? j->patches + thread * j->patch_bytes : NULL,
                          j->call->in[X]->dtype}};
    for (int64_t task = begin; task < end; task++) {
        t.item = task / tiles;
        t.first = task % tiles * TILE;
        t.count = hr_min(TILE, j->positions - t.first);
        find_origins(j, &t);
        for (int64_t group = 0; group < j->offset_groups; group++)
            for (int64_t tap = 0; tap < j->taps; tap++) sample_tap(j, &t, group, tap);
        multiply_tile(j, &t);
    }
}

static hr_status run_deform_conv(const hr_call *call) {
    job j;
    HR_TRY(read_job(call, &j));
    lay_out(&j);
    j.positions = hr_shape_product(&j.conv.y, 2, j.conv.y.rank);
    hr_parallel_for(j.conv.y.dims[0] * hr_ceil_div(j.positions, TILE),
                    TILE * hr_shape_count(&j.conv.w), convolve_tiles, &j);
    return HR_OK;
}

const hr_op hr_deform_conv_ops[] = {
    {"DeformConv", "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I", 3, 5,
     .flags = HR_OP_GEMM_LIKE, .variant = &(const hr_conv_variant){HR_CONV_FORWARD},
     .infer = infer_deform_conv, .run = run_deform_conv, .roles = "-w-b-"},
    {0},
};
