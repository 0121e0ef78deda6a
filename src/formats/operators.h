/* Tallies of a file's operators: JSON objects with a count for each kind. */
#ifndef HR_FORMATS_OPERATORS_H
#define HR_FORMATS_OPERATORS_H

#include <jansson.h>

#include "base/error.h"

hr_status hr_count_operator(json_t *counts, const char *kind);

/* Fails with HR_UNSUPPORTED, naming every kind, unless there is none. */
hr_status hr_refuse_operators(json_t *unsupported);

#endif
