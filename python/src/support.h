/* What every file of the extension shares: the Python and NumPy headers, errors, text and options.
 * All functions need the GIL, and report failure by NULL or -1 with an exception set. */
#ifndef HR_PYTHON_SUPPORT_H
#define HR_PYTHON_SUPPORT_H

/* The stable ABI of Python 3.10: one build serves every later version. */
#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* One table of NumPy's functions serves all files; module.c defines and fills it. */
#define PY_ARRAY_UNIQUE_SYMBOL hrpy_numpy_api
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
/* NumPy 1.23, the oldest that the package accepts, has this version of the API. */
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#ifndef HRPY_DEFINES_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <headrace.h>

/* For a method table: a function whose flags give it another signature than PyCFunction. */
#define HRPY_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* The last step of a tp_dealloc: frees the object, and drops its reference to its type. */
void hrpy_free_instance(PyObject *object);

/* A new reference to a name of headrace._values, the Python half of the conversions. */
PyObject *hrpy_helper(const char *name);

/* Raise headrace.Error and return NULL. The format is PyUnicode_FromFormat's. */
PyObject *hrpy_fail(hr_status status, const char *format, ...);
PyObject *hrpy_raise(hr_status status);

/* 0 for HR_OK; otherwise raises this thread's latest failure. */
static inline int hrpy_check(hr_status status) {
    if (status == HR_OK) return 0;
    hrpy_raise(status);
    return -1;
}

/* A name from a file as str, whatever its bytes; None for NULL. */
PyObject *hrpy_name(const char *name);

/* The outcome of one of the describe functions as str. Releases `text`. */
PyObject *hrpy_take_text(hr_status status, char *text);

PyObject *hrpy_int_tuple(const int64_t *values, size_t count);

/* Options from a list of (str, bytes) pairs, as headrace._values.option_pairs makes them. */
hr_options *hrpy_options(PyObject *pairs);

#endif
