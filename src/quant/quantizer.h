/* The quantizer: samples go in, and a graph and a report come out. */
#ifndef HR_QUANT_QUANTIZER_H
#define HR_QUANT_QUANTIZER_H

#include <jansson.h>

#include "quant/blocks/quantizer.h"
#include "quant/errors.h"

struct hr_quantizer {
    hr_model *model;
    hr_options options;     /* the caller's */
    hr_options run_options; /* for the graphs that it runs itself */
    hr_quant_settings settings;
    bool uses_blocks; /* in place of the network and its calibration */
    hr_block_quantizer blocks;
    hr_network network;
    hr_calibration calibration;
    int64_t sample_count;
    json_t *report; /* of the latest build, or NULL */
};

/* Retains the model. Release the quantizer even after a failure. */
hr_status hr_quantizer_init(hr_quantizer *quantizer, hr_model *model, const hr_options *options);

/* `inputs` has a tensor for each input of the model. */
hr_status hr_quantizer_observe(hr_quantizer *quantizer, hr_tensor *const *inputs);

/* The caller releases the graph, even after a failure. */
hr_status hr_quantizer_write(hr_quantizer *quantizer, hr_graph **out_graph);

/* `differences` is NULL where nothing could be measured. Returns NULL where memory ran out. */
json_t *hr_quantizer_report(const hr_quantizer *quantizer, const hr_difference *differences,
                            int measured_layers);

/* Parts of a report. The first takes the item; where that is NULL or cannot be added, the list
 * becomes NULL. */
void hr_report_append(json_t **list, json_t *item);
json_t *hr_report_outputs(const hr_graph *graph, const hr_difference *differences);
json_t *hr_report_lack_of_samples(const hr_difference *differences);

#endif
