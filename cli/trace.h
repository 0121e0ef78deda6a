/* A profile in Chrome's trace format, which Perfetto and chrome://tracing open. */
#ifndef CLI_TRACE_H
#define CLI_TRACE_H

#include "report.h"

/* Draws the mean run: `steps` are those of a plan, each with "ms", its time per run. */
void write_trace(const char *path, const json_t *steps);

#endif
