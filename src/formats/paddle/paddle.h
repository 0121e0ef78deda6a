/* PaddlePaddle models of every generation. `path` is the folder, the prefix or either file. */
#ifndef HR_FORMATS_PADDLE_PADDLE_H
#define HR_FORMATS_PADDLE_PADDLE_H

#include "formats/import.h"

/* Whether the path leads to files with Paddle's content. */
bool hr_paddle_claims(const char *path);

hr_status hr_import_paddle(const char *path, const hr_import_request *request, hr_import *import);

#endif
