/* Numbers in text, which take a point whatever the locale. */
#ifndef DATA_COMMON_NUMBERS_H
#define DATA_COMMON_NUMBERS_H

#include <stdint.h>

/* As strtod. */
double read_number(const char *text, char **out_end);

/* Each returns how many items it found, or -1 if the text is malformed or has too many. Integers
 * are not negative; a number is finite, and may be a fraction such as 1/255. */
int parse_integers(const char *text, const char *separators, int64_t *values, int capacity);
int parse_numbers(const char *text, double *values, int capacity);

#endif
