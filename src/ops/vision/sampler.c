#include "ops/vision/sampler.h"

#include <math.h>

enum { WIDTH = 4 };

#define TEMPLATE "ops/vision/sampler.inc"
#include "ops/common/each_float.inc"

void hr_sampler_begin(hr_sampler *sampler, hr_sampling target) {
    sampler->target = target;
    sampler->written = sampler->point_count = sampler->tap_count = 0;
    sampler->resumes = false;
}

/* Where `is_partial`, the last point has more taps to come. */
static void flush(hr_sampler *s, bool is_partial) {
    FOR_FLOAT(s->target.dtype, apply)(s);
    s->written += s->point_count - is_partial;
    s->point_count = s->tap_count = 0;
    s->resumes = is_partial;
}

static inline void add_tap(hr_sampler *s, int64_t offset, double weight) {
    if (s->tap_count == HR_SAMPLER_TAPS) {
        s->ends[s->point_count++] = s->tap_count;
        flush(s, true);
    }
    if (s->target.dtype == HR_F32)
        s->weights_f32[s->tap_count] = (float)weight;
    else
        s->weights_f64[s->tap_count] = weight;
    s->offsets[s->tap_count++] = offset;
}

void hr_sampler_add(hr_sampler *sampler, const hr_taps *axes) {
    hr_tap unit = {0, 1};
    int rank = sampler->target.rank;
    hr_taps planes = rank > 2 ? axes[rank - 3] : (hr_taps){&unit, 1};
    hr_taps rows = rank > 1 ? axes[rank - 2] : (hr_taps){&unit, 1}, columns = axes[rank - 1];
    for (int64_t p = 0; p < planes.count; p++)
        for (int64_t r = 0; r < rows.count; r++) {
            int64_t offset = planes.items[p].offset + rows.items[r].offset;
            double weight = planes.items[p].weight * rows.items[r].weight;
            for (int64_t c = 0; c < columns.count; c++)
                add_tap(sampler, offset + columns.items[c].offset,
                        weight * columns.items[c].weight);
        }
    sampler->ends[sampler->point_count++] = sampler->tap_count;
    /* So a point is only ever split after one of its taps. */
    if (sampler->point_count == HR_SAMPLER_POINTS || sampler->tap_count == HR_SAMPLER_TAPS)
        flush(sampler, false);
}

void hr_sampler_end(hr_sampler *sampler) {
    if (sampler->point_count) flush(sampler, false);
}
