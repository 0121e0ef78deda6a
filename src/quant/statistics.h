/* What the samples show of one value, and the 8-bit grid that suits it. */
#ifndef HR_QUANT_STATISTICS_H
#define HR_QUANT_STATISTICS_H

#include <math.h>

#include "tensor/tensor.h"

/* The u8 number q stands for (q - zero) * scale. */
typedef struct hr_u8_grid {
    float scale;
    int zero;
} hr_u8_grid;

typedef struct hr_interval {
    float low, high;
} hr_interval;

#define HR_UNBOUNDED ((hr_interval){-INFINITY, INFINITY})

typedef struct hr_channel_summary {
    hr_interval range;   /* includes zero */
    double sum, squares; /* in which a very loud sample has less weight */
} hr_channel_summary;

/* A bin holds the floats that share a sign, an exponent and four more bits, so the histogram never
 * has to be rescaled. */
enum { HR_BIN_SHIFT = 19, HR_BIN_COUNT = 1 << (32 - HR_BIN_SHIFT) };

typedef struct hr_value_summary {
    /* An element's weight is the inverse of its sample's mean square, or of the typical one if that
     * is larger. One loud sample then counts for no more than any other. */
    struct {
        double count, weight;
    } bins[HR_BIN_COUNT];
    double log_energy_sum, sample_count; /* of the samples that are not all zeros */
    hr_interval plausible;               /* see hr_summary_drop_outliers */
    int axis;                            /* of the channels: 1, or -1 for the last */
    int64_t channel_count;               /* 1 where they are not told apart */
    double count_per_channel;
    hr_channel_summary channels[];
} hr_value_summary;

/* For hr_free; NULL where memory ran out. */
hr_value_summary *hr_summary_create(int axis, int64_t channel_count);

/* Adds a row-major f32 tensor of finite values, whose first axis counts samples. */
void hr_summary_add(hr_value_summary *summary, const hr_tensor *tensor);

/* Makes the functions below ignore extremes that lie far outside the best range. */
void hr_summary_drop_outliers(hr_value_summary *summary);

hr_interval hr_summary_channel_range(const hr_value_summary *summary, int64_t channel);

/* The extremes, after each channel has been divided by its factor. `factors` may be NULL. */
hr_interval hr_summary_range(const hr_value_summary *summary, const float *factors);

/* The range within `limits` that loses least to rounding and clipping together. */
hr_interval hr_summary_best_range(const hr_value_summary *summary, hr_interval limits);

/* For a range that includes zero. */
hr_u8_grid hr_grid_over(hr_interval range);

/* Whether rounding to the grid makes clamping to `bounds` needless. */
bool hr_grid_lies_within(hr_u8_grid grid, hr_interval bounds);

#endif
