/* Running samples through the f32 graph, with the values that may be rounded among its outputs. */
#ifndef HR_QUANT_CALIBRATION_H
#define HR_QUANT_CALIBRATION_H

#include "quant/network.h"

/* Inputs that are kept to measure errors on, with the f32 outputs. */
typedef struct hr_example {
    hr_tensor **inputs, **outputs;
    double multiply_adds;
} hr_example;

enum { HR_MOST_EXAMPLES = 16 };

typedef struct hr_calibration {
    hr_network *network;
    hr_context *context;
    const hr_value **watched;
    int watched_count, output_count;
    int64_t samples_per_run; /* as many as fit in memory; 0 until one has run */
    int64_t run_count;
    hr_example examples[HR_MOST_EXAMPLES];
    int example_count;
    double example_cost; /* of those that first filled the places, in multiply-adds */
    unsigned short random_state[3];
} hr_calibration;

/* Clear it even after a failure, and before the network. */
hr_status hr_calibration_init(hr_calibration *calibration, hr_network *network,
                              const hr_options *options);
void hr_calibration_clear(hr_calibration *calibration);

hr_status hr_calibration_add(hr_calibration *calibration, hr_tensor *const *inputs);

/* Adds made-up inputs, if any can be found that the graph takes. That none can is no failure. */
hr_status hr_calibration_make_up(hr_calibration *calibration);

#endif
