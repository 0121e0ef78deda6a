/* Sampling many channels at the same positions. The taps of each output point are worked out once,
 * queued, and then applied to all channels:
 *
 *     hr_sampler_begin(&sampler, target);
 *     for each point: hr_sampler_add(&sampler, taps);
 *     hr_sampler_end(&sampler);
 */
#ifndef HR_OPS_VISION_SAMPLER_H
#define HR_OPS_VISION_SAMPLER_H

#include "ops/common/elements.h"

enum { HR_SAMPLER_AXES = 3, HR_SAMPLER_TAPS = 1024, HR_SAMPLER_POINTS = 256 };

typedef struct hr_tap {
    int64_t offset; /* within a channel */
    double weight;
} hr_tap;

/* Along one axis. */
typedef struct hr_taps {
    hr_tap *items;
    int64_t count;
} hr_taps;

/* Channel c is read from in[c * in_stride] on, and its points go to out[c * out_stride] on. */
typedef struct hr_sampling {
    hr_dtype dtype; /* f32 or f64 */
    int rank;       /* of the space */
    bool takes_max; /* of the weighted taps, not their sum */
    int64_t channels;
    const void *in;
    int64_t in_stride;
    void *out;
    int64_t out_stride;
} hr_sampling;

typedef struct hr_sampler {
    hr_sampling target;
    int64_t written; /* points */
    bool resumes;    /* the first queued point already has a partial result */
    int point_count, tap_count;
    int ends[HR_SAMPLER_POINTS];
    int64_t offsets[HR_SAMPLER_TAPS];
    union {
        float weights_f32[HR_SAMPLER_TAPS];
        double weights_f64[HR_SAMPLER_TAPS];
    };
} hr_sampler;

void hr_sampler_begin(hr_sampler *sampler, hr_sampling target);
/* Adds the next point, whose taps are all combinations of one from each axis. With none it is 0. */
void hr_sampler_add(hr_sampler *sampler, const hr_taps *axes);
void hr_sampler_end(hr_sampler *sampler);

/* hr_sampler_add of f32 for the usual point: between two rows and two columns, from `offset` on.
 * Returns false, and does nothing, if that would fill the queue. */
static inline bool hr_sampler_add_square(hr_sampler *s, int64_t offset, int64_t pitch, float down,
                                         float across) {
    if (s->point_count + 1 >= HR_SAMPLER_POINTS || s->tap_count + 4 >= HR_SAMPLER_TAPS)
        return false;
    for (int i = 0; i < 4; i++) {
        s->offsets[s->tap_count + i] = offset + i / 2 * pitch + i % 2;
        s->weights_f32[s->tap_count + i] =
            (i / 2 ? down : 1 - down) * (i % 2 ? across : 1 - across);
    }
    s->ends[s->point_count++] = s->tap_count += 4;
    return true;
}

/* Appends a tap unless it lies outside the axis. */
static inline void hr_taps_add(hr_taps *taps, int64_t index, int64_t size, int64_t stride,
                               double weight) {
    if (index >= 0 && index < size) taps->items[taps->count++] = (hr_tap){index * stride, weight};
}

/* Appends the neighbours of a position on an axis that is padded with zeros. */
static inline void hr_taps_add_linear(hr_taps *taps, double position, int64_t size,
                                      int64_t stride) {
    if (!(position > -1 && position < (double)size)) return;
    int64_t below = position < 0 ? -1 : (int64_t)position;
    double fraction = position - (double)below;
    hr_taps_add(taps, below, size, stride, 1 - fraction);
    hr_taps_add(taps, below + 1, size, stride, fraction);
}

#endif
