/* Weights that someone else has read from an ONNX file, found in that file again. */
#ifndef HR_FORMATS_ONNX_WEIGHTS_H
#define HR_FORMATS_ONNX_WEIGHTS_H

#include "formats/tensors/bundle.h"

/* hr_bundle_detach, of dense row-major tensors, into an empty bundle. */
hr_status hr_onnx_detach_weights(const hr_bundle *bundle, const char *path, hr_bundle *detached);

#endif
