/* The one policy for text: files are UTF-8, or UTF-16 with a byte-order mark, and bytes that are
 * not printable UTF-8 are shown as \xNN. Texts that are returned are for hr_free. */
#ifndef HR_BASE_TEXT_H
#define HR_BASE_TEXT_H

#include "base/error.h"

/* The length of the byte-order mark that the bytes start with, or 0. */
size_t hr_text_mark_size(const void *bytes, size_t size);

/* Whether a file that starts so may be text. */
bool hr_text_is_plausible(const void *bytes, size_t size);

/* UTF-8 without a mark. HR_UNSUPPORTED for text in another encoding. The message of a failure goes
 * on from the name of the file. */
hr_status hr_text_decode(const void *bytes, size_t size, char **out_text);

/* NULL where memory ran out. */
char *hr_text_printable(const char *text);

#endif
