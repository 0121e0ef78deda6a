/* What the operators over sequences share. Their rows are cut by a vector of i64 offsets. */
#ifndef HR_OPS_LOD_OFFSETS_H
#define HR_OPS_LOD_OFFSETS_H

#include "ops/rules.h"

/* For shape rules: input `index` is a vector of offsets. Gives the number of sequences, which may
 * be HR_UNKNOWN. */
hr_status hr_expect_offsets(const hr_call *call, int index, int64_t *out_sequences);

/* For kernels: the offsets cut exactly the rows of `rows`. */
hr_status hr_check_sequences(const hr_tensor *offsets, const hr_tensor *rows);

/* The sequence that holds `row`, among offsets that have been checked. */
int64_t hr_sequence_of_row(const hr_tensor *offsets, int64_t row);

#endif
