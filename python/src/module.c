/* headrace._core: the module itself, and the functions that concern the library as a whole. */
#define HRPY_DEFINES_NUMPY_API
#include "support.h"

#include "data.h"
#include "eager.h"
#include "model.h"
#include "quantizer.h"
#include "tensor.h"
#include "trainer.h"

static PyObject *describe_with(hr_status (*describe)(char **out_json)) {
    char *json = NULL;
    const hr_status status = describe(&json);
    return hrpy_take_text(status, json);
}

static PyObject *describe_library(PyObject *module, PyObject *unused) {
    return describe_with(hr_library_describe);
}

static PyObject *describe_operators(PyObject *module, PyObject *unused) {
    return describe_with(hr_library_describe_operators);
}

static PyObject *read_counter(PyObject *module, PyObject *args) {
    int counter;
    if (!PyArg_ParseTuple(args, "i", &counter)) return NULL;
    return PyLong_FromUnsignedLongLong(hr_counter_read((hr_counter)counter));
}

static PyObject *reopen(PyObject *module, PyObject *args) {
    hrpy_model *model;
    PyObject *pairs;
    PyTypeObject *type;
    if (!PyArg_ParseTuple(args, "O!OO&", hrpy_model_type, &model, &pairs, hrpy_parse_model_type,
                          &type))
        return NULL;
    hr_options *options = hrpy_options(pairs);
    if (!options) return NULL;
    hr_model *reopened = NULL;
    const hr_status status = hr_model_reopen(model->model, options, &reopened);
    hr_options_release(options);
    return status == HR_OK ? hrpy_model_new(type, reopened) : hrpy_raise(status);
}

static PyMethodDef functions[] = {
    {"reopen", reopen, METH_VARARGS},
    {"describe_library", describe_library, METH_NOARGS},
    {"describe_operators", describe_operators, METH_NOARGS},
    {"read_counter", read_counter, METH_VARARGS},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "headrace._core", NULL, -1, functions};

static int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **out_type) {
    *out_type = (PyTypeObject *)PyType_FromSpec(spec);
    return *out_type ? PyModule_AddType(module, *out_type) : -1;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    if (_import_array() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    if (PyModule_AddStringConstant(module, "version", hr_version()) < 0 ||
        PyModule_AddFunctions(module, hrpy_eager_functions) < 0 ||
        PyModule_AddFunctions(module, hrpy_quantizer_functions) < 0 ||
        PyModule_AddFunctions(module, hrpy_data_functions) < 0 ||
        add_type(module, &hrpy_dataset_spec, &hrpy_dataset_type) < 0 ||
        add_type(module, &hrpy_tensor_spec, &hrpy_tensor_type) < 0 ||
        add_type(module, &hrpy_trainer_spec, &hrpy_trainer_type) < 0 ||
        add_type(module, &hrpy_model_spec, &hrpy_model_type) < 0)
        Py_CLEAR(module);
    return module;
}
