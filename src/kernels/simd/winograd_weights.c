#include "kernels/simd/winograd_weights.h"

#include <math.h>

#include "base/parallel.h"

enum { SLICE_CHANNELS = 8 /* whose weights are transformed together, in L1 */ };

bool hr_filter_counts(const hr_filter *filter, const void *weights) {
    const hr_view_axis outputs = filter->view.columns[HR_INNER],
                       inputs = filter->view.depth[HR_INNER];
    const hr_shape *shape = &filter->source->tensor.shape;
    const int64_t taps = hr_shape_product(shape, 2, shape->rank);
    for (int64_t output = 0; output < outputs.size; output++) {
        bool is_whole = true, is_zero = true;
        for (int64_t i = 0; is_whole && i < taps * inputs.size; i++) {
            float weight;
            memcpy(&weight,
                   (const char *)weights +
                       (output * outputs.step + i / taps * inputs.step + i % taps) *
                           (int64_t)sizeof weight,
                   sizeof weight);
            is_whole = weight == rintf(weight);
            is_zero &= weight == 0;
        }
        if (is_whole && !is_zero) return true;
    }
    return false;
}

int64_t hr_winograd_panel_width(const hr_winograd_plan *plan, int64_t column) {
    const hr_weights *b = &plan->weights;
    return hr_min(b->panel, hr_round_up(b->columns - column, hr_cpu_descriptor()->lanes));
}

void hr_transform_winograd_panel(const hr_winograd_plan *plan, const hr_filter *filter,
                                 const void *weights, int64_t column, float *transformed) {
    _Alignas(HR_CACHE_LINE) float taps[9 * SLICE_CHANNELS * HR_WIDEST_PANEL];
    const hr_weights *b = &plan->weights;
    const int64_t width = hr_winograd_panel_width(plan, column);
    for (int64_t input = 0; input < b->depth; input += SLICE_CHANNELS) {
        const hr_weights_view slice =
            hr_slice_view(&filter->view, input, hr_min(SLICE_CHANNELS, b->depth - input));
        hr_pack_columns(hr_cpu_descriptor(), &slice, weights, column,
                        hr_min(width, b->columns - column), (hr_rows){taps, width});
        plan->transform->weights(taps, slice.depth[HR_INNER].size * width,
                                 transformed + input * width, plan->weight_stride);
    }
}

static void pack_taps(const hr_winograd_plan *plan, const hr_filter *filter, const void *weights,
                      int64_t column, float *taps) {
    const hr_weights *b = &plan->weights;
    for (int64_t input = 0; input < b->depth; input += HR_LATE_DEPTH) {
        const hr_weights_view slice = hr_slice_view(&filter->view, input, HR_LATE_DEPTH);
        hr_pack_columns(hr_cpu_descriptor(), &slice, weights, column,
                        hr_min(b->panel, b->columns - column),
                        (hr_rows){taps + 9 * input * b->panel, b->panel});
    }
}

typedef struct pack_job {
    const hr_winograd_plan *plan;
    const hr_filter *filter;
    const void *weights;
    float *packed;
} pack_job;

static void pack_panels(void *argument, int64_t begin, int64_t end, int thread) {
    const pack_job *job = argument;
    const hr_weights *b = &job->plan->weights;
    for (int64_t column = begin * b->panel; column < end * b->panel; column += b->panel)
        if (job->plan->is_late)
            pack_taps(job->plan, job->filter, job->weights, column,
                      job->packed + 9 * column * b->depth);
        else
            hr_transform_winograd_panel(job->plan, job->filter, job->weights, column,
                                        job->packed + column * b->depth);
}

void hr_pack_winograd_weights(const hr_winograd_plan *plan, const hr_filter *filter,
                              const void *weights, float *packed) {
    const hr_weights *b = &plan->weights;
    hr_parallel_for(hr_ceil_div(b->columns, b->panel), plan->positions * b->depth * b->panel,
                    pack_panels, &(pack_job){plan, filter, weights, packed});
}
