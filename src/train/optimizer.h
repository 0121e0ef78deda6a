/* The passes over a store, on the whole team. No result depends on the number of threads. */
#ifndef HR_TRAIN_OPTIMIZER_H
#define HR_TRAIN_OPTIMIZER_H

#include "train/store.h"

/* The norm of all gradients. HR_NOT_FINITE names the last parameter whose gradient is not. */
hr_status hr_measure_gradients(const hr_store *store, double *out_norm);

/* to = weight * from + other, where `other` may be NULL. A weight of 0 ignores what `from`
 * holds. */
void hr_blend(float *to, float weight, const float *from, const float *other, size_t count);

/* Makes the update that follows `updates` others, from the gradients times `scale`. */
void hr_update_parameters(const hr_store *store, const hr_train_settings *settings, int64_t updates,
                          double scale);

#endif
