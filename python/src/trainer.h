/* headrace._core.Trainer: the calls behind headrace.Trainer. */
#ifndef HR_PYTHON_TRAINER_H
#define HR_PYTHON_TRAINER_H

#include "support.h"

extern PyType_Spec hrpy_trainer_spec;
extern PyTypeObject *hrpy_trainer_type;

/* Borrowed from `object`, which must be of that type and in no other call. */
hr_trainer *hrpy_idle_trainer(PyObject *object);

#endif
