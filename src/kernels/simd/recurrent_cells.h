/* From the gates' sums to the next state, for some units of some sequences. */
#ifndef HR_KERNELS_SIMD_RECURRENT_CELLS_H
#define HR_KERNELS_SIMD_RECURRENT_CELLS_H

#include "kernels/simd/simd.h"
#include "ops/signal/recurrent.h"

/* Each matrix has a row for a sequence. */
typedef struct hr_cell_block {
    const hr_simd *simd;
    const hr_recurrent *layer;
    const hr_gate_function *functions;
    int64_t rows, units;
    hr_rows gates; /* the first; they are overwritten */
    hr_rows before, hidden, cell;
    hr_rows spare; /* a GRU with linear_before_reset has R times the state here */
    float *peepholes;
} hr_cell_block;

bool hr_has_cell_functions(const hr_recurrent *layer);

static inline hr_rows hr_gate(const hr_cell_block *block, int gate) {
    return (hr_rows){block->gates.data + gate * block->layer->hidden_size, block->gates.pitch, 1};
}

/* The update and reset gates. Without linear_before_reset, this leaves the reset state in `spare`,
 * whose product with R is then added to the third gate. */
void hr_open_gru(const hr_cell_block *block);
void hr_update_cell(const hr_cell_block *block);

#endif
