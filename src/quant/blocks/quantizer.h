/* The quantizer's mode "blocks", which suits language models: weights get a scale per block, and
 * activations one per row and block, so that no token's outliers cost another its precision. */
#ifndef HR_QUANT_BLOCKS_QUANTIZER_H
#define HR_QUANT_BLOCKS_QUANTIZER_H

#include <jansson.h>

#include "quant/blocks/probe.h"
#include "quant/errors.h"

enum { HR_BLOCK_EXAMPLES = 4 };

/* Starts with its first three fields, which it borrows. */
typedef struct hr_block_quantizer {
    hr_graph *graph;
    const hr_quant_settings *settings;
    const hr_options *run_options;
    hr_block_layers layers;
    hr_moment_probe probe;
    hr_tensor **examples[HR_BLOCK_EXAMPLES]; /* single samples, for sensitivity and errors */
    int example_count;
    int64_t sample_count;
    bool lacks_gradients;
} hr_block_quantizer;

/* Finds the layers, and says whether the settings and the model call for this mode. */
hr_status hr_block_quantizer_init(hr_block_quantizer *quantizer, bool *out_is_chosen);
void hr_block_quantizer_clear(hr_block_quantizer *quantizer);

hr_status hr_block_quantizer_observe(hr_block_quantizer *quantizer, hr_tensor *const *inputs);

/* The caller releases the graph, even after a failure. */
hr_status hr_block_quantizer_write(hr_block_quantizer *quantizer, hr_graph **out_graph,
                                   json_t **out_report);

/* `differences` is NULL where nothing could be measured. Returns NULL where memory ran out. */
json_t *hr_block_quantizer_report(const hr_block_quantizer *quantizer,
                                  const hr_difference *differences);

#endif
