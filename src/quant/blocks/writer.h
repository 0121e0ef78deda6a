/* The graph with MatMulNBits in place of its layers. Everything else stays as it was. */
#ifndef HR_QUANT_BLOCKS_WRITER_H
#define HR_QUANT_BLOCKS_WRITER_H

#include "quant/blocks/layers.h"

/* The matrices have been rounded. The caller releases the result, even after a failure. */
hr_status hr_write_blocks(const hr_graph *source, const hr_block_layers *layers,
                          hr_graph **out_graph);

#endif
