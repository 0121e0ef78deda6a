/* The calls behind headrace.Operator. Operators and saved states cross as capsules. */
#ifndef HR_PYTHON_EAGER_H
#define HR_PYTHON_EAGER_H

#include "support.h"

extern PyMethodDef hrpy_eager_functions[];

#endif
