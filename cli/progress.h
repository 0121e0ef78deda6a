/* How far long work is: a bar on a terminal, and elsewhere a plain line now and then. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include "report.h"

typedef struct progress {
    char title[48];
    size_t done, total;  /* in samples */
    size_t done_before;  /* by an earlier process */
    double later;        /* samples that follow these, for the time left */
    double start, shown; /* times */
} progress_bar;

/* On a clock that never goes back. */
double seconds_now(void);

progress_bar start_progress(size_t done, size_t total, const char *format, ...) PRINTF(3);
/* `figures` may be empty. */
void advance_progress(progress_bar *bar, size_t samples, const char *figures);
double samples_per_second(const progress_bar *bar);

#endif
