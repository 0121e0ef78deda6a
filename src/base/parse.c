#include "base/parse.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

hr_status hr_parse_integer(const char *text, int64_t lowest, int64_t highest, int64_t *out_number) {
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (errno || end == text || *end || number < lowest || number > highest)
        return hr_fail(HR_INVALID, "expected a whole number from %" PRId64 " to %" PRId64, lowest,
                       highest);
    *out_number = number;
    return HR_OK;
}

hr_status hr_parse_real(const char *text, double lowest, double highest, double *out_number) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain) return hr_fail(HR_NO_MEMORY, "out of memory");
    locale_t callers = uselocale(plain);
    char *end;
    double number = strtod(text, &end);
    uselocale(callers);
    freelocale(plain);
    if (end == text || *end || !(number >= lowest && number <= highest))
        return hr_fail(HR_INVALID, "expected a number from %g to %g", lowest, highest);
    *out_number = number;
    return HR_OK;
}

hr_status hr_parse_switch(const char *text, bool *out_is_on) {
    int index = 0;
    HR_TRY(hr_parse_choice(text, (const char *const[]){"on", "off", NULL}, &index));
    *out_is_on = index == 0;
    return HR_OK;
}

hr_status hr_parse_choice(const char *text, const char *const *choices, int *out_index) {
    char list[256] = "";
    for (int i = 0; choices[i]; i++) {
        if (strcmp(text, choices[i]) == 0) {
            *out_index = i;
            return HR_OK;
        }
        size_t length = strlen(list);
        const char *last_joint = choices[i + 1] ? ", " : " or ";
        snprintf(list + length, sizeof list - length, "%s%s", i ? last_joint : "", choices[i]);
    }
    return hr_fail(HR_INVALID, "expected %s", list);
}

/* Exporters' names hold brackets and backslashes, which therefore stand for themselves. */
bool hr_pattern_matches(const char *pattern, const char *text) {
    enum { LONGEST_PATTERN = 4096 }; /* a longer one is a whole name */
    char quoted[2 * LONGEST_PATTERN + 1], *next = quoted;
    if (strlen(pattern) > LONGEST_PATTERN) return strcmp(pattern, text) == 0;
    for (; *pattern; *next++ = *pattern++)
        if (*pattern == '[' || *pattern == '\\') *next++ = '\\';
    *next = '\0';
    return fnmatch(quoted, text, 0) == 0;
}
