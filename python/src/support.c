#include "support.h"

void hrpy_free_instance(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

PyObject *hrpy_helper(const char *name) {
    static PyObject *module;
    if (!module) module = PyImport_ImportModule("headrace._values");
    return module ? PyObject_GetAttrString(module, name) : NULL;
}

/* Takes over `message`. */
static PyObject *raise_message(hr_status status, PyObject *message) {
    if (!message) return NULL;
    PyObject *type = hrpy_helper("Error");
    PyObject *error = type ? PyObject_CallFunction(type, "Oi", message, (int)status) : NULL;
    if (error) PyErr_SetObject(type, error);
    Py_XDECREF(error);
    Py_XDECREF(type);
    Py_DECREF(message);
    return NULL;
}

PyObject *hrpy_fail(hr_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    return raise_message(status, message);
}

PyObject *hrpy_raise(hr_status status) {
    const char *text = hr_last_error();
    return raise_message(status,
                         PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace"));
}

PyObject *hrpy_name(const char *name) {
    if (!name) Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape");
}

PyObject *hrpy_take_text(hr_status status, char *text) {
    if (status != HR_OK) return hrpy_raise(status);
    PyObject *result = hrpy_name(text);
    hr_text_release(text);
    return result;
}

PyObject *hrpy_int_tuple(const int64_t *values, size_t count) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (value)
            PyTuple_SetItem(tuple, i, value);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

hr_options *hrpy_options(PyObject *pairs) {
    if (!PyList_Check(pairs)) {
        PyErr_SetString(PyExc_TypeError, "options must be a list of pairs");
        return NULL;
    }
    hr_options *options = NULL;
    if (hrpy_check(hr_options_create(&options)) < 0) return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); i++) {
        const char *name, *value;
        if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "sy", &name, &value) ||
            hrpy_check(hr_options_set(options, name, value)) < 0) {
            hr_options_release(options);
            return NULL;
        }
    }
    return options;
}
