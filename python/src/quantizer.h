/* The call behind headrace.quantize. */
#ifndef HR_PYTHON_QUANTIZER_H
#define HR_PYTHON_QUANTIZER_H

#include "support.h"

extern PyMethodDef hrpy_quantizer_functions[];

#endif
