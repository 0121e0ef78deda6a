/* RoiAlign and MaxRoiPool: each region of a feature map is divided into bins, and each bin
 * pooled. */
#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "base/parallel.h"
#include "ops/common/carve.h"
#include "ops/rules.h"
#include "ops/vision/sampler.h"

enum { X, ROIS, BATCH_INDICES };
enum { CHANNELS_PER_TASK = 128, LARGEST_RATIO = 1024, COST_PER_BIN = 16 };

/* One axis of a region, in elements of the feature map. */
typedef struct span {
    double start, bin_length;
    int64_t size, stride; /* of the map */
} span;

typedef struct job {
    const hr_tensor *x, *rois, *batch_indices, *y;
    bool aligns; /* RoiAlign; otherwise MaxRoiPool, whose regions start with their batch index */
    bool takes_max, is_double;
    double scale, shift;
    int64_t bins[2], ratio, tasks_per_roi;
    hr_tap *taps; /* [threads][2][most_taps] */
    int64_t most_taps;
} job;

static hr_status read_align(const hr_node *node, job *j) {
    static const char *const modes[] = {"avg", "max", NULL};
    static const char *const transformations[] = {"half_pixel", "output_half_pixel", NULL};
    int mode, transformation;
    HR_TRY(hr_attr_choice(node, "mode", modes, &mode));
    HR_TRY(
        hr_attr_choice(node, "coordinate_transformation_mode", transformations, &transformation));
    j->takes_max = mode == 1;
    j->shift = transformation == 0 ? 0.5 : 0;
    j->bins[0] = hr_attr_int(node, "output_height", 1);
    j->bins[1] = hr_attr_int(node, "output_width", 1);
    j->ratio = hr_max(hr_attr_int(node, "sampling_ratio", 0), 0);
    if (j->ratio <= LARGEST_RATIO) return HR_OK;
    return hr_fail(HR_UNSUPPORTED, "sampling_ratio is %" PRId64 "; at most %d is supported",
                   j->ratio, LARGEST_RATIO);
}

static hr_status read_pool(const hr_node *node, job *j) {
    const int64_t *bins;
    int count = hr_attr_ints(node, "pooled_shape", &bins);
    if (count != 2)
        return hr_fail(HR_INVALID, "attribute 'pooled_shape' has %d values; expected 2", count);
    memcpy(j->bins, bins, sizeof j->bins);
    j->takes_max = true;
    return HR_OK;
}

static hr_status read_job(const hr_call *call, job *j) {
    const hr_tensor *batch_indices = hr_call_input(call, BATCH_INDICES);
    *j = (job){call->in[X],
               call->in[ROIS],
               batch_indices,
               call->out[0],
               .aligns = batch_indices,
               .is_double = call->in[X]->dtype == HR_F64,
               .scale = hr_attr_float(call->node, "spatial_scale", 1)};
    HR_TRY(j->aligns ? read_align(call->node, j) : read_pool(call->node, j));
    if (j->bins[0] < 1 || j->bins[1] < 1)
        return hr_fail(HR_INVALID,
                       "there are %" PRId64 " by %" PRId64 " bins; expected at least 1 by 1",
                       j->bins[0], j->bins[1]);
    return HR_OK;
}

/* A sample has two taps. Without a ratio, samples are at least half an element apart. */
static size_t lay_out(job *j, void *scratch) {
    hr_carver carver = {scratch};
    j->most_taps =
        2 * hr_max(j->ratio, 2 * hr_max(j->x->shape.dims[2], j->x->shape.dims[3]) + 8) + 1;
    j->taps = hr_carve(&carver, hr_thread_count(), 2 * j->most_taps, sizeof *j->taps);
    return carver.used;
}

static hr_status infer_roi(hr_call *call) {
    job j;
    HR_TRY(read_job(call, &j));
    HR_TRY(hr_expect_type(call, X, HR_FLOATS));
    HR_TRY(hr_expect_same_type(call, X, ROIS + 1));
    HR_TRY(hr_expect_type(call, BATCH_INDICES, HR_INDICES));
    HR_TRY(hr_expect_rank(call, X, 4, 4));
    HR_TRY(hr_expect_shape(call, ROIS, &(hr_shape){2, {HR_UNKNOWN, j.aligns ? 4 : 5}}));
    int64_t count = j.rois->shape.dims[0];
    HR_TRY(hr_expect_shape(call, BATCH_INDICES, &(hr_shape){1, {count}}));
    hr_set_output(call, 0, j.x->dtype,
                  &(hr_shape){4, {count, j.x->shape.dims[1], j.bins[0], j.bins[1]}});
    call->scratch_bytes = lay_out(&j, NULL);
    return HR_OK;
}

static double rounded(const job *j, double value) {
    return hr_rounded(j->is_double, value);
}

/* `axis` is 0 for the height. A region is x1, y1, x2, y2. */
static span span_of(const job *j, int64_t roi, int axis) {
    int64_t at = (roi + 1) * j->rois->shape.dims[1] - 3 - axis;
    double start = rounded(j, hr_real_at(j->rois, at) * j->scale),
           end = rounded(j, hr_real_at(j->rois, at + 2) * j->scale);
    start = j->aligns ? rounded(j, start - j->shift) : round(start);
    end = j->aligns ? rounded(j, end - j->shift) : round(end) + 1;
    double length = rounded(j, end - start);
    if (j->shift == 0 && length < 1) length = 1;
    return (span){start, rounded(j, length / (double)j->bins[axis]), j->x->shape.dims[2 + axis],
                  j->x->strides[2 + axis]};
}

/* NaN gives 0. */
static int64_t whole_within(double value, int64_t limit) {
    return value > (double)limit ? limit : value > 0 ? (int64_t)value : 0;
}

static void find_pool_taps(const job *j, const span *s, int64_t bin, hr_taps *taps) {
    int64_t first =
        whole_within(s->start + floor(rounded(j, (double)bin * s->bin_length)), s->size);
    int64_t end =
        whole_within(s->start + ceil(rounded(j, (double)(bin + 1) * s->bin_length)), s->size);
    for (int64_t i = first; i < end; i++) hr_taps_add(taps, i, s->size, s->stride, 1);
}

/* Neighbouring samples share elements, which an average need read only once. */
static void add_sample_tap(const job *j, const span *s, int64_t index, double weight,
                           hr_taps *taps) {
    for (int64_t i = hr_max(taps->count - 3, 0); !j->takes_max && i < taps->count; i++)
        if (taps->items[i].offset == index * s->stride) {
            taps->items[i].weight += weight;
            return;
        }
    hr_taps_add(taps, index, s->size, s->stride, weight);
}

/* A sample more than one element outside counts as 0. As ONNX has it, the maximum is over the
 * weighted taps, not over the interpolated samples. */
static void find_align_taps(const job *j, const span *s, int64_t bin, hr_taps *taps) {
    int64_t samples = j->ratio ? j->ratio : whole_within(ceil(s->bin_length), HR_MAX_ELEMENTS);
    double start = rounded(j, s->start + rounded(j, (double)bin * s->bin_length));
    double share = j->takes_max ? 1 : 1 / (double)hr_max(samples, 1);
    int64_t first = 0, inside = 0;
    if (!j->ratio && samples > 1)
        first = whole_within((-1 - start) * (double)samples / s->bin_length - 1, samples);
    for (int64_t i = first; i < hr_min(samples, first + j->most_taps / 2); i++) {
        double position = rounded(
            j, start + rounded(j, rounded(j, ((double)i + 0.5) * s->bin_length) / (double)samples));
        if (!(position >= -1 && position <= (double)s->size)) continue;
        int64_t below = whole_within(position, s->size - 1);
        double fraction = position > 0 && below < s->size - 1 ? position - (double)below : 0;
        add_sample_tap(j, s, below, share * (1 - fraction), taps);
        add_sample_tap(j, s, hr_min(below + 1, s->size - 1), share * fraction, taps);
        inside++;
    }
    if (j->takes_max && inside < samples) hr_taps_add(taps, 0, s->size, s->stride, 0);
}

static double batch_index_of(const job *j, int64_t roi) {
    return j->aligns ? hr_tensor_float(j->batch_indices, roi) : hr_real_at(j->rois, roi * 5);
}

static void pool_regions(void *argument, int64_t begin, int64_t end, int thread) {
    const job *j = argument;
    const int64_t *dims = j->x->shape.dims;
    int64_t plane = dims[2] * dims[3], points = j->bins[0] * j->bins[1];
    hr_tap *room = j->taps + 2 * j->most_taps * thread;
    void (*find_taps)(const job *, const span *, int64_t, hr_taps *) =
        j->aligns ? find_align_taps : find_pool_taps;
    hr_sampler sampler;
    for (int64_t task = begin; task < end; task++) {
        int64_t roi = task / j->tasks_per_roi,
                channel = task % j->tasks_per_roi * CHANNELS_PER_TASK;
        hr_sampler_begin(
            &sampler,
            (hr_sampling){
                j->x->dtype, 2, j->takes_max, hr_min(CHANNELS_PER_TASK, dims[1] - channel),
                hr_element_at(j->x, ((int64_t)batch_index_of(j, roi) * dims[1] + channel) * plane),
                plane, hr_element_at(j->y, (roi * dims[1] + channel) * points), points});
        span down = span_of(j, roi, 0), across = span_of(j, roi, 1);
        for (int64_t row = 0; row < j->bins[0]; row++) {
            hr_taps axes[2] = {{room}, {room + j->most_taps}};
            find_taps(j, &down, row, &axes[0]);
            for (int64_t column = 0; column < j->bins[1]; column++) {
                axes[1].count = 0;
                find_taps(j, &across, column, &axes[1]);
                hr_sampler_add(&sampler, axes);
            }
        }
        hr_sampler_end(&sampler);
    }
}

static hr_status run_roi(const hr_call *call) {
    job j;
    HR_TRY(read_job(call, &j));
    lay_out(&j, call->scratch);
    int64_t count = j.rois->shape.dims[0], batch = j.x->shape.dims[0],
            channels = j.x->shape.dims[1];
    for (int64_t roi = 0; roi < count; roi++) {
        double index = batch_index_of(&j, roi);
        if (!(index >= 0 && index < (double)batch))
            return hr_fail(HR_INVALID,
                           "region %" PRId64 " has batch index %g; expected 0 to %" PRId64, roi,
                           index, batch - 1);
    }
    j.tasks_per_roi = hr_ceil_div(channels, CHANNELS_PER_TASK);
    hr_parallel_balanced(count * j.tasks_per_roi,
                         j.bins[0] * j.bins[1] * hr_min(channels, CHANNELS_PER_TASK) * COST_PER_BIN,
                         pool_regions, &j);
    return HR_OK;
}

const hr_op hr_roi_ops[] = {
    {"RoiAlign",
     "coordinate_transformation_mode:s mode:s output_height:i output_width:i sampling_ratio:i "
     "spatial_scale:f",
     3, 3, .infer = infer_roi, .run = run_roi},
    {"MaxRoiPool", "pooled_shape:I! spatial_scale:f", 2, 2, .infer = infer_roi, .run = run_roi},
    {0},
};
