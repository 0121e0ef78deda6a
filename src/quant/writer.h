/* Writing the quantized graph, in the patterns that runtimes turn into integer kernels. */
#ifndef HR_QUANT_WRITER_H
#define HR_QUANT_WRITER_H

#include "quant/placement.h"

/* The caller releases the graph, even after a failure. */
hr_status hr_write_quantized(const hr_network *network, hr_choice choice, hr_graph **out_graph);

#endif
