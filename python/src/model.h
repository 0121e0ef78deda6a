/* headrace._core.Model: an open model with a pool of contexts, so that any thread may run it. */
#ifndef HR_PYTHON_MODEL_H
#define HR_PYTHON_MODEL_H

#include "pool.h"
#include "ports.h"

typedef struct {
    PyObject ob_base;
    hr_model *model;
    hrpy_ports inputs, outputs, defaults;
    PyObject *variants; /* by a tuple of names of default inputs, the model that takes them */
    hrpy_slot *pool;
} hrpy_model;

extern PyType_Spec hrpy_model_spec;
extern PyTypeObject *hrpy_model_type;

/* An instance of `type`, a subtype of the above. Takes over `model`, on failure too. */
PyObject *hrpy_model_new(PyTypeObject *type, hr_model *model);

/* An "O&" converter that accepts such a type, into a PyTypeObject *. */
int hrpy_parse_model_type(PyObject *type, void *out_type);

#endif
