/* Inputs to run a graph on: parts of the user's batches, or made-up ones. */
#ifndef HR_QUANT_SAMPLES_H
#define HR_QUANT_SAMPLES_H

#include "quant/network.h"

/* An array of `count` handles, all NULL; NULL where memory ran out. */
hr_tensor **hr_tensors_create(int count);
/* Releases the handles and the array. Accepts NULL. */
void hr_tensors_release(hr_tensor **tensors, int count);

/* How many samples the inputs seem to hold along their first axes; 1 if they cannot be cut. */
int64_t hr_batch_size(const hr_graph *graph, hr_tensor *const *inputs);

/* Copies samples [begin, end) of a batch of `size`. The caller releases `parts`, even after a
 * failure. */
hr_status hr_copy_samples(const hr_graph *graph, hr_tensor *const *inputs, int64_t size,
                          int64_t begin, int64_t end, hr_tensor **parts);

/* Random inputs, the same at each call. Dynamic dimensions are guessed, differently at each
 * `attempt` from 0; HR_UNSUPPORTED once the guesses have run out. */
hr_status hr_make_up_inputs(const hr_network *network, int attempt, hr_tensor **inputs);

#endif
