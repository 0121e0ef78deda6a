#include "base/parse.h"

#include <errno.h>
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

bool hr_pattern_matches(const char *pattern, const char *text) {
    const char *after_star = NULL, *retry = NULL;
    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (*pattern == '?' || *pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}
