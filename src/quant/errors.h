/* How far a quantized graph is from the f32 one on the examples, and which layers cause that. */
#ifndef HR_QUANT_ERRORS_H
#define HR_QUANT_ERRORS_H

#include "quant/calibration.h"

typedef struct hr_difference {
    double squares, expected_squares, found_squares, products;
    int64_t count;
    bool is_unlike; /* the shapes differed, as they may where they depend on data */
} hr_difference;

void hr_difference_add(hr_difference *sum, const hr_tensor *expected, const hr_tensor *found);

/* Both are NaN where they cannot be told. */
double hr_difference_error(const hr_difference *difference);
double hr_difference_cosine(const hr_difference *difference);

/* Runs a graph on the first `example_count` examples, and fills in a difference per output. */
hr_status hr_compare(const hr_calibration *calibration, const hr_options *options, hr_graph *graph,
                     int example_count, hr_difference *differences);

/* Sets the error of each layer that can be quantized, and gives how many of those were measured one
 * by one; the rest are estimates. */
hr_status hr_measure_layers(const hr_calibration *calibration, const hr_options *options,
                            int *out_measured);

/* The layers that can be quantized by falling error, and then the others. The caller frees the
 * array; NULL where memory ran out. */
hr_layer **hr_worst_layers_first(const hr_network *network);

/* Takes the worst layers out of `is_quantized` until the budget is met. */
hr_status hr_meet_budget(const hr_calibration *calibration, const hr_options *options,
                         bool *is_quantized);

#endif
