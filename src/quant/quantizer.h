/* The quantiser: samples go in, and a graph and a report come out. */
#ifndef HR_QUANT_QUANTIZER_H
#define HR_QUANT_QUANTIZER_H

#include <jansson.h>

#include "quant/errors.h"

struct hr_quantizer {
    hr_model *model;
    hr_options options;     /* the caller's */
    hr_options run_options; /* for the graphs that it runs itself */
    hr_quant_settings settings;
    hr_network network;
    hr_calibration calibration;
    int64_t sample_count;
    json_t *report; /* of the latest build, or NULL */
};

/* Retains the model. Release the quantiser even after a failure. */
hr_status hr_quantizer_init(hr_quantizer *quantizer, hr_model *model, const hr_options *options);

/* `inputs` has a tensor for each input of the model. */
hr_status hr_quantizer_observe(hr_quantizer *quantizer, hr_tensor *const *inputs);

/* The caller releases the graph, even after a failure. */
hr_status hr_quantizer_write(hr_quantizer *quantizer, hr_graph **out_graph);

/* `differences` is NULL where nothing could be measured. Returns NULL where memory ran out. */
json_t *hr_quantizer_report(const hr_quantizer *quantizer, const hr_difference *differences,
                            int measured_layers);

#endif
