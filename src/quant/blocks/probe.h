/* Runs of the unquantized model that show what each layer reads, and how much its result matters.
 */
#ifndef HR_QUANT_BLOCKS_PROBE_H
#define HR_QUANT_BLOCKS_PROBE_H

#include "quant/blocks/rounding.h"

/* Starts as {0}. */
typedef struct hr_moment_probe {
    hr_context *context;
    hr_input_moments *moments; /* one for each value that layers read */
    int count;
} hr_moment_probe;

/* Adds a sample to the moments of the layers' matrices. The first sample decides which branches are
 * seen. */
hr_status hr_probe_moments(hr_moment_probe *probe, const hr_graph *graph,
                           const hr_block_layers *layers, const hr_options *options,
                           hr_tensor *const *sample);
void hr_moment_probe_clear(hr_moment_probe *probe);

/* Sets the sensitivity of the layers' matrices by one backward pass for each sample. Fails where
 * the graph has no gradient. */
hr_status hr_probe_sensitivity(const hr_graph *graph, const hr_block_layers *layers,
                               const hr_options *options, hr_tensor **const *samples,
                               int sample_count);

#endif
