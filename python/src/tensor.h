/* headrace.Tensor: a library tensor of any kind, in whatever layout its kernel left it. */
#ifndef HR_PYTHON_TENSOR_H
#define HR_PYTHON_TENSOR_H

#include "support.h"

typedef struct {
    PyObject ob_base;
    hr_tensor *tensor;
    bool is_read_only; /* it wraps an array that is */
} hrpy_tensor;

extern PyType_Spec hrpy_tensor_spec;
extern PyTypeObject *hrpy_tensor_type;

/* Takes over the reference to `tensor`, on failure too. */
PyObject *hrpy_tensor_new(hr_tensor *tensor);

/* "dense", "sparse_rows", "sequence" or "absent". */
const char *hrpy_kind_name(hr_kind kind);

#endif
