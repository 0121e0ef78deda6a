/* A whole run in check mode. */
#ifndef HR_RUNTIME_CHECKED_RUN_H
#define HR_RUNTIME_CHECKED_RUN_H

#include "runtime/model.h"

/* Runs the context's reference runner and then its own, and compares their outputs. */
hr_status hr_run_beside_reference(hr_context *context, const hr_tensor *const *inputs);

#endif
