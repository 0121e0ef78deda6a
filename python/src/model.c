#include "model.h"

#include "convert.h"

/* ---- Opening and describing ------------------------------------------------------------------ */

static const hr_port *input_at(const void *model, size_t index) {
    return hr_model_input(model, index);
}

static const hr_port *output_at(const void *model, size_t index) {
    return hr_model_output(model, index);
}

static const hr_port *default_at(const void *model, size_t index) {
    return hr_model_default_input(model, index);
}

PyObject *hrpy_model_new(PyTypeObject *type, hr_model *model) {
    hrpy_model *self = (hrpy_model *)PyType_GenericAlloc(type, 0);
    if (!self) {
        hr_model_release(model);
        return NULL;
    }
    self->model = model;
    if (hrpy_ports_init(&self->inputs, input_at, model) < 0 ||
        hrpy_ports_init(&self->outputs, output_at, model) < 0 ||
        hrpy_ports_init(&self->defaults, default_at, model) < 0 || !(self->variants = PyDict_New()))
        Py_CLEAR(self);
    return (PyObject *)self;
}

int hrpy_parse_model_type(PyObject *type, void *out_type) {
    if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, hrpy_model_type)) {
        PyErr_SetString(PyExc_TypeError, "expected a class of models");
        return 0;
    }
    *(PyObject **)out_type = type;
    return 1;
}

/* Opens the file at `path`, or else the bytes at `data`. */
static hr_model *open_model(const char *path, const void *data, size_t size, PyObject *pairs) {
    hr_options *options = hrpy_options(pairs);
    if (!options) return NULL;
    hr_model *model = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const hr_status status = path ? hr_model_open(path, options, &model)
                                  : hr_model_open_memory(data, size, options, &model);
    PyEval_RestoreThread(thread);
    hrpy_check(status);
    hr_options_release(options);
    return status == HR_OK ? model : NULL;
}

static PyObject *model_open(PyObject *type, PyObject *args) {
    PyObject *path, *pairs;
    if (!PyArg_ParseTuple(args, "O&O", PyUnicode_FSConverter, &path, &pairs)) return NULL;
    hr_model *model = open_model(PyBytes_AsString(path), NULL, 0, pairs);
    Py_DECREF(path);
    return model ? hrpy_model_new((PyTypeObject *)type, model) : NULL;
}

static PyObject *model_open_memory(PyObject *type, PyObject *args) {
    PyObject *source, *pairs;
    if (!PyArg_ParseTuple(args, "OO", &source, &pairs)) return NULL;
    /* Python 3.10's stable ABI has no Py_buffer. A view holds the bytes in place for NumPy. */
    PyObject *view = PyMemoryView_FromObject(source);
    if (!view) return NULL;
    PyArrayObject *content =
        (PyArrayObject *)PyArray_FromBuffer(view, PyArray_DescrFromType(NPY_UINT8), -1, 0);
    Py_DECREF(view);
    if (!content) return NULL;
    hr_model *model = open_model(NULL, PyArray_DATA(content), (size_t)PyArray_SIZE(content), pairs);
    Py_DECREF(content);
    return model ? hrpy_model_new((PyTypeObject *)type, model) : NULL;
}

static void model_dealloc(PyObject *object) {
    hrpy_model *self = (hrpy_model *)object;
    hrpy_pool_free(self->pool);
    hr_model_release(self->model);
    hrpy_ports_clear(&self->inputs);
    hrpy_ports_clear(&self->outputs);
    hrpy_ports_clear(&self->defaults);
    Py_XDECREF(self->variants);
    hrpy_free_instance(object);
}

static PyObject *model_ports(hrpy_model *self, PyObject *unused) {
    return Py_BuildValue("NN", hrpy_ports_fields(&self->inputs), hrpy_ports_fields(&self->outputs));
}

static PyObject *model_default_inputs(hrpy_model *self, PyObject *unused) {
    return hrpy_ports_fields(&self->defaults);
}

static PyObject *model_describe(hrpy_model *self, PyObject *unused) {
    char *json = NULL;
    const hr_status status = hr_model_describe(self->model, &json);
    return hrpy_take_text(status, json);
}

static PyObject *model_keep_last_position(hrpy_model *self, PyObject *args) {
    Py_ssize_t index;
    hr_model *model = NULL;
    if (!PyArg_ParseTuple(args, "n", &index) ||
        hrpy_check(hr_model_keep_last_position(self->model, (size_t)index, &model)) < 0)
        return NULL;
    return hrpy_model_new(Py_TYPE(self), model);
}

static PyObject *model_save(hrpy_model *self, PyObject *path_object) {
    PyObject *path;
    if (!PyUnicode_FSConverter(path_object, &path)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const hr_status status = hr_model_save(self->model, PyBytes_AsString(path));
    PyEval_RestoreThread(thread);
    Py_DECREF(path);
    if (status != HR_OK) return hrpy_raise(status);
    Py_RETURN_NONE;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* What a call returns, made from the slot's context and outputs after the last run. */
typedef PyObject *result_maker(const hrpy_model *self, const hr_context *context,
                               hr_tensor **outputs);

typedef struct {
    PyObject *feeds;
    result_maker *make_result;
    long repeats;
    PyObject *targets; /* NULL, or a tuple with an array to write into, or None, for each output */
    PyObject *token;
} run_request;

static int convert_targets(PyObject *targets, hr_tensor **outputs) {
    for (Py_ssize_t i = 0; targets && i < PyTuple_Size(targets); i++) {
        PyObject *target = PyTuple_GetItem(targets, i);
        if (target != Py_None && !(outputs[i] = hrpy_to_tensor(target, NULL))) return -1;
    }
    return 0;
}

static PyObject *run_in_slot(hrpy_model *self, run_request request) {
    hrpy_slot *slot = hrpy_pool_take(&self->pool, self->model);
    if (!slot) return NULL;
    slot->token = request.token;
    long repeats = request.repeats;
    const size_t input_count = self->inputs.count, output_count = self->outputs.count;
    hr_tensor **outputs = slot->tensors + input_count;
    PyObject *result = NULL;
    if (hrpy_ports_convert(&self->inputs, request.feeds, slot->tensors) == 0 &&
        convert_targets(request.targets, outputs) == 0) {
        while (repeats > 0 && hrpy_slot_run(slot, input_count, output_count) == 0) repeats--;
        if (!PyErr_Occurred()) result = request.make_result(self, slot->context, outputs);
    }
    for (size_t i = 0; i < input_count + output_count; i++) {
        hr_tensor_release(slot->tensors[i]);
        slot->tensors[i] = NULL;
    }
    slot->busy = false;
    return result;
}

/* The names of the default inputs that `feeds` has, as a tuple and in `texts`. */
static PyObject *fed_defaults(const hrpy_model *self, PyObject *feeds, const char **texts) {
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && i < self->defaults.count; i++) {
        PyObject *name = PyTuple_GetItem(self->defaults.names, i);
        const int is_fed = PySequence_Contains(feeds, name);
        if (is_fed > 0) *texts++ = hr_port_name(self->defaults.items[i]);
        if (is_fed < 0 || (is_fed && PyList_Append(names, name) < 0)) Py_CLEAR(names);
    }
    PyObject *tuple = names ? PyList_AsTuple(names) : NULL;
    Py_XDECREF(names);
    return tuple;
}

static PyObject *variant_of(hrpy_model *self, PyObject *names, const char **texts) {
    enum { MOST_VARIANTS = 8 };
    const size_t count = (size_t)PyTuple_Size(names);
    PyObject *variant = count ? PyDict_GetItem(self->variants, names) : (PyObject *)self;
    if (variant) return Py_NewRef(variant);
    hr_model *model;
    const hr_status status = hr_model_with_inputs(self->model, texts, count, &model);
    if (status != HR_OK) return hrpy_raise(status);
    if (PyDict_Size(self->variants) == MOST_VARIANTS) PyDict_Clear(self->variants);
    variant = hrpy_model_new(hrpy_model_type, model);
    if (variant && PyDict_SetItem(self->variants, names, variant) < 0) Py_CLEAR(variant);
    return variant;
}

static PyObject *run(hrpy_model *self, run_request request) {
    if (!self->defaults.count || !PyObject_HasAttrString(request.feeds, "keys"))
        return run_in_slot(self, request);
    const char **texts = PyMem_Calloc(self->defaults.count, sizeof(const char *));
    PyObject *names = texts ? fed_defaults(self, request.feeds, texts) : PyErr_NoMemory();
    PyObject *variant = names ? variant_of(self, names, texts) : NULL;
    PyObject *result = variant ? run_in_slot((hrpy_model *)variant, request) : NULL;
    Py_XDECREF(variant);
    Py_XDECREF(names);
    PyMem_Free((void *)texts);
    return result;
}

static PyObject *outputs_by_name(const hrpy_model *self, const hr_context *context,
                                 hr_tensor **outputs) {
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < self->outputs.count; i++) {
        PyObject *value = hrpy_from_tensor(outputs[i]);
        if (!value || PyDict_SetItem(dict, PyTuple_GetItem(self->outputs.names, i), value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *plan_as_json(const hrpy_model *self, const hr_context *context,
                              hr_tensor **outputs) {
    char *json = NULL;
    const hr_status status = hr_context_describe(context, &json);
    return hrpy_take_text(status, json);
}

static PyObject *model_run(hrpy_model *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"inputs", NULL};
    PyObject *feeds = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:run", names, &feeds)) return NULL;
    return run(self, (run_request){feeds, outputs_by_name, 1});
}

static PyObject *model_trace(hrpy_model *self, PyObject *args) {
    PyObject *feeds;
    long repeats;
    if (!PyArg_ParseTuple(args, "Ol", &feeds, &repeats)) return NULL;
    return run(self, (run_request){feeds, plan_as_json, repeats});
}

static PyObject *outputs_and_plan(const hrpy_model *self, const hr_context *context,
                                  hr_tensor **outputs) {
    PyObject *dict = outputs_by_name(self, context, outputs);
    return dict ? Py_BuildValue("NN", dict, plan_as_json(self, context, outputs)) : NULL;
}

static PyObject *outputs_alone(const hrpy_model *self, const hr_context *context,
                               hr_tensor **outputs) {
    return Py_BuildValue("Ns", outputs_by_name(self, context, outputs), "");
}

static PyObject *model_run_with(hrpy_model *self, PyObject *args) {
    PyObject *feeds, *targets, *token;
    int describes;
    if (!PyArg_ParseTuple(args, "OO!Op", &feeds, &PyTuple_Type, &targets, &token, &describes))
        return NULL;
    if ((size_t)PyTuple_Size(targets) > self->outputs.count)
        return hrpy_fail(HR_INVALID, "there are more targets than outputs");
    return run(self, (run_request){feeds, describes ? outputs_and_plan : outputs_alone, 1, targets,
                                   token});
}

/* With NULL, every run. */
static void cancel_runs(const hrpy_model *self, const PyObject *token) {
    for (hrpy_slot *slot = self->pool; slot; slot = slot->next)
        if (slot->busy && (!token || slot->token == token)) hr_context_cancel(slot->context);
    PyObject *variant;
    for (Py_ssize_t at = 0; PyDict_Next(self->variants, &at, NULL, &variant);)
        cancel_runs((hrpy_model *)variant, token);
}

static PyObject *model_cancel_run(hrpy_model *self, PyObject *token) {
    cancel_runs(self, token);
    Py_RETURN_NONE;
}

static PyObject *model_cancel(hrpy_model *self, PyObject *unused) {
    cancel_runs(self, NULL);
    Py_RETURN_NONE;
}

static PyObject *model_trim(hrpy_model *self, PyObject *unused) {
    PyDict_Clear(self->variants);
    for (hrpy_slot *slot = self->pool; slot; slot = slot->next)
        if (!slot->busy) hr_context_trim(slot->context);
    /* This waits for the model's lock, whose holder may be waiting for the GIL. */
    PyThreadState *thread = PyEval_SaveThread();
    hr_model_trim(self->model);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyMethodDef model_methods[] = {
    {"run", HRPY_METHOD(model_run), METH_VARARGS | METH_KEYWORDS,
     "run($self, inputs=None)\n--\n\nThe outputs by name, in the model's order. `inputs` is a "
     "mapping by name, a tuple in the model's order, or the only input."},
    {"save", HRPY_METHOD(model_save), METH_O,
     "save($self, path, /)\n--\n\nWrites the model as standard ONNX."},
    {"cancel", HRPY_METHOD(model_cancel), METH_NOARGS,
     "Makes the runs in progress on other threads raise Error."},
    {"trim", HRPY_METHOD(model_trim), METH_NOARGS,
     "Frees the plans, working memory and packed weights that no run is using."},
    {"_open", model_open, METH_VARARGS | METH_CLASS},
    {"_open_memory", model_open_memory, METH_VARARGS | METH_CLASS},
    {"_keep_last_position", HRPY_METHOD(model_keep_last_position), METH_VARARGS},
    {"_ports", HRPY_METHOD(model_ports), METH_NOARGS},
    {"_default_inputs", HRPY_METHOD(model_default_inputs), METH_NOARGS},
    {"_describe", HRPY_METHOD(model_describe), METH_NOARGS},
    {"_trace", HRPY_METHOD(model_trace), METH_VARARGS},
    {"_run_with", HRPY_METHOD(model_run_with), METH_VARARGS},
    {"_cancel_run", HRPY_METHOD(model_cancel_run), METH_O},
    {0},
};

static PyType_Slot model_slots[] = {
    {Py_tp_dealloc, model_dealloc},
    {Py_tp_methods, model_methods},
    {0, NULL},
};

PyType_Spec hrpy_model_spec = {
    .name = "headrace._core.Model",
    .basicsize = sizeof(hrpy_model),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_IMMUTABLETYPE |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = model_slots,
};
PyTypeObject *hrpy_model_type;
