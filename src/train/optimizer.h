/* The passes over the parameter arrays, on all threads. No result depends on the number of threads.
 */
#ifndef HR_TRAIN_OPTIMIZER_H
#define HR_TRAIN_OPTIMIZER_H

#include "train/arrays.h"

/* The norm of all gradients. HR_NOT_FINITE names the last parameter whose gradient is not. */
hr_status hr_measure_gradients(const hr_parameter_arrays *arrays, double *out_norm);

/* to = weight * from + other, where `other` may be NULL. A weight of 0 ignores what `from`
 * holds. */
void hr_blend(float *to, float weight, const float *from, const float *other, size_t count);

/* Makes the update that follows `updates` others, from the gradients times `scale`. `outer_rate` is
 * as for hr_parameter_rate. */
void hr_update_parameters(const hr_parameter_arrays *arrays, const hr_train_settings *settings,
                          int64_t updates, double scale, double outer_rate);

#endif
