#include "formats/import.h"

hr_status hr_export_onnx(const hr_import *import, const char *path) {
    return hr_fail(HR_UNSUPPORTED, "writing ONNX is not implemented yet");
}
