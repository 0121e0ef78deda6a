/* Every pass of a convolution as matrix multiplications, on patches that are unfolded a tile at a
 * time.
 *
 * The window slides over the `image`, and each of its positions is one element of the `response`.
 * Conv makes a response from an image, and ConvTranspose an image from a response. Either way the
 * weights are [groups, filters, depth], where depth is a group's image channels times the taps. */
#include "base/integer.h"
#include "base/parallel.h"
#include "ops/nn/conv.h"
#include "ops/nn/gemm.h"
#include "ops/nn/statistics.h"
#include "tensor/copy.h"

enum { TILE_DEPTH = 64, TILE_POSITIONS = 96 };

typedef struct job {
    hr_dtype dtype;
    hr_window_axis axes[HR_MAX_SPATIAL]; /* `in` is the image's size and `out` the response's */
    int64_t batch, groups, channels, filters; /* the last two per group */
    int64_t taps, depth, image_plane, positions;
    void *image, *weights, *response;
    int64_t parts; /* of one group's work */
    int64_t channels_per_part;
} job;

/* Rows [row, row + rows) of the unfolded image of one group, at positions [first, first +
 * count). */
typedef struct tile {
    int64_t row, rows, first, count;
} tile;

/* The part of a tile's row that comes from one row of the image. */
typedef struct stretch {
    int64_t length;     /* in positions */
    int64_t begin, end; /* those that miss the padding */
    int64_t offset;     /* in the plane, of the one at `begin` */
} stretch;

/* Depth, height and width, of a tap or a position. */
typedef struct point {
    int64_t at[HR_MAX_SPATIAL];
} point;

static point point_of(int64_t index, int64_t height, int64_t width) {
    return (point){{index / width / height, index / width % height, index % width}};
}

/* Moves `steps` along the width, at most to the start of the next row. */
static inline void advance(point *p, int64_t steps, int64_t height, int64_t width) {
    if ((p->at[2] += steps) < width) return;
    p->at[2] = 0;
    if (++p->at[1] < height) return;
    p->at[1] = 0;
    p->at[0]++;
}

/* Describes up to `most` positions from `position`, and moves that past them. */
static inline stretch next_stretch(const job *j, const point *tap, point *position, int64_t most) {
    const hr_window_axis *axes = j->axes, *w = &axes[2];
    int64_t in[HR_MAX_SPATIAL];
    for (int a = 0; a < HR_MAX_SPATIAL; a++)
        in[a] =
            position->at[a] * axes[a].stride + tap->at[a] * axes[a].dilation - axes[a].pad_begin;
    stretch s = {hr_min(most, w->out - position->at[2])};
    advance(position, s.length, axes[1].out, w->out);
    if (in[0] < 0 || in[0] >= axes[0].in || in[1] < 0 || in[1] >= axes[1].in) return s;
    for (s.end = s.length; s.end > 0 && in[2] + (s.end - 1) * w->stride >= w->in;) s.end--;
    while (s.begin < s.end && in[2] + s.begin * w->stride < 0) s.begin++;
    if (s.begin < s.end)
        s.offset = (in[0] * axes[1].in + in[1]) * w->in + in[2] + s.begin * w->stride;
    return s;
}

#define TEMPLATE "ops/nn/conv_plain.inc"
#include "ops/common/each_float.inc"

static job job_of(const hr_conv_problem *p) {
    job j = {.batch = p->x.dims[0],
             .groups = p->groups,
             .channels = p->w.dims[1],
             .filters = p->w.dims[0] / p->groups,
             .taps = 1,
             .image_plane = 1,
             .positions = 1};
    for (int a = 0; a < HR_MAX_SPATIAL; a++) {
        j.axes[a] = p->window.axes[a];
        if (p->variant.is_transposed) {
            j.axes[a].in = p->window.axes[a].out;
            j.axes[a].out = p->window.axes[a].in;
        }
        j.taps *= j.axes[a].kernel;
        j.image_plane *= j.axes[a].in;
        j.positions *= j.axes[a].out;
    }
    j.depth = j.channels * j.taps;
    return j;
}

/* Fills a result with its bias, which may be NULL, for the products to add to. */
static void start_result(const hr_tensor *result, const hr_tensor *bias) {
    if (!bias) {
        if (hr_shape_count(&result->shape)) memset(result->data, 0, hr_tensor_bytes(result));
        return;
    }
    hr_shape column = {result->shape.rank - 1, {bias->shape.dims[0], 1, 1, 1}};
    hr_tensor per_channel = hr_tensor_describe(bias->dtype, &column, bias->data);
    hr_tensor_copy(result, &per_channel);
}

static void sum_channels(void *argument, int64_t begin, int64_t end, int thread) {
    const hr_call *call = argument;
    for (int64_t channel = begin; channel < end; channel++) {
        hr_runs runs = hr_runs_of_channel(&call->in[0]->shape, channel);
        hr_tensor_set_float(call->out[1], channel, hr_runs_sum(call->in[0], &runs));
    }
}

static void run_parts(job *j, int64_t planes, hr_range_function *function) {
    double work =
        (double)j->batch * (double)(j->groups * j->filters * j->depth) * (double)j->positions;
    if (work == 0 || j->image_plane == 0) return;
    int64_t count = planes * j->parts;
    double cost = work / (double)count;
    hr_parallel_for(count, cost < INT32_MAX ? (int64_t)cost : INT32_MAX, function, j);
}

hr_status hr_conv_run(const hr_call *call) {
    hr_conv_problem p;
    HR_TRY(hr_conv_problem_of(call, &p));
    job j = job_of(&p);
    hr_conv_pass pass = p.variant.pass;
    const hr_tensor *result = call->out[0];
    j.dtype = result->dtype;
    /* Each pass writes one of the three, and reads the others. Going backward, y is dy. */
    bool is_forward = pass == HR_CONV_FORWARD;
    const hr_tensor *const *operands = is_forward ? call->in : call->in + 1;
    void *x = pass == HR_CONV_GRAD_INPUT ? result->data : operands[0]->data;
    void *y = is_forward ? result->data : call->in[0]->data;
    j.weights = pass == HR_CONV_GRAD_WEIGHTS ? result->data : operands[1]->data;
    j.image = p.variant.is_transposed ? y : x;
    j.response = p.variant.is_transposed ? x : y;

    start_result(result, is_forward ? hr_call_input(call, 2) : NULL);
    if (pass == HR_CONV_GRAD_WEIGHTS) {
        j.parts = hr_ceil_div(j.depth, TILE_DEPTH);
        run_parts(&j, j.groups, FOR_FLOAT(j.dtype, make_weights));
        if (call->out_count > 1)
            hr_parallel_for(p.y.dims[1], hr_shape_count(&p.y) / hr_max(p.y.dims[1], 1),
                            sum_channels, (void *)call);
    } else if (is_forward != p.variant.is_transposed) {
        j.parts = hr_ceil_div(j.positions, TILE_POSITIONS);
        run_parts(&j, j.batch * j.groups, FOR_FLOAT(j.dtype, make_response));
    } else {
        j.channels_per_part = hr_max(TILE_DEPTH / j.taps, 1);
        j.parts = hr_ceil_div(j.channels, j.channels_per_part);
        run_parts(&j, j.batch * j.groups, FOR_FLOAT(j.dtype, make_image));
    }
    return HR_OK;
}
