/* Reading ONNX models. */
#ifndef HR_FORMATS_ONNX_ONNX_H
#define HR_FORMATS_ONNX_ONNX_H

#include "formats/import.h"

/* Whether the file starts as a ModelProto does. */
bool hr_onnx_probe(const hr_buffer *file);

/* Fills an import that has an empty graph and empty JSON members. `path` is NULL for a model in
 * memory. */
hr_status hr_onnx_import(const char *path, hr_buffer *file, const hr_import_request *request,
                         hr_import *import);

#endif
