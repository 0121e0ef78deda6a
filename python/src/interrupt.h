/* Lets Ctrl-C end a long call. Python's own handler only sets a flag, which nothing reads while the
 * library has the main thread. */
#ifndef HR_PYTHON_INTERRUPT_H
#define HR_PYTHON_INTERRUPT_H

#include "support.h"

typedef struct {
    hr_status (*run)(void *state); /* may start again after it was cancelled */
    void (*cancel)(void *state);   /* called from a signal handler */
    void *state;
} hrpy_work;

/* Does the work without the GIL. */
int hrpy_work_run(const hrpy_work *work);

#endif
