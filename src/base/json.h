/* Putting text of any origin into JSON. */
#ifndef HR_BASE_JSON_H
#define HR_BASE_JSON_H

#include <jansson.h>

#include "base/error.h"

/* A new string of the text, which is escaped if it is not UTF-8. NULL text gives JSON's null. */
json_t *hr_json_text(const char *text);

/* Writes `root` out and releases it. NULL stands for a tree that ran out of memory. The text is
 * for hr_text_release. */
hr_status hr_json_finish(json_t *root, char **out_text);

#endif
