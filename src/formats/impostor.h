/* Files that people take for models or weights. */
#ifndef HR_FORMATS_IMPOSTOR_H
#define HR_FORMATS_IMPOSTOR_H

#include "base/buffer.h"

/* Words that follow "is": "empty", "an HTML page" and so on. NULL for anything not known. */
const char *hr_name_impostor(const hr_buffer *file);

#endif
