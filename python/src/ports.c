#include "ports.h"

#include "convert.h"
#include "tensor.h"

static PyObject *map_ports(const hrpy_ports *ports, PyObject *(*describe)(const hr_port *port)) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)ports->count);
    for (size_t i = 0; tuple && i < ports->count; i++) {
        PyObject *item = describe(ports->items[i]);
        if (item)
            PyTuple_SetItem(tuple, i, item);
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
            PyTuple_SetItem(shape, axis, dim);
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

int hrpy_ports_init(hrpy_ports *ports, const hr_port *(*get)(const void *owner, size_t index),
                    const void *owner) {
    *ports = (hrpy_ports){0};
    while (get(owner, ports->count)) ports->count++;
    ports->items = PyMem_Calloc(ports->count + 1, sizeof(const hr_port *));
    if (!ports->items) {
        PyErr_NoMemory();
        return -1;
    }
    for (size_t i = 0; i < ports->count; i++) ports->items[i] = get(owner, i);
    ports->names = map_ports(ports, port_name);
    return ports->names ? 0 : -1;
}

void hrpy_ports_clear(hrpy_ports *ports) {
    PyMem_Free(ports->items);
    Py_XDECREF(ports->names);
    *ports = (hrpy_ports){0};
}

PyObject *hrpy_ports_fields(const hrpy_ports *ports) {
    return map_ports(ports, port_fields);
}

/* A new dict with exactly these inputs, from whatever else the caller may pass. */
static PyObject *complete_feeds(const hrpy_ports *ports, PyObject *feeds) {
    PyObject *complete = hrpy_helper("complete_feeds");
    PyObject *fields = complete ? hrpy_ports_fields(ports) : NULL;
    PyObject *result = fields ? PyObject_CallFunctionObjArgs(complete, feeds, fields, NULL) : NULL;
    Py_XDECREF(fields);
    Py_XDECREF(complete);
    return result;
}

static bool is_complete(const hrpy_ports *ports, PyObject *feeds) {
    if (!PyDict_CheckExact(feeds) || (size_t)PyDict_Size(feeds) != ports->count) return false;
    for (size_t i = 0; i < ports->count; i++)
        if (!PyDict_GetItem(feeds, PyTuple_GetItem(ports->names, i))) return false;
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

int hrpy_ports_convert(const hrpy_ports *ports, PyObject *feeds, hr_tensor **tensors) {
    if (is_complete(ports, feeds))
        Py_INCREF(feeds);
    else
        feeds = complete_feeds(ports, feeds);
    if (!feeds) return -1;
    int result = 0;
    for (size_t i = 0; result == 0 && i < ports->count; i++) {
        PyObject *name = PyTuple_GetItem(ports->names, i);
        PyObject *value = PyObject_GetItem(feeds, name);
        tensors[i] = value ? hrpy_to_tensor(value, ports->items[i]) : NULL;
        Py_XDECREF(value);
        if (tensors[i]) continue;
        name_failed_input(name);
        result = -1;
    }
    Py_DECREF(feeds);
    return result;
}

hr_tensor **hrpy_batch_create(const hrpy_ports *ports, PyObject *feeds) {
    hr_tensor **batch = PyMem_Calloc(ports->count + 1, sizeof(hr_tensor *));
    if (!batch) {
        PyErr_NoMemory();
        return NULL;
    }
    if (hrpy_ports_convert(ports, feeds, batch) == 0) return batch;
    hrpy_batch_free(ports, batch);
    return NULL;
}

void hrpy_batch_free(const hrpy_ports *ports, hr_tensor **batch) {
    for (size_t i = 0; i < ports->count; i++) hr_tensor_release(batch[i]);
    PyMem_Free(batch);
}
