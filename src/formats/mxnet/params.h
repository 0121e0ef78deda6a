/* Weight files: MXNet's own list of arrays in every layout, and the NumPy zip of MXNet 2. */
#ifndef HR_FORMATS_MXNET_PARAMS_H
#define HR_FORMATS_MXNET_PARAMS_H

#include "formats/tensors/bundle.h"

/* True for a zip only if its first name starts with "arg:" or "aux:". */
bool hr_mx_is_params(const hr_buffer *file);

/* Appends the arrays, without those prefixes. Sparse ones become dense; dense ones stay in the
 * mapped file unless that is a zip. */
hr_status hr_mx_read_arrays(hr_buffer *file, hr_bundle *arrays);
/* The same, with the path in the message of a failure. */
hr_status hr_mx_read_params(const char *path, hr_bundle *arrays);

/* HR_NO_DTYPE for a code or a name ("float32") that is none of MXNet's. */
hr_dtype hr_mx_dtype_of_code(int64_t code);
hr_dtype hr_mx_dtype_of_name(const char *name);

#endif
