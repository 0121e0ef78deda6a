/* headrace._core.Dataset and load_image: the calls into the data library. */
#ifndef HR_PYTHON_DATA_H
#define HR_PYTHON_DATA_H

#include "support.h"

#include <headrace_data.h>

extern PyType_Spec hrpy_dataset_spec;
extern PyTypeObject *hrpy_dataset_type;
extern PyMethodDef hrpy_data_functions[];

/* `dataset` is of the type above. */
int hrpy_dataset_calibrate(PyObject *dataset, hr_quantizer *quantizer);

#endif
