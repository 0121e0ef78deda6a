#include "model.h"

#include "convert.h"
#include "pool.h"
#include "tensor.h"

typedef struct {
    PyObject ob_base;
    hr_model *model;
    PyObject *input_names, *output_names; /* tuples of str */
    hrpy_slot *pool;
} model_object;

/* ---- Opening and describing ------------------------------------------------------------------ */

typedef const hr_port *port_getter(const hr_model *model, size_t index);

static PyObject *map_ports(const hr_model *model, size_t count, port_getter *get,
                           PyObject *(*describe)(const hr_port *port)) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = describe(get(model, i));
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *port_name(const hr_port *port) {
    PyObject *name = hrpy_name(hr_port_name(port));
    if (name) PyUnicode_InternInPlace(&name);
    return name;
}

static PyObject *port_shape(const hr_port *port) {
    const int rank = hr_port_rank(port);
    if (rank < 0) Py_RETURN_NONE;
    PyObject *shape = PyTuple_New(rank);
    for (int axis = 0; shape && axis < rank; axis++) {
        const int64_t size = hr_port_dim(port, axis);
        PyObject *dim =
            size >= 0 ? PyLong_FromLongLong(size) : hrpy_name(hr_port_dim_name(port, axis));
        if (dim)
            PyTuple_SET_ITEM(shape, axis, dim);
        else
            Py_CLEAR(shape);
    }
    return shape;
}

/* The fields of headrace.Port, in order. */
static PyObject *port_fields(const hr_port *port) {
    const hr_dtype dtype = hr_port_dtype(port);
    return Py_BuildValue("NzNsNi", port_name(port),
                         dtype == HR_NO_DTYPE ? NULL : hr_dtype_name(dtype), port_shape(port),
                         hrpy_kind_name(hr_port_kind(port)),
                         PyBool_FromLong(hr_port_is_optional(port)), hr_port_lod_levels(port));
}

PyObject *hrpy_model_new(PyTypeObject *type, hr_model *model) {
    model_object *self = (model_object *)type->tp_alloc(type, 0);
    if (!self) {
        hr_model_release(model);
        return NULL;
    }
    self->model = model;
    self->input_names = map_ports(model, hr_model_input_count(model), hr_model_input, port_name);
    if (self->input_names)
        self->output_names =
            map_ports(model, hr_model_output_count(model), hr_model_output, port_name);
    if (!self->output_names) Py_CLEAR(self);
    return (PyObject *)self;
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
    hr_model *model = open_model(PyBytes_AS_STRING(path), NULL, 0, pairs);
    Py_DECREF(path);
    return model ? hrpy_model_new((PyTypeObject *)type, model) : NULL;
}

static PyObject *model_open_memory(PyObject *type, PyObject *args) {
    Py_buffer content;
    PyObject *pairs;
    if (!PyArg_ParseTuple(args, "y*O", &content, &pairs)) return NULL;
    hr_model *model = open_model(NULL, content.buf, (size_t)content.len, pairs);
    PyBuffer_Release(&content);
    return model ? hrpy_model_new((PyTypeObject *)type, model) : NULL;
}

static void model_dealloc(PyObject *object) {
    model_object *self = (model_object *)object;
    hrpy_pool_free(self->pool);
    hr_model_release(self->model);
    Py_XDECREF(self->input_names);
    Py_XDECREF(self->output_names);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *model_ports(model_object *self, PyObject *unused) {
    const hr_model *model = self->model;
    return Py_BuildValue(
        "NN", map_ports(model, hr_model_input_count(model), hr_model_input, port_fields),
        map_ports(model, hr_model_output_count(model), hr_model_output, port_fields));
}

static PyObject *model_describe(model_object *self, PyObject *unused) {
    char *json = NULL;
    const hr_status status = hr_model_describe(self->model, &json);
    return hrpy_take_text(status, json);
}

static PyObject *model_save(model_object *self, PyObject *path_object) {
    PyObject *path;
    if (!PyUnicode_FSConverter(path_object, &path)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const hr_status status = hr_model_save(self->model, PyBytes_AS_STRING(path));
    PyEval_RestoreThread(thread);
    Py_DECREF(path);
    if (status != HR_OK) return hrpy_raise(status);
    Py_RETURN_NONE;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* A new dict with exactly the model's inputs, from whatever else the caller may pass. */
static PyObject *complete_feeds(model_object *self, PyObject *feeds) {
    PyObject *complete = hrpy_helper("complete_feeds");
    PyObject *ports = complete ? map_ports(self->model, hr_model_input_count(self->model),
                                           hr_model_input, port_fields)
                               : NULL;
    PyObject *result = ports ? PyObject_CallFunctionObjArgs(complete, feeds, ports, NULL) : NULL;
    Py_XDECREF(ports);
    Py_XDECREF(complete);
    return result;
}

static bool is_complete(const model_object *self, PyObject *feeds) {
    const Py_ssize_t count = PyTuple_GET_SIZE(self->input_names);
    if (!PyDict_CheckExact(feeds) || PyDict_GET_SIZE(feeds) != count) return false;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyDict_GetItem(feeds, PyTuple_GET_ITEM(self->input_names, i))) return false;
    return true;
}

/* Puts the input's name in front of a headrace.Error from its conversion. */
static void name_failed_input(PyObject *name) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *rename = hrpy_helper("name_input");
    Py_XDECREF(rename ? PyObject_CallFunctionObjArgs(rename, error, name, NULL) : NULL);
    Py_XDECREF(rename);
    PyErr_Restore(type, error, traceback);
}

static int convert_inputs(model_object *self, PyObject *feeds, hr_tensor **inputs) {
    if (is_complete(self, feeds))
        Py_INCREF(feeds);
    else
        feeds = complete_feeds(self, feeds);
    if (!feeds) return -1;
    int result = 0;
    for (Py_ssize_t i = 0; result == 0 && i < PyTuple_GET_SIZE(self->input_names); i++) {
        PyObject *name = PyTuple_GET_ITEM(self->input_names, i);
        PyObject *value = PyObject_GetItem(feeds, name);
        inputs[i] = value ? hrpy_to_tensor(value, hr_model_input(self->model, (size_t)i)) : NULL;
        Py_XDECREF(value);
        if (inputs[i]) continue;
        name_failed_input(name);
        result = -1;
    }
    Py_DECREF(feeds);
    return result;
}

/* What a call returns, made from the slot's context and outputs after the last run. */
typedef PyObject *result_maker(const model_object *self, const hr_context *context,
                               hr_tensor **outputs);

static PyObject *run(model_object *self, PyObject *feeds, long repeats, result_maker *make_result) {
    hrpy_slot *slot = hrpy_pool_take(&self->pool, self->model);
    if (!slot) return NULL;
    const size_t input_count = (size_t)PyTuple_GET_SIZE(self->input_names);
    const size_t output_count = (size_t)PyTuple_GET_SIZE(self->output_names);
    hr_tensor **outputs = slot->tensors + input_count;
    PyObject *result = NULL;
    if (convert_inputs(self, feeds, slot->tensors) == 0) {
        while (repeats > 0 && hrpy_slot_run(slot, input_count, output_count) == 0) repeats--;
        if (!PyErr_Occurred()) result = make_result(self, slot->context, outputs);
    }
    for (size_t i = 0; i < input_count + output_count; i++) {
        hr_tensor_release(slot->tensors[i]);
        slot->tensors[i] = NULL;
    }
    slot->busy = false;
    return result;
}

static PyObject *outputs_by_name(const model_object *self, const hr_context *context,
                                 hr_tensor **outputs) {
    PyObject *dict = PyDict_New();
    for (Py_ssize_t i = 0; dict && i < PyTuple_GET_SIZE(self->output_names); i++) {
        PyObject *value = hrpy_from_tensor(outputs[i]);
        if (!value || PyDict_SetItem(dict, PyTuple_GET_ITEM(self->output_names, i), value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *plan_as_json(const model_object *self, const hr_context *context,
                              hr_tensor **outputs) {
    char *json = NULL;
    const hr_status status = hr_context_describe(context, &json);
    return hrpy_take_text(status, json);
}

static PyObject *model_run(model_object *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"inputs", NULL};
    PyObject *feeds = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:run", names, &feeds)) return NULL;
    return run(self, feeds, 1, outputs_by_name);
}

static PyObject *model_trace(model_object *self, PyObject *args) {
    PyObject *feeds;
    long repeats;
    if (!PyArg_ParseTuple(args, "Ol", &feeds, &repeats)) return NULL;
    return run(self, feeds, repeats, plan_as_json);
}

static PyObject *model_cancel(model_object *self, PyObject *unused) {
    for (hrpy_slot *slot = self->pool; slot; slot = slot->next)
        if (slot->busy) hr_context_cancel(slot->context);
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
    {"_open", model_open, METH_VARARGS | METH_CLASS},
    {"_open_memory", model_open_memory, METH_VARARGS | METH_CLASS},
    {"_ports", HRPY_METHOD(model_ports), METH_NOARGS},
    {"_describe", HRPY_METHOD(model_describe), METH_NOARGS},
    {"_trace", HRPY_METHOD(model_trace), METH_VARARGS},
    {0},
};

PyTypeObject hrpy_model_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "headrace._core.Model",
    .tp_basicsize = sizeof(model_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_dealloc = model_dealloc,
    .tp_methods = model_methods,
};
