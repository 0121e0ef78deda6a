#include "data.h"

#include "convert.h"
#include "model.h"
#include "trainer.h"

typedef struct {
    PyObject ob_base;
    hr_dataset *dataset;
    PyObject *owner;   /* the trainer or the model that it borrows */
    PyObject *notices; /* a list */
} dataset_object;

/* From a list of (str, bytes) pairs. */
static hr_data_options *data_options(PyObject *pairs) {
    hr_data_options *options = NULL;
    if (hrpy_check(hr_data_options_create(&options)) < 0) return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); i++) {
        const char *name, *value;
        if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "sy", &name, &value) ||
            hrpy_check(hr_data_options_set(options, name, value)) < 0) {
            hr_data_options_release(options);
            return NULL;
        }
    }
    return options;
}

static void keep_notice(void *notices, const char *notice) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *text = hrpy_name(notice);
    if (!text || PyList_Append(notices, text) < 0) PyErr_Clear();
    Py_XDECREF(text);
    PyGILState_Release(state);
}

/* From a list of pairs of a name and an array. */
static int fill_bundle(hr_bundle *bundle, PyObject *arrays) {
    for (Py_ssize_t i = 0; i < PyList_Size(arrays); i++) {
        const char *name;
        PyObject *value;
        if (!PyArg_ParseTuple(PyList_GetItem(arrays, i), "yO", &name, &value)) return -1;
        hr_tensor *tensor = hrpy_to_tensor(value, NULL);
        int result = tensor ? hrpy_check(hr_bundle_add(bundle, name, tensor)) : -1;
        hr_tensor_release(tensor);
        if (result < 0) return -1;
    }
    return 0;
}

static PyObject *dataset_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    hrpy_model *model;
    PyObject *owner, *pairs, *arrays, *training, *notices;
    if (!PyArg_ParseTuple(args, "O!OO!O!OO!", hrpy_model_type, &model, &owner, &PyList_Type, &pairs,
                          &PyList_Type, &arrays, &training, &PyList_Type, &notices))
        return NULL;
    hr_trainer *trainer = owner == Py_None ? NULL : hrpy_idle_trainer(owner);
    if (!trainer && owner != Py_None) return NULL;
    hr_data_options *options = data_options(pairs);
    dataset_object *self = options ? (dataset_object *)PyType_GenericAlloc(type, 0) : NULL;
    hr_bundle *bundle = NULL;
    if (self) {
        self->owner = Py_NewRef(trainer ? owner : (PyObject *)model);
        self->notices = Py_NewRef(notices);
        hr_data_options_set_notice_hook(options, keep_notice, notices);
        const hr_dataset *like =
            Py_IS_TYPE(training, type) ? ((dataset_object *)training)->dataset : NULL;
        if ((PyList_Size(arrays) &&
             (hrpy_check(hr_bundle_create(&bundle)) < 0 || fill_bundle(bundle, arrays) < 0)) ||
            hrpy_check(
                hr_dataset_open(model->model, trainer, options, bundle, like, &self->dataset)) < 0)
            Py_CLEAR(self);
    }
    hr_bundle_release(bundle);
    hr_data_options_release(options);
    return (PyObject *)self;
}

static void dataset_dealloc(PyObject *object) {
    dataset_object *self = (dataset_object *)object;
    hr_dataset_release(self->dataset);
    Py_XDECREF(self->owner);
    Py_XDECREF(self->notices);
    hrpy_free_instance(object);
}

static PyObject *dataset_facts(dataset_object *self, PyObject *unused) {
    size_t wanted;
    if (hrpy_check(hr_dataset_wanted_classes(self->dataset, &wanted)) < 0) return NULL;
    return Py_BuildValue("nnIn", (Py_ssize_t)hr_dataset_count(self->dataset),
                         (Py_ssize_t)hr_dataset_fixed_batch(self->dataset),
                         (unsigned)hr_dataset_checksum(self->dataset), (Py_ssize_t)wanted);
}

static PyObject *dataset_attach(dataset_object *self, PyObject *args) {
    PyObject *owner;
    int stores_metadata;
    if (!PyArg_ParseTuple(args, "Op", &owner, &stores_metadata)) return NULL;
    hr_trainer *trainer = hrpy_idle_trainer(owner);
    if (!trainer) return NULL;
    hr_status status = hr_dataset_attach(self->dataset, trainer);
    PyObject *previous = self->owner;
    self->owner = Py_NewRef(owner);
    Py_XDECREF(previous);
    if (status == HR_OK && stores_metadata)
        status = hr_dataset_store_metadata(self->dataset, trainer);
    return status == HR_OK ? Py_NewRef(Py_None) : hrpy_raise(status);
}

/* A new array of size_t, from any sequence of numbers. */
static PyArrayObject *to_samples(PyObject *numbers) {
    return (PyArrayObject *)PyArray_FROMANY(
        numbers, NPY_UINTP, 1, 1, NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY | NPY_ARRAY_FORCECAST);
}

/* Takes the tensors. */
static PyObject *list_tensors(hr_tensor **tensors, size_t count) {
    PyObject *values = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; i < count; i++) {
        PyObject *value = values ? hrpy_from_tensor(tensors[i]) : NULL;
        if (value)
            PyList_SetItem(values, i, value);
        else
            Py_CLEAR(values);
        hr_tensor_release(tensors[i]);
    }
    return values;
}

static PyObject *gather(dataset_object *self, PyArrayObject *samples, PyArrayObject *following,
                        uint64_t epoch) {
    hr_trainer *trainer = hrpy_idle_trainer(self->owner);
    if (!trainer) return NULL;
    size_t count = hr_trainer_input_count(trainer);
    hr_tensor **tensors = PyMem_Calloc(count + 1, sizeof(hr_tensor *));
    if (!tensors) return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_dataset_batch(self->dataset, PyArray_DATA(samples),
                                        (size_t)PyArray_DIM(samples, 0), epoch, tensors);
    if (status == HR_OK)
        hr_dataset_prefetch(self->dataset, PyArray_DATA(following),
                            (size_t)PyArray_DIM(following, 0), epoch);
    PyEval_RestoreThread(thread);
    PyObject *values = status == HR_OK ? list_tensors(tensors, count) : hrpy_raise(status);
    PyMem_Free((void *)tensors);
    return values;
}

static PyObject *dataset_batch(dataset_object *self, PyObject *args) {
    PyObject *now, *next;
    unsigned long long epoch;
    if (!PyArg_ParseTuple(args, "OOK", &now, &next, &epoch)) return NULL;
    PyArrayObject *samples = to_samples(now), *following = samples ? to_samples(next) : NULL;
    PyObject *values = following ? gather(self, samples, following, epoch) : NULL;
    Py_XDECREF(samples);
    Py_XDECREF(following);
    return values;
}

static bool has_no_signal(void *unused, size_t done, size_t total) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool goes_on = PyErr_CheckSignals() == 0;
    PyGILState_Release(state);
    return goes_on;
}

int hrpy_dataset_calibrate(PyObject *dataset, hr_quantizer *quantizer) {
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status =
        hr_dataset_calibrate(((dataset_object *)dataset)->dataset, quantizer, has_no_signal, NULL);
    PyEval_RestoreThread(thread);
    return PyErr_Occurred() ? -1 : hrpy_check(status);
}

static PyMethodDef dataset_methods[] = {
    {"facts", HRPY_METHOD(dataset_facts), METH_NOARGS},
    {"attach", HRPY_METHOD(dataset_attach), METH_VARARGS},
    {"batch", HRPY_METHOD(dataset_batch), METH_VARARGS},
    {0},
};

static PyType_Slot dataset_slots[] = {
    {Py_tp_new, dataset_new},
    {Py_tp_dealloc, dataset_dealloc},
    {Py_tp_methods, dataset_methods},
    {0, NULL},
};

PyType_Spec hrpy_dataset_spec = {
    .name = "headrace._core.Dataset",
    .basicsize = sizeof(dataset_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = dataset_slots,
};
PyTypeObject *hrpy_dataset_type;

static PyObject *load_image(PyObject *module, PyObject *args) {
    PyObject *path, *pairs, *array = NULL;
    hrpy_model *model;
    if (!PyArg_ParseTuple(args, "O&O!O!", PyUnicode_FSConverter, &path, hrpy_model_type, &model,
                          &PyList_Type, &pairs))
        return NULL;
    hr_data_options *options = data_options(pairs);
    hr_tensor *tensor = NULL;
    if (options) {
        PyThreadState *thread = PyEval_SaveThread();
        hr_status status = hr_image_load(PyBytes_AsString(path), model->model, options, &tensor);
        PyEval_RestoreThread(thread);
        array = status == HR_OK ? hrpy_to_array(tensor) : hrpy_raise(status);
    }
    hr_tensor_release(tensor);
    hr_data_options_release(options);
    Py_DECREF(path);
    return array;
}

static PyObject *class_names(PyObject *module, PyObject *args) {
    hrpy_model *model;
    hr_classes *classes;
    if (!PyArg_ParseTuple(args, "O!", hrpy_model_type, &model) ||
        hrpy_check(hr_classes_of_model(model->model, &classes)) < 0)
        return NULL;
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && i < hr_classes_count(classes); i++) {
        PyObject *name = hrpy_name(hr_classes_name(classes, i));
        if (!name || PyList_Append(names, name) < 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    hr_classes_release(classes);
    return names;
}

static PyObject *shuffled(PyObject *module, PyObject *args) {
    PyObject *numbers;
    unsigned long long seed, round;
    if (!PyArg_ParseTuple(args, "OKK", &numbers, &seed, &round)) return NULL;
    PyArrayObject *samples = to_samples(numbers);
    if (samples)
        hr_samples_shuffle(PyArray_DATA(samples), (size_t)PyArray_DIM(samples, 0), seed, round);
    return (PyObject *)samples;
}

PyMethodDef hrpy_data_functions[] = {
    {"load_image", load_image, METH_VARARGS},
    {"class_names", class_names, METH_VARARGS},
    {"shuffled", shuffled, METH_VARARGS},
    {0},
};
