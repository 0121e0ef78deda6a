/* Failures: a status to return, and a message that the calling thread keeps. */
#ifndef HR_BASE_ERROR_H
#define HR_BASE_ERROR_H

#include "headrace.h"

#define HR_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void hr_set_message(const char *format, ...) HR_PRINTF(1);
/* Puts "where: " before the present message. */
void hr_prefix_message(const char *format, ...) HR_PRINTF(1);

/* Macros, so that compilers and analysers see which status comes back. */
#define hr_fail(status, ...) (hr_set_message(__VA_ARGS__), (status))
#define hr_fail_in(status, ...) (hr_prefix_message(__VA_ARGS__), (status))

/* Returns from the calling function if `call` fails. */
#define HR_TRY(call)                                                                               \
    do {                                                                                           \
        hr_status try_status = (call);                                                             \
        if (try_status != HR_OK) return try_status;                                                \
    } while (0)

#endif
