/* MXNet checkpoints and Gluon exports: PREFIX-symbol.json with PREFIX-NNNN.params. */
#ifndef HR_FORMATS_MXNET_MXNET_H
#define HR_FORMATS_MXNET_MXNET_H

#include "formats/import.h"

/* `path` is a folder, a prefix or either file. */
bool hr_mxnet_claims(const char *path);
hr_status hr_import_mxnet(const char *path, const hr_import_request *request, hr_import *import);

#endif
