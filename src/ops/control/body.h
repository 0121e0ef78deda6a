/* What the operators with subgraphs share. */
#ifndef HR_OPS_CONTROL_BODY_H
#define HR_OPS_CONTROL_BODY_H

#include "ops/shape/common.h"

/* Checks that the subgraph in `attribute` takes and gives so many values, captures included. */
hr_status hr_expect_body(const hr_call *call, const char *attribute, int input_count,
                         int output_count);

/* Checks that no input from `first` on is left out. */
hr_status hr_expect_inputs_from(const hr_call *call, int first);

/* Reads a condition or a count: a dense tensor of one element. */
hr_status hr_read_control(const hr_tensor *tensor, const char *what, hr_dtype dtype,
                          int64_t *out_value);

#endif
