#include "trainer.h"

#include "interrupt.h"
#include "model.h"
#include "tensor.h"

typedef struct {
    PyObject ob_base;
    hr_trainer *trainer;
    hrpy_ports inputs;
    PyObject *hook; /* borrowed while a batch runs */
    bool has_hook, is_busy;
} trainer_object;

/* The library allows one caller at a time. Whoever succeeds here clears `is_busy` afterwards. */
static int claim(trainer_object *self) {
    if (self->is_busy) {
        hrpy_fail(HR_INVALID, "the trainer is busy with another call; it takes one at a time");
        return -1;
    }
    self->is_busy = true;
    return 0;
}

hr_trainer *hrpy_idle_trainer(PyObject *object) {
    if (!PyObject_TypeCheck(object, hrpy_trainer_type)) {
        PyErr_SetString(PyExc_TypeError, "expected a trainer");
        return NULL;
    }
    trainer_object *self = (trainer_object *)object;
    if (claim(self) < 0) return NULL;
    self->is_busy = false;
    return self->trainer;
}

/* Claims the trainer and lets go of the GIL, until `leave`. */
static PyThreadState *enter(trainer_object *self) {
    return claim(self) == 0 ? PyEval_SaveThread() : NULL;
}

static int leave(trainer_object *self, PyThreadState *thread, hr_status status) {
    PyEval_RestoreThread(thread);
    self->is_busy = false;
    return hrpy_check(status);
}

static const hr_port *input_at(const void *trainer, size_t index) {
    return hr_trainer_input(trainer, index);
}

static PyObject *trainer_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    hrpy_model *model;
    PyObject *pairs;
    if (!PyArg_ParseTuple(args, "O!O", hrpy_model_type, &model, &pairs)) return NULL;
    hr_options *options = hrpy_options(pairs);
    trainer_object *self = options ? (trainer_object *)PyType_GenericAlloc(type, 0) : NULL;
    if (self) {
        PyThreadState *thread = enter(self);
        if (leave(self, thread, hr_trainer_create(model->model, options, &self->trainer)) < 0 ||
            hrpy_ports_init(&self->inputs, input_at, self->trainer) < 0)
            Py_CLEAR(self);
    }
    hr_options_release(options);
    return (PyObject *)self;
}

static void trainer_dealloc(PyObject *object) {
    trainer_object *self = (trainer_object *)object;
    hrpy_ports_clear(&self->inputs);
    hr_trainer_release(self->trainer);
    hrpy_free_instance(object);
}

static PyObject *trainer_inputs(trainer_object *self, PyObject *unused) {
    return hrpy_ports_fields(&self->inputs);
}

/* ---- Batches --------------------------------------------------------------------------------- */

/* The hook gets a copy, so that it may keep the array. What it raises stays set on this thread. */
static bool call_hook(void *user, float *values, size_t count) {
    const trainer_object *self = user;
    const PyGILState_STATE state = PyGILState_Ensure();
    const npy_intp length = (npy_intp)count;
    PyObject *array = PyErr_Occurred() ? NULL : PyArray_SimpleNew(1, &length, NPY_FLOAT32);
    bool is_summed = false;
    if (array) {
        PyArrayObject *copy = (PyArrayObject *)array;
        memcpy(PyArray_DATA(copy), values, count * sizeof(float));
        PyObject *result = PyObject_CallFunctionObjArgs(self->hook, array, NULL);
        is_summed = result && (size_t)PyArray_NBYTES(copy) == count * sizeof(float);
        if (is_summed) memcpy(values, PyArray_DATA(copy), count * sizeof(float));
        Py_XDECREF(result);
        Py_DECREF(array);
    }
    PyGILState_Release(state);
    return is_summed;
}

static int use_hook(trainer_object *self, PyObject *hook) {
    const bool wanted = hook != Py_None;
    self->hook = hook;
    if (wanted != self->has_hook && hrpy_check(hr_trainer_set_gradient_hook(
                                        self->trainer, wanted ? call_hook : NULL, self)) < 0)
        return -1;
    self->has_hook = wanted;
    return 0;
}

typedef struct {
    hr_trainer *trainer;
    hr_tensor **inputs;
    size_t count;
    int learns;
    Py_ssize_t earlier; /* batches, for the statistics */
    hr_bundle *bundle;  /* outputs, or their gradients */
} batch_run;

static hr_status run_batch(void *state) {
    const batch_run *run = state;
    return (run->learns ? hr_trainer_step : hr_trainer_evaluate)(run->trainer, run->inputs,
                                                                 run->count);
}

static hr_status run_forward(void *state) {
    batch_run *run = state;
    return hr_trainer_forward(run->trainer, run->inputs, run->count, run->learns, &run->bundle);
}

static hr_status run_backward(void *state) {
    const batch_run *run = state;
    return hr_trainer_backward(run->trainer, run->bundle);
}

static hr_status run_statistics(void *state) {
    const batch_run *run = state;
    return hr_trainer_refresh_statistics(run->trainer, run->inputs, run->count,
                                         (size_t)run->earlier);
}

static void cancel_batch(void *state) {
    hr_trainer_cancel(((batch_run *)state)->trainer);
}

/* The fields of headrace.Metrics, in order. */
static PyObject *metrics(const hr_trainer *trainer) {
    return Py_BuildValue("dddddd", hr_trainer_metric(trainer, HR_METRIC_LOSS),
                         hr_trainer_metric(trainer, HR_METRIC_LABELS),
                         hr_trainer_metric(trainer, HR_METRIC_CORRECT),
                         hr_trainer_metric(trainer, HR_METRIC_UPDATES),
                         hr_trainer_metric(trainer, HR_METRIC_LEARNING_RATE),
                         hr_trainer_metric(trainer, HR_METRIC_GRADIENT_NORM));
}

/* `feeds` is NULL for a call that takes no batch. */
static int work_on(trainer_object *self, hr_status (*work)(void *), batch_run *run, PyObject *feeds,
                   PyObject *hook) {
    if (claim(self) < 0) return -1;
    run->trainer = self->trainer;
    run->count = self->inputs.count;
    int result = hook ? use_hook(self, hook) : 0;
    if (result == 0 && feeds && !(run->inputs = hrpy_batch_create(&self->inputs, feeds)))
        result = -1;
    if (result == 0) result = hrpy_work_run(&(hrpy_work){work, cancel_batch, run});
    if (run->inputs) hrpy_batch_free(&self->inputs, run->inputs);
    self->is_busy = false;
    return result;
}

/* Releases the bundle. */
static PyObject *take_bundle(hr_bundle *bundle) {
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < hr_bundle_count(bundle); i++) {
        PyObject *name = hrpy_name(hr_bundle_name(bundle, i));
        PyObject *tensor =
            name ? hrpy_tensor_new(hr_tensor_retain(hr_bundle_tensor(bundle, i))) : NULL;
        if (!tensor || PyDict_SetItem(dict, name, tensor) < 0) Py_CLEAR(dict);
        Py_XDECREF(tensor);
        Py_XDECREF(name);
    }
    hr_bundle_release(bundle);
    return dict;
}

static PyObject *trainer_run(trainer_object *self, PyObject *args) {
    batch_run run = {0};
    PyObject *feeds, *hook;
    if (!PyArg_ParseTuple(args, "OpO", &feeds, &run.learns, &hook)) return NULL;
    return work_on(self, run_batch, &run, feeds, hook) == 0 ? metrics(self->trainer) : NULL;
}

static PyObject *trainer_forward(trainer_object *self, PyObject *args) {
    batch_run run = {0};
    PyObject *feeds;
    if (!PyArg_ParseTuple(args, "Op", &feeds, &run.learns)) return NULL;
    if (work_on(self, run_forward, &run, feeds, NULL) == 0) return take_bundle(run.bundle);
    hr_bundle_release(run.bundle);
    return NULL;
}

static int fill_bundle(hr_bundle *bundle, PyObject *pairs) {
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); i++) {
        const char *name;
        hrpy_tensor *tensor;
        if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "sO!", &name, hrpy_tensor_type, &tensor) ||
            hrpy_check(hr_bundle_add(bundle, name, tensor->tensor)) < 0)
            return -1;
    }
    return 0;
}

static PyObject *trainer_backward(trainer_object *self, PyObject *args) {
    batch_run run = {0};
    PyObject *pairs, *hook;
    if (!PyArg_ParseTuple(args, "O!O", &PyList_Type, &pairs, &hook) ||
        hrpy_check(hr_bundle_create(&run.bundle)) < 0)
        return NULL;
    const bool has_run =
        fill_bundle(run.bundle, pairs) == 0 && work_on(self, run_backward, &run, NULL, hook) == 0;
    hr_bundle_release(run.bundle);
    return has_run ? metrics(self->trainer) : NULL;
}

static PyObject *trainer_refresh_statistics(trainer_object *self, PyObject *args) {
    batch_run run = {0};
    PyObject *feeds, *hook;
    if (!PyArg_ParseTuple(args, "OnO", &feeds, &run.earlier, &hook)) return NULL;
    return work_on(self, run_statistics, &run, feeds, hook) == 0 ? Py_NewRef(Py_None) : NULL;
}

static PyObject *give_number(trainer_object *self, PyObject *number,
                             hr_status (*take)(hr_trainer *, double)) {
    const double value = PyFloat_AsDouble(number);
    PyThreadState *thread = PyErr_Occurred() ? NULL : enter(self);
    return thread && leave(self, thread, take(self->trainer, value)) == 0 ? Py_NewRef(Py_None)
                                                                          : NULL;
}

static PyObject *trainer_set_learning_rate(trainer_object *self, PyObject *rate) {
    return give_number(self, rate, hr_trainer_set_learning_rate);
}

static PyObject *trainer_record_validation(trainer_object *self, PyObject *loss) {
    return give_number(self, loss, hr_trainer_record_validation);
}

static PyObject *trainer_metric(trainer_object *self, PyObject *args) {
    int metric;
    if (!PyArg_ParseTuple(args, "i", &metric) || claim(self) < 0) return NULL;
    self->is_busy = false;
    return PyFloat_FromDouble(hr_trainer_metric(self->trainer, (hr_metric)metric));
}

static PyObject *trainer_cancel(trainer_object *self, PyObject *unused) {
    if (self->is_busy) hr_trainer_cancel(self->trainer);
    Py_RETURN_NONE;
}

/* ---- State ----------------------------------------------------------------------------------- */

static PyObject *tensors_by_name(trainer_object *self, hr_status (*copy)(const hr_trainer *trainer,
                                                                         hr_bundle **out_bundle)) {
    hr_bundle *bundle = NULL;
    PyThreadState *thread = enter(self);
    if (!thread || leave(self, thread, copy(self->trainer, &bundle)) < 0) return NULL;
    return take_bundle(bundle);
}

static PyObject *trainer_parameters(trainer_object *self, PyObject *unused) {
    return tensors_by_name(self, hr_trainer_parameters);
}

static PyObject *trainer_gradients(trainer_object *self, PyObject *unused) {
    return tensors_by_name(self, hr_trainer_gradients);
}

static PyObject *trainer_save_checkpoint(trainer_object *self, PyObject *args) {
    PyObject *path;
    const char *note;
    if (!PyArg_ParseTuple(args, "O&s", PyUnicode_FSConverter, &path, &note)) return NULL;
    PyThreadState *thread = enter(self);
    const bool is_saved =
        thread &&
        leave(self, thread,
              hr_trainer_save_checkpoint(self->trainer, PyBytes_AsString(path), note)) == 0;
    Py_DECREF(path);
    return is_saved ? Py_NewRef(Py_None) : NULL;
}

static PyObject *trainer_load_checkpoint(trainer_object *self, PyObject *path_object) {
    PyObject *path;
    if (!PyUnicode_FSConverter(path_object, &path)) return NULL;
    char *note = NULL;
    PyThreadState *thread = enter(self);
    const bool is_loaded =
        thread &&
        leave(self, thread,
              hr_trainer_load_checkpoint(self->trainer, PyBytes_AsString(path), &note)) == 0;
    Py_DECREF(path);
    return is_loaded ? hrpy_take_text(HR_OK, note) : NULL;
}

static PyObject *trainer_build(trainer_object *self, PyObject *args) {
    PyObject *pairs;
    PyTypeObject *type;
    if (!PyArg_ParseTuple(args, "OO&", &pairs, hrpy_parse_model_type, &type)) return NULL;
    hr_options *options = hrpy_options(pairs);
    hr_model *model = NULL;
    PyThreadState *thread = options ? enter(self) : NULL;
    const bool is_built =
        thread && leave(self, thread, hr_trainer_build(self->trainer, options, &model)) == 0;
    hr_options_release(options);
    return is_built ? hrpy_model_new(type, model) : NULL;
}

static PyObject *trainer_describe(trainer_object *self, PyObject *unused) {
    char *json = NULL;
    PyThreadState *thread = enter(self);
    if (!thread || leave(self, thread, hr_trainer_describe(self->trainer, &json)) < 0) return NULL;
    return hrpy_take_text(HR_OK, json);
}

static PyMethodDef trainer_methods[] = {
    {"inputs", HRPY_METHOD(trainer_inputs), METH_NOARGS},
    {"run", HRPY_METHOD(trainer_run), METH_VARARGS},
    {"forward", HRPY_METHOD(trainer_forward), METH_VARARGS},
    {"backward", HRPY_METHOD(trainer_backward), METH_VARARGS},
    {"refresh_statistics", HRPY_METHOD(trainer_refresh_statistics), METH_VARARGS},
    {"set_learning_rate", HRPY_METHOD(trainer_set_learning_rate), METH_O},
    {"record_validation", HRPY_METHOD(trainer_record_validation), METH_O},
    {"metric", HRPY_METHOD(trainer_metric), METH_VARARGS},
    {"cancel", HRPY_METHOD(trainer_cancel), METH_NOARGS},
    {"parameters", HRPY_METHOD(trainer_parameters), METH_NOARGS},
    {"gradients", HRPY_METHOD(trainer_gradients), METH_NOARGS},
    {"save_checkpoint", HRPY_METHOD(trainer_save_checkpoint), METH_VARARGS},
    {"load_checkpoint", HRPY_METHOD(trainer_load_checkpoint), METH_O},
    {"build", HRPY_METHOD(trainer_build), METH_VARARGS},
    {"describe", HRPY_METHOD(trainer_describe), METH_NOARGS},
    {0},
};

static PyType_Slot trainer_slots[] = {
    {Py_tp_new, trainer_new},
    {Py_tp_dealloc, trainer_dealloc},
    {Py_tp_methods, trainer_methods},
    {0, NULL},
};

PyType_Spec hrpy_trainer_spec = {
    .name = "headrace._core.Trainer",
    .basicsize = sizeof(trainer_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = trainer_slots,
};
PyTypeObject *hrpy_trainer_type;
