/* Files that people take for models or weights. */
#ifndef HR_FORMATS_MISTAKEN_FILE_H
#define HR_FORMATS_MISTAKEN_FILE_H

#include "base/buffer.h"

/* Words that follow "is": "empty", "an HTML page" and so on. NULL for anything not known. */
const char *hr_name_mistaken_file(const hr_buffer *file);

#endif
