#include "quantizer.h"

#include "data.h"
#include "model.h"

static int add_sample(hr_quantizer *quantizer, const hrpy_ports *inputs, PyObject *feeds) {
    if (Py_IS_TYPE(feeds, hrpy_dataset_type)) return hrpy_dataset_calibrate(feeds, quantizer);
    hr_tensor **batch = hrpy_batch_create(inputs, feeds);
    if (!batch) return -1;
    PyThreadState *thread = PyEval_SaveThread();
    const hr_status status = hr_quantizer_add_sample(quantizer, batch, inputs->count);
    PyEval_RestoreThread(thread);
    hrpy_check(status);
    hrpy_batch_free(inputs, batch);
    return status == HR_OK ? PyErr_CheckSignals() : -1;
}

static int add_samples(hr_quantizer *quantizer, const hrpy_ports *inputs, PyObject *samples) {
    PyObject *iterator = PyObject_GetIter(samples);
    for (int result = iterator ? 0 : -1; result == 0;) {
        PyObject *feeds = PyIter_Next(iterator);
        result = feeds ? add_sample(quantizer, inputs, feeds) : -1;
        Py_XDECREF(feeds);
    }
    Py_XDECREF(iterator);
    return PyErr_Occurred() ? -1 : 0;
}

/* The model, as an instance of `type`, and the report. */
static PyObject *build(hr_quantizer *quantizer, const hr_options *options, PyTypeObject *type) {
    hr_model *built = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_quantizer_build(quantizer, options, &built);
    PyEval_RestoreThread(thread);
    PyObject *model = status == HR_OK ? hrpy_model_new(type, built) : hrpy_raise(status);
    if (!model) return NULL;
    char *json = NULL;
    status = hr_quantizer_describe(quantizer, &json);
    return Py_BuildValue("NN", model, hrpy_take_text(status, json));
}

static PyObject *quantize(PyObject *module, PyObject *args) {
    hrpy_model *model;
    PyObject *pairs, *samples;
    PyTypeObject *type;
    if (!PyArg_ParseTuple(args, "O!OOO&", hrpy_model_type, &model, &pairs, &samples,
                          hrpy_parse_model_type, &type))
        return NULL;
    hr_options *options = hrpy_options(pairs);
    if (!options) return NULL;
    hr_quantizer *quantizer = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const hr_status status = hr_quantizer_create(model->model, options, &quantizer);
    PyEval_RestoreThread(thread);
    PyObject *result = NULL;
    if (hrpy_check(status) == 0 && add_samples(quantizer, &model->inputs, samples) == 0)
        result = build(quantizer, options, type);
    hr_quantizer_release(quantizer);
    hr_options_release(options);
    return result;
}

PyMethodDef hrpy_quantizer_functions[] = {
    {"quantize", quantize, METH_VARARGS},
    {0},
};
