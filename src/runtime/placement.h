/* Runs whose outputs go into memory that the caller provides once their shapes are known. */
#ifndef HR_RUNTIME_PLACEMENT_H
#define HR_RUNTIME_PLACEMENT_H

#include "tensor/tensor.h"

/* hr_context_run_into, once its inputs have been checked for NULL and counted. */
hr_status hr_context_run_placed(hr_context *context, hr_tensor *const *inputs,
                                hr_output_allocator *allocate, void *user);

/* If `tensor` is an output of such a run on this thread, gives it the caller's memory for a result
 * like `result`. Its shape cannot change after that. */
hr_status hr_place_output(hr_tensor *tensor, const hr_tensor *result);

#endif
