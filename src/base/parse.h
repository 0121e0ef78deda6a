/* The values of options, from text. A failure says what was expected. */
#ifndef HR_BASE_PARSE_H
#define HR_BASE_PARSE_H

#include "base/error.h"

hr_status hr_parse_integer(const char *text, int64_t lowest, int64_t highest, int64_t *out_number);
/* Takes a point whatever the locale. */
hr_status hr_parse_real(const char *text, double lowest, double highest, double *out_number);
hr_status hr_parse_switch(const char *text, bool *out_is_on);
/* `choices` ends in NULL. */
hr_status hr_parse_choice(const char *text, const char *const *choices, int *out_index);

/* In a pattern, * stands for any text and ? for any byte. */
bool hr_pattern_matches(const char *pattern, const char *text);

#endif
