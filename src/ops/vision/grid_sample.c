/* GridSample, over one to three spatial axes. */
#include "base/integer.h"
#include "base/parallel.h"
#include "ops/rules.h"
#include "ops/vision/cubic.h"
#include "ops/vision/sampler.h"

enum { X, GRID };
enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };
enum { CUBIC_TAPS = 4, COST_PER_POINT = 32 };

typedef struct job {
    const hr_tensor *x, *grid, *y;
    int mode, padding, rank;
    bool aligns_corners;
    int64_t points; /* of one batch item */
} job;

static hr_status read_job(const hr_call *call, job *j) {
    static const char *const modes[] = {"linear", "nearest", "cubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    *j = (job){call->in[X], call->in[GRID], call->out[0], .rank = call->in[X]->shape.rank - 2,
               .aligns_corners = hr_attr_int(call->node, "align_corners", 0)};
    HR_TRY(hr_attr_choice(call->node, "mode", modes, &j->mode));
    return hr_attr_choice(call->node, "padding_mode", paddings, &j->padding);
}

static hr_status infer_grid_sample(hr_call *call) {
    job j;
    HR_TRY(read_job(call, &j));
    HR_TRY(hr_expect_type(call, X, HR_FLOATS));
    HR_TRY(hr_expect_type(call, GRID, HR_FLOATS));
    HR_TRY(hr_expect_rank(call, X, 3, 2 + HR_SAMPLER_AXES));
    HR_TRY(hr_expect_rank(call, GRID, 2 + j.rank, 2 + j.rank));
    hr_shape grid = j.grid->shape, y = j.x->shape;
    grid.dims[0] = y.dims[0];
    grid.dims[j.rank + 1] = j.rank;
    HR_TRY(hr_expect_shape(call, GRID, &grid));
    for (int i = 0; i < j.rank; i++) y.dims[2 + i] = grid.dims[1 + i];
    hr_set_output(call, 0, j.x->dtype, &y);
    return HR_OK;
}

/* From -1..1 to elements. */
static double position_of(const job *j, double coordinate, double size) {
    bool is_double = j->grid->dtype == HR_F64;
    double shifted = hr_rounded(is_double, coordinate + 1);
    if (j->aligns_corners) return hr_rounded(is_double, shifted / 2 * (size - 1));
    return hr_rounded(is_double, hr_rounded(is_double, shifted * size) - 1) / 2;
}

/* Brings a position within the axis, unless the padding is zeros. */
static double padded(const job *j, double position, double size) {
    if (j->padding == ZEROS || (position >= 0 && position <= size - 1)) return position;
    if (j->padding == REFLECTION) {
        double low = j->aligns_corners ? 0 : -0.5, span = j->aligns_corners ? size - 1 : size;
        position = low + fabs(remainder(position - low, 2 * span));
    }
    return position > size - 1 ? size - 1 : position > 0 ? position : 0;
}

static void add_whole(const job *j, hr_taps *taps, double position, int axis, double weight) {
    int64_t size = j->x->shape.dims[axis];
    position = padded(j, position, (double)size);
    if (position >= 0 && position < (double)size)
        hr_taps_add(taps, (int64_t)position, size, j->x->strides[axis], weight);
}

static void find_taps(const job *j, double coordinate, int axis, hr_taps *taps) {
    int64_t size = j->x->shape.dims[axis];
    double position = position_of(j, coordinate, (double)size);
    if (j->mode == LINEAR) {
        hr_taps_add_linear(taps, padded(j, position, (double)size), size, j->x->strides[axis]);
    } else if (j->mode == NEAREST) {
        add_whole(j, taps, rint(position), axis, 1);
    } else {
        double first = floor(position) - 1;
        for (int t = 0; t < CUBIC_TAPS; t++)
            add_whole(j, taps, first + t, axis, hr_cubic_weight(first + t - position, -0.75));
    }
}

/* A point of a bilinear 2-D sampling in f32 that needs no padding. */
static bool add_inner_point(const job *j, hr_sampler *sampler, int64_t point) {
    const int64_t *sizes = j->x->shape.dims + 2;
    int64_t below[2];
    float fractions[2];
    for (int i = 0; i < 2; i++) {
        const float size = (float)sizes[i],
                    shifted = ((const float *)j->grid->data)[2 * point + 1 - i] + 1,
                    position =
                        j->aligns_corners ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2;
        if (!(position >= 0 && position < size - 1) || size >= 0x1p24f) return false;
        below[i] = (int64_t)position;
        fractions[i] = position - (float)below[i];
    }
    return hr_sampler_add_square(sampler, below[0] * sizes[1] + below[1], sizes[1], fractions[0],
                                 fractions[1]);
}

/* The points lie in one batch item. */
static void sample_points(const job *j, int64_t begin, int64_t end) {
    int64_t item = begin / j->points, channels = j->x->shape.dims[1];
    int64_t plane = hr_shape_product(&j->x->shape, 2, j->x->shape.rank);
    hr_sampler sampler;
    hr_sampler_begin(&sampler, (hr_sampling){j->x->dtype, j->rank, false, channels,
                                             hr_element_at(j->x, item * channels * plane), plane,
                                             hr_element_at(j->y, item * channels * j->points +
                                                                     begin % j->points),
                                             j->points});
    const bool is_usual =
        j->rank == 2 && j->mode == LINEAR && j->x->dtype == HR_F32 && j->grid->dtype == HR_F32;
    for (int64_t point = begin; point < end; point++) {
        if (is_usual && add_inner_point(j, &sampler, point)) continue;
        hr_tap room[HR_SAMPLER_AXES][CUBIC_TAPS];
        hr_taps axes[HR_SAMPLER_AXES];
        /* The grid names the innermost axis first. */
        for (int i = 0; i < j->rank; i++) {
            axes[i] = (hr_taps){room[i]};
            find_taps(j, hr_real_at(j->grid, (point + 1) * j->rank - 1 - i), 2 + i, &axes[i]);
        }
        hr_sampler_add(&sampler, axes);
    }
    hr_sampler_end(&sampler);
}

static void sample_range(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    while (begin < end) {
        int64_t stop = hr_min(end, (begin / j->points + 1) * j->points);
        sample_points(j, begin, stop);
        begin = stop;
    }
}

static hr_status run_grid_sample(const hr_call *call) {
    job j;
    HR_TRY(read_job(call, &j));
    const hr_shape *y = &j.y->shape;
    j.points = hr_shape_product(y, 2, y->rank);
    hr_parallel_for(y->dims[0] * j.points, COST_PER_POINT + (y->dims[1] << j.rank), sample_range,
                    &j);
    return HR_OK;
}

const hr_op hr_grid_sample_ops[] = {
    {"GridSample", "align_corners:i mode:s padding_mode:s", 2, 2, .infer = infer_grid_sample,
     .run = run_grid_sample},
    {0},
};
