#include "support/scratch.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

bool make_scratch_folder(char path[SCRATCH_PATH]) {
    /* Each save waits for the disk, if there is one. */
    snprintf(path, SCRATCH_PATH, "%s/headrace-XXXXXX",
             access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    return mkdtemp(path) != NULL;
}

bool run_shell(const char *format, ...) {
    char command[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    return system(command) == 0; /* NOLINT(cert-env33-c): the commands are the tests' own. */
}
