/* oneDNN as a whole: its engine, its settings and its failures. */
#ifndef HR_KERNELS_ONEDNN_LIBRARY_H
#define HR_KERNELS_ONEDNN_LIBRARY_H

#include <dnnl.h>

#include "base/error.h"

/* The first call also settles oneDNN's process-wide settings. NULL if it could not be made. */
dnnl_engine_t hr_dnnl_engine(void);

/* A problem that oneDNN rejects is HR_UNSUPPORTED. `what` completes "oneDNN could not ...". */
hr_status hr_dnnl_check(dnnl_status_t status, const char *what);

#endif
