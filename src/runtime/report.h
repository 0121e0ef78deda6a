/* A runner's latest run as JSON, in the form that hr_context_describe documents. */
#ifndef HR_RUNTIME_REPORT_H
#define HR_RUNTIME_REPORT_H

#include "runtime/executor.h"

hr_status hr_runner_describe(const hr_runner *runner, int threads, char **out_json);

#endif
