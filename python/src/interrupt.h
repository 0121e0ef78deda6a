/* Lets Ctrl-C end a run. Python's own handler only sets a flag, which nothing reads while the
 * library has the main thread. */
#ifndef HR_PYTHON_INTERRUPT_H
#define HR_PYTHON_INTERRUPT_H

#include "support.h"

/* Makes SIGINT cancel `context` as well, until hrpy_interrupt_unwatch. False, and nothing to undo,
 * on any thread but the main one, or where the signal has no handler. */
bool hrpy_interrupt_watch(hr_context *context);

/* Whether the signal came. */
bool hrpy_interrupt_unwatch(void);

#endif
