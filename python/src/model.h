/* headrace._core.Model: an open model with a pool of contexts, so that any thread may run it. */
#ifndef HR_PYTHON_MODEL_H
#define HR_PYTHON_MODEL_H

#include "support.h"

extern PyTypeObject hrpy_model_type;

/* An instance of `type`, a subtype of the above. Takes over `model`, on failure too. */
PyObject *hrpy_model_new(PyTypeObject *type, hr_model *model);

#endif
