#ifndef HR_FORMATS_ONNX_RULES_FUSED_H
#define HR_FORMATS_ONNX_RULES_FUSED_H

#include "formats/onnx/translate.h"

/* A convolution, a term to add and an activation. */
void hr_onnx_fused_conv(onnx_call *call);

/* Of the domain com.microsoft.nchwc. */
extern const onnx_rule hr_onnx_nchwc_rules[];

#endif
