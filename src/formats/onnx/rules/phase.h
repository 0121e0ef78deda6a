#ifndef HR_FORMATS_ONNX_RULES_PHASE_H
#define HR_FORMATS_ONNX_RULES_PHASE_H

#include "formats/onnx/translate.h"

/* Where, with the meaning that PyTorch had in mind where it picks the phase of a spectrum. */
void hr_onnx_where(onnx_call *call);

#endif
