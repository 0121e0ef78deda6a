/* Python values to library tensors and back, without a copy wherever memory can be shared. */
#ifndef HR_PYTHON_CONVERT_H
#define HR_PYTHON_CONVERT_H

#include "support.h"

/* A new reference to a tensor for an array, a DLPack producer, a Tensor, a LoDTensor, a list of
 * arrays (a sequence), None (absent) or numbers. `port`, which may be NULL, gives plain numbers
 * their type and says whether a list is a sequence. The tensor keeps `value` alive, and takes the
 * GIL when it lets go of it. */
hr_tensor *hrpy_to_tensor(PyObject *value, const hr_port *port);

/* An array, a LoDTensor, a list or None, by the tensor's kind. `tensor` stays the caller's. */
PyObject *hrpy_from_tensor(hr_tensor *tensor);

/* The logical values as an array: a view, unless the layout is blocked or sparse. */
PyObject *hrpy_to_array(hr_tensor *tensor);

/* The tensor's sequence offsets, as a list of lists. */
PyObject *hrpy_lod(const hr_tensor *tensor);

#endif
