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

char *read_file(const char *path, size_t *out_size) {
    FILE *file = fopen(path, "rb");
    if (!file) fail("cannot open %s: %s", path, strerror(errno));
    text_builder content;
    FILE *copy = text_begin(&content);
    char chunk[BUFSIZ];
    while (!feof(file)) {
        size_t size = fread(chunk, 1, sizeof chunk, file);
        if (ferror(file) || fwrite(chunk, 1, size, copy) != size)
            fail("cannot read %s: %s", path, strerror(errno));
    }
    fclose(file);
    char *bytes = text_end(&content);
    *out_size = content.size;
    return bytes;
}

void check_writable(const char *path) {
    char *copy = format_text("%s", path);
    struct stat facts;
    /* The finished file is renamed to `path`, and would take the place of a device or a pipe. */
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        fail("cannot write %s: it is %s", path,
             S_ISDIR(facts.st_mode) ? "a folder" : "not a regular file");
    if (access(dirname(copy), W_OK) != 0) fail("cannot write %s: %s", path, strerror(errno));
    free(copy);
}

void write_file(const char *path, char *text) {
    check_writable(path);
    char *temporary = format_text("%s.%d.tmp", path, (int)getpid());
    FILE *file = fopen(temporary, "w");
    if (!file || fputs(text, file) < 0 || fclose(file) != 0 || rename(temporary, path) != 0) {
        int cause = errno;
        remove(temporary);
        fail("cannot write %s: %s", path, strerror(cause));
    }
    free(temporary);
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
