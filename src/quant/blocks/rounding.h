/* Rounding weights to blocks of 4 or 8 bits. */
#ifndef HR_QUANT_BLOCKS_ROUNDING_H
#define HR_QUANT_BLOCKS_ROUNDING_H

#include "quant/blocks/layers.h"

/* The sums of x x^T over the rows that a layer has read. A long row counts as several groups, of
 * which only the blocks on the diagonal are kept. */
typedef struct hr_input_moments {
    int64_t groups, size;
    double rows;
    float *sums; /* [groups][size][size] */
} hr_input_moments;

enum { HR_USUAL_BLOCK = 32, HR_LARGEST_BLOCK = 64 };

/* Sets the matrix's codes, scales and error for its bits and block size. Scales of 4-bit blocks are
 * searched. With moments, each weight's rounding error is passed on to those after it, as in GPTQ.
 */
hr_status hr_round_blocks(hr_block_matrix *matrix);

#endif
