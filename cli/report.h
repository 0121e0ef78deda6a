/* All that the tool writes to a terminal, and how it ends on a failure. Text is escaped on the way
 * out, so a name from a file can neither move the cursor nor start a line of its own. */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include <jansson.h>
#include <stdio.h>

#include "common/support.h"

enum { EXIT_USAGE = 2 };

/* A result, on stdout. */
void print_line(const char *format, ...) PRINTF(1);
void print_blank_line(void);

void print_json(const json_t *root);
/* A choice made for the user, on stderr. */
void notice(const char *format, ...) PRINTF(1);

/* A line of the tool's own words on stderr, to say how far the work is. On a terminal, the next
 * line takes its place. */
void print_status(const char *format, ...) PRINTF(1);
/* Whether stderr can have a line redrawn. */
bool is_terminal(void);
/* From now on only failures are reported: another process speaks for this one. */
void mute_reports(void);

_Noreturn void fail(const char *format, ...) PRINTF(1);
_Noreturn void fail_usage(const char *format, ...) PRINTF(1);
/* Fails with the library's message unless `status` is HR_OK. */
void require(hr_status status);

/* As hr_text_escape, for free(). */
char *escape_text(const char *text);

#endif
