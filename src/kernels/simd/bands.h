/* The band scheduler. It runs a chain of stages a few lines at a time, so that what passes between
 * them stays in rings in the core's L2. Where that would not pay, the chain is cut into several
 * sweeps, each a parallel loop, with whole tensors between them. */
#ifndef HR_KERNELS_SIMD_BANDS_H
#define HR_KERNELS_SIMD_BANDS_H

#include "kernels/simd/stage.h"

enum { HR_MOST_STAGES = 8 };

/* Where a stage's result waits for the next stage of the sweep. That of a channelwise one has a
 * ring for each slice of channels. */
typedef struct hr_ring {
    int64_t lines, pitch;
    int64_t slice_floats; /* between the slices' rings; 0 where one after the other uses the same */
    size_t offset;        /* in the thread's scratch */
} hr_ring;

/* A task is a range of the lines of all images, and perhaps a range of the slices. */
typedef struct hr_sweep {
    int first, last; /* stages */
    int64_t line_parts, channel_parts, band_lines;
    double cycles; /* from start to end, by estimate */
    int64_t task_cost;
    size_t thread_bytes;
} hr_sweep;

typedef struct hr_bands {
    int stage_count, sweep_count;
    hr_stage *stages[HR_MOST_STAGES];
    int64_t images;
    /* The rest is set by hr_plan_bands. */
    hr_sweep sweeps[HR_MOST_STAGES];
    hr_ring rings[HR_MOST_STAGES];
    size_t tensor_bytes,
        scratch_bytes; /* the scratch starts with up to two tensors between sweeps */
    size_t own_offset;
} hr_bands;

void hr_plan_bands(hr_bands *bands);
/* `x` is NULL where the first stage has a prologue. */
void hr_run_bands(const hr_bands *bands, const hr_tensor *x, float *y, char *scratch);

/* A stage and the channelwise ones after it go a slice of channels at a time. Returns the last. */
static inline int hr_last_of_group(const hr_bands *bands, int first, int last_of_sweep) {
    while (first < last_of_sweep && bands->stages[first + 1]->is_channelwise) first++;
    return first;
}

/* Whether a sweep is one stage that splits itself over the threads. */
static inline bool hr_runs_by_itself(const hr_bands *bands, const hr_sweep *sweep) {
    return sweep->first == sweep->last && bands->stages[sweep->first]->kind->run;
}

#endif
