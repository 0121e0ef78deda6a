/* The layers that a file's nodes were traced from: the member `modules` of hr_import. */
#ifndef HR_FORMATS_ONNX_MODULES_H
#define HR_FORMATS_ONNX_MODULES_H

#include "formats/import.h"
#include "formats/protobuf.h"

/* The entry of a model's metadata in which the files that we write keep them, as JSON. */
#define HR_ONNX_MODULES_KEY "headrace.modules"

/* Takes them from that entry, which leaves `import->metadata`, or else from the metadata that
 * torch.export gives a GraphProto and its nodes. */
hr_status hr_onnx_read_modules(hr_bytes graph, hr_import *import);

#endif
