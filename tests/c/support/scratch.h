/* Files that a test makes for itself. */
#ifndef HR_TESTS_SCRATCH_H
#define HR_TESTS_SCRATCH_H

#include "base/error.h"

enum { SCRATCH_PATH = 256 };

/* Both return whether they succeeded. */
bool make_scratch_folder(char path[SCRATCH_PATH]);
bool run_shell(const char *format, ...) HR_PRINTF(1);

#endif
