#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_SIZE = 4096 };

static _Thread_local char message[MESSAGE_SIZE];

const char *hr_last_error(void) {
    return message;
}

void hr_set_message(const char *format, ...) {
    char text[MESSAGE_SIZE]; /* an argument may be the present message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
}

void hr_prefix_message(const char *format, ...) {
    char where[MESSAGE_SIZE / 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(where, sizeof where, format, arguments);
    va_end(arguments);
    /* The cause is at the end, and matters more than one more enclosing place. */
    if (strlen(where) + strlen(message) + 3 <= MESSAGE_SIZE)
        hr_set_message("%s: %s", where, message);
}
