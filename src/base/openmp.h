/* OpenMP's threads, for oneDNN. */
#ifndef HR_BASE_OPENMP_H
#define HR_BASE_OPENMP_H

#include "base/error.h"

/* Readies OpenMP for a library that opens its own regions, with a size from hr_threads_for. Call
 * it before creating or running a oneDNN primitive. */
hr_status hr_threads_lend(int threads);

#endif
