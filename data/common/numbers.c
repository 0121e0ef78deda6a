#include "common/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static locale_t plain_locale;

static void create_plain_locale(void) {
    plain_locale = newlocale(LC_ALL_MASK, "C", NULL);
}

double read_number(const char *text, char **out_end) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_plain_locale);
    return strtod_l(text, out_end, plain_locale);
}

int parse_integers(const char *text, const char *separators, int64_t *values, int capacity) {
    if (!*text) return 0;
    for (int count = 0; count < capacity && isdigit((unsigned char)*text);) {
        char *end;
        errno = 0;
        values[count++] = strtoll(text, &end, 10);
        if (errno) break;
        if (!*end) return count;
        if (!strchr(separators, *end)) break;
        text = end + 1;
    }
    return -1;
}

int parse_numbers(const char *text, double *values, int capacity) {
    for (int count = 0; count < capacity;) {
        char *end;
        double number = read_number(text, &end);
        if (end == text) break;
        if (*end == '/') number /= read_number(end + 1, &end);
        if (!isfinite(number)) break;
        values[count++] = number;
        if (!*end) return count;
        if (*end != ',') break;
        text = end + 1;
    }
    return -1;
}
