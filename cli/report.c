#include "report.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "text.h"

static bool is_muted, has_status;

/* Without the exit handlers, which would tear the library down under whatever was in progress. */
static _Noreturn void quit(int status) {
    fflush(NULL);
    _Exit(status);
}

static void erase_status(void) {
    if (has_status) fputs("\r\033[K", stderr);
    has_status = false;
}

static void write_line(FILE *stream, const char *prefix, const char *format, va_list values) {
    char *line, *escaped;
    if (vasprintf(&line, format, values) < 0 || hr_text_escape(line, &escaped) != HR_OK) {
        fputs("headrace: out of memory\n", stderr);
        quit(EXIT_FAILURE);
    }
    if (stream != stdout) fflush(stdout);
    erase_status();
    fprintf(stream, "%s%s\n", prefix, escaped);
    hr_text_release(escaped);
    free(line);
}

void print_line(const char *format, ...) {
    if (is_muted) return;
    va_list values;
    va_start(values, format);
    write_line(stdout, "", format, values);
    va_end(values);
}

void print_blank_line(void) {
    putchar('\n');
}

void print_json(const json_t *root) {
    erase_status();
    if (json_dumpf(root, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9)) != 0)
        fail("cannot write the JSON report");
    putchar('\n');
}

void print_status(const char *format, ...) {
    if (is_muted) return;
    fflush(stdout);
    has_status = is_terminal();
    va_list values;
    va_start(values, format);
    if (has_status) fputc('\r', stderr);
    vfprintf(stderr, format, values);
    fputs(has_status ? "\033[K" : "\n", stderr);
    va_end(values);
}

bool is_terminal(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

void mute_reports(void) {
    is_muted = true;
}

void notice(const char *format, ...) {
    if (is_muted) return;
    va_list values;
    va_start(values, format);
    write_line(stderr, "headrace: note: ", format, values);
    va_end(values);
}

void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    write_line(stderr, "headrace: ", format, values);
    va_end(values);
    quit(EXIT_FAILURE);
}

void fail_usage(const char *format, ...) {
    va_list values;
    va_start(values, format);
    write_line(stderr, "headrace: ", format, values);
    va_end(values);
    fputs("Add --help to see the usage.\n", stderr);
    quit(EXIT_USAGE);
}

void require(hr_status status) {
    if (status != HR_OK) fail("%s", hr_last_error());
}

char *escape_text(const char *text) {
    char *escaped;
    require(hr_text_escape(text, &escaped));
    char *copy = format_text("%s", escaped);
    hr_text_release(escaped);
    return copy;
}
