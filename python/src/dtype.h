/* Element types between NumPy and the library. bf16 is ml_dtypes' bfloat16. */
#ifndef HR_PYTHON_DTYPE_H
#define HR_PYTHON_DTYPE_H

#include "support.h"

/* HR_NO_DTYPE, with an exception set, for a type that the library lacks. Byte order is ignored. */
hr_dtype hrpy_dtype_from_numpy(PyArray_Descr *descr);

/* A new reference. */
PyArray_Descr *hrpy_dtype_to_numpy(hr_dtype dtype);

/* An "O&" converter to hr_dtype, from our names ("f32") or whatever numpy.dtype accepts. */
int hrpy_parse_dtype(PyObject *object, void *out_dtype);

#endif
