/* Lists of class names. */
#ifndef DATA_TEXT_CLASSES_H
#define DATA_TEXT_CLASSES_H

#include "options.h"

struct hr_classes {
    hrd_texts names;
};

/* Adds the name as printable UTF-8. */
hr_status hrd_add_name(hrd_texts *names, const char *name);

/* These add to `names`, which the caller clears after a failure too. */
hr_status hrd_read_classes(const char *text, const char *path, hrd_texts *names);
hr_status hrd_read_model_classes(const hr_model *model, hrd_texts *names);

bool hrd_is_meant_as_json(const char *text, const char *path);

#endif
