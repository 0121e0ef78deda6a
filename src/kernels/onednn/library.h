/* oneDNN as a whole: loading it, its engine, its settings and its failures. */
#ifndef HR_KERNELS_ONEDNN_LIBRARY_H
#define HR_KERNELS_ONEDNN_LIBRARY_H

#include "base/error.h"
#include "kernels/onednn/module/module.h"

/* Loads oneDNN unless that is done, and settles its process-wide settings. Making a primitive calls
 * this, and nothing else needs oneDNN before it has one. */
hr_status hr_dnnl_load(void);

/* Both are set once that has succeeded. */
extern hr_dnnl_module hr_dnnl;
dnnl_engine_t hr_dnnl_engine(void);

/* Whether oneDNN may use this instruction set. It is not loaded to find out, unless the user has
 * capped it by its own variable. */
bool hr_dnnl_has_isa(dnnl_cpu_isa_t isa);

/* As hr_threads_for, for a primitive. */
int hr_dnnl_threads_for(double cost);

/* A problem that oneDNN rejects is HR_UNSUPPORTED. `what` completes "oneDNN could not ...". */
hr_status hr_dnnl_check(dnnl_status_t status, const char *what);

#endif
