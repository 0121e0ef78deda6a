#include "text.h"

#include <errno.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory: cannot allocate %s", show_bytes((double)count * (double)size).text);
    return memory;
}

char *format_text(const char *format, ...) {
    char *text;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    if (length < 0) fail("out of memory");
    return text;
}

FILE *text_begin(text_builder *builder) {
    builder->stream = open_memstream(&builder->text, &builder->size);
    if (!builder->stream) fail("out of memory");
    return builder->stream;
}

char *text_end(text_builder *builder) {
    if (ferror(builder->stream) || fclose(builder->stream) != 0) fail("out of memory");
    return builder->text;
}

void check_writable(const char *path) {
    char *real = realpath(path, NULL), *copy = real ? real : format_text("%s", path);
    struct stat facts;
    /* The finished file is renamed to `path`, and would take the place of a device or a pipe. */
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        fail("cannot write %s: it is %s", path,
             S_ISDIR(facts.st_mode) ? "a folder" : "not a regular file");
    if (access(dirname(copy), W_OK) != 0) fail("cannot write %s: %s", path, strerror(errno));
    free(copy);
}

void write_file(const char *path, char *text) {
    require(hr_text_save(text, path));
    free(text);
}

/* Three significant digits, in the first unit that keeps the number under 1000. */
static short_text show_quantity(double value, const char *const *units, size_t unit_count) {
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < unit_count; unit++) value /= 1000;
    int decimals = unit == 0 || value >= 99.95 ? 0 : 1 + (value < 9.995);
    short_text shown;
    snprintf(shown.text, sizeof shown.text, "%.*f %s", decimals, value, units[unit]);
    return shown;
}

short_text show_bytes(double bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB"};
    return show_quantity(bytes, units, COUNT_OF(units));
}

short_text show_seconds(double seconds) {
    static const char *const units[] = {"ns", "us", "ms", "s"};
    return show_quantity(seconds * 1e9, units, COUNT_OF(units));
}
