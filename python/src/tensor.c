#include "tensor.h"

#include <dlpack/dlpack.h>

#include "convert.h"
#include "dtype.h"

static const char *const layout_names[] = {
    [HR_ROW_MAJOR] = "row_major", [HR_CHANNELS_LAST] = "channels_last",
    [HR_BLOCKED_8] = "nChw8c",    [HR_BLOCKED_16] = "nChw16c",
    [HR_STRIDED] = "strided",
};

const char *hrpy_kind_name(hr_kind kind) {
    static const char *const names[] = {
        [HR_DENSE] = "dense",
        [HR_SPARSE_ROWS] = "sparse_rows",
        [HR_ARRAY] = "sequence",
        [HR_ABSENT] = "absent",
    };
    return names[kind];
}

/* An "O&" converter to hr_layout. */
static int parse_layout(PyObject *name, void *out_layout) {
    for (int layout = 0; PyUnicode_Check(name) && layout < HR_STRIDED; layout++) {
        if (PyUnicode_CompareWithASCIIString(name, layout_names[layout]) != 0) continue;
        *(hr_layout *)out_layout = (hr_layout)layout;
        return 1;
    }
    hrpy_fail(HR_INVALID, "found layout %R; expected row_major, channels_last, nChw8c or nChw16c",
              name);
    return 0;
}

PyObject *hrpy_tensor_new(hr_tensor *tensor) {
    hrpy_tensor *self = PyObject_New(hrpy_tensor, hrpy_tensor_type);
    if (!self) {
        hr_tensor_release(tensor);
        return NULL;
    }
    self->tensor = tensor;
    self->is_read_only = false;
    return (PyObject *)self;
}

static hr_tensor *tensor_of(PyObject *self) {
    return ((hrpy_tensor *)self)->tensor;
}

/* -1 on failure. */
static int is_read_only(PyObject *value) {
    if (PyArray_Check(value)) return !PyArray_ISWRITEABLE((PyArrayObject *)value);
    if (Py_TYPE(value) == hrpy_tensor_type) return ((hrpy_tensor *)value)->is_read_only;
    PyObject *ask = hrpy_helper("is_read_only");
    PyObject *answer = ask ? PyObject_CallFunctionObjArgs(ask, value, NULL) : NULL;
    const int result = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    Py_XDECREF(ask);
    return result;
}

static PyObject *tensor_construct(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"value", NULL};
    PyObject *value;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:Tensor", names, &value)) return NULL;
    const int read_only = is_read_only(value);
    hr_tensor *tensor = read_only < 0 ? NULL : hrpy_to_tensor(value, NULL);
    PyObject *self = tensor ? hrpy_tensor_new(tensor) : NULL;
    if (self) ((hrpy_tensor *)self)->is_read_only = read_only;
    return self;
}

static PyObject *tensor_sparse_rows(PyObject *unused, PyObject *args) {
    long long height;
    PyObject *id_values, *row_values;
    if (!PyArg_ParseTuple(args, "LOO:sparse_rows", &height, &id_values, &row_values)) return NULL;
    hr_tensor *ids = hrpy_to_tensor(id_values, NULL), *sparse = NULL;
    hr_tensor *rows = ids ? hrpy_to_tensor(row_values, NULL) : NULL;
    if (rows) hrpy_check(hr_tensor_create_sparse_rows(height, ids, rows, &sparse));
    hr_tensor_release(ids);
    hr_tensor_release(rows);
    return sparse ? hrpy_tensor_new(sparse) : NULL;
}

static PyObject *tensor_mark_constant(PyObject *self, PyObject *unused) {
    if (hrpy_check(hr_tensor_mark_constant(tensor_of(self))) < 0) return NULL;
    Py_INCREF(self);
    return self;
}

static void tensor_dealloc(PyObject *self) {
    hr_tensor_release(tensor_of(self));
    hrpy_free_instance(self);
}

static PyObject *get_shape(PyObject *self, void *closure) {
    const hr_tensor *tensor = tensor_of(self);
    const int rank = hr_tensor_rank(tensor);
    return hrpy_int_tuple(hr_tensor_dims(tensor), rank > 0 ? (size_t)rank : 0);
}

static PyObject *get_dtype(PyObject *self, void *closure) {
    return (PyObject *)hrpy_dtype_to_numpy(hr_tensor_dtype(tensor_of(self)));
}

static PyObject *get_layout(PyObject *self, void *closure) {
    return PyUnicode_FromString(layout_names[hr_tensor_layout(tensor_of(self))]);
}

static PyObject *get_kind(PyObject *self, void *closure) {
    return PyUnicode_FromString(hrpy_kind_name(hr_tensor_kind(tensor_of(self))));
}

static PyObject *get_lod(PyObject *self, void *closure) {
    return hrpy_lod(tensor_of(self));
}

static PyObject *tensor_repr(PyObject *self) {
    const hr_tensor *tensor = tensor_of(self);
    PyObject *shape = get_shape(self, NULL);
    if (!shape) return NULL;
    const hr_kind kind = hr_tensor_kind(tensor);
    PyObject *text = PyUnicode_FromFormat(
        "<headrace.Tensor %s %R %s>", hr_dtype_name(hr_tensor_dtype(tensor)), shape,
        kind == HR_DENSE ? layout_names[hr_tensor_layout(tensor)] : hrpy_kind_name(kind));
    Py_DECREF(shape);
    return text;
}

/* An eager call may move a tensor to other memory, so the array holds the memory itself. */
static PyObject *tensor_numpy(PyObject *self, PyObject *unused) {
    if (hr_tensor_kind(tensor_of(self)) != HR_DENSE) return hrpy_to_array(tensor_of(self));
    DLManagedTensor *memory = NULL;
    hr_tensor *holder = NULL;
    if (hrpy_check(hr_tensor_to_dlpack(tensor_of(self), &memory)) < 0) return NULL;
    if (hrpy_check(hr_tensor_from_dlpack(memory, &holder)) < 0) {
        memory->deleter(memory);
        return NULL;
    }
    PyObject *array = hrpy_to_array(holder);
    hr_tensor_release(holder);
    if (array && ((hrpy_tensor *)self)->is_read_only)
        PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
    return array;
}

static PyObject *get_items(PyObject *self, void *closure) {
    const size_t count = hr_tensor_item_count(tensor_of(self));
    PyObject *items = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; items && i < count; i++) {
        const hr_tensor *item = hr_tensor_item(tensor_of(self), i);
        hr_tensor *copy = NULL;
        hrpy_check(hr_tensor_convert(item, hr_tensor_dtype(item), HR_ROW_MAJOR, &copy));
        PyObject *wrapped = copy ? hrpy_tensor_new(copy) : NULL;
        if (wrapped)
            PyList_SetItem(items, i, wrapped);
        else
            Py_CLEAR(items);
    }
    return items;
}

/* Answers one of the array protocols as the NumPy view of the tensor would. */
static PyObject *forward_to_array(PyObject *self, const char *name, PyObject *args,
                                  PyObject *keywords) {
    PyObject *array = tensor_numpy(self, NULL);
    PyObject *method = array ? PyObject_GetAttrString(array, name) : NULL;
    PyObject *result = method ? PyObject_Call(method, args, keywords) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(array);
    return result;
}

static PyObject *tensor_array(PyObject *self, PyObject *args, PyObject *keywords) {
    return forward_to_array(self, "__array__", args, keywords);
}

static PyObject *tensor_dlpack(PyObject *self, PyObject *args, PyObject *keywords) {
    return forward_to_array(self, "__dlpack__", args, keywords);
}

static PyObject *tensor_dlpack_device(PyObject *self, PyObject *unused) {
    return Py_BuildValue("ii", kDLCPU, 0);
}

static PyObject *tensor_convert(PyObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"dtype", "layout", NULL};
    PyObject *dtype_object = Py_None;
    hr_dtype dtype = hr_tensor_dtype(tensor_of(self));
    hr_layout layout = HR_ROW_MAJOR;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO&:convert", names, &dtype_object,
                                     parse_layout, &layout))
        return NULL;
    if (dtype_object != Py_None && !hrpy_parse_dtype(dtype_object, &dtype)) return NULL;
    hr_tensor *converted = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const hr_status status = hr_tensor_convert(tensor_of(self), dtype, layout, &converted);
    PyEval_RestoreThread(thread);
    return status == HR_OK ? hrpy_tensor_new(converted) : hrpy_raise(status);
}

static PyGetSetDef tensor_properties[] = {
    {"shape", get_shape, NULL, "The logical shape, with channels second in every layout."},
    {"dtype", get_dtype, NULL, "The element type, as a NumPy dtype."},
    {"layout", get_layout, NULL, "row_major, channels_last, nChw8c, nChw16c or strided."},
    {"kind", get_kind, NULL, "dense, sparse_rows, sequence or absent."},
    {"items", get_items, NULL,
     "Copies of the tensors of a sequence, or the ids and rows of sparse rows."},
    {"lod", get_lod, NULL, "Sequence offsets, a list per level."},
    {0},
};

static PyMethodDef tensor_methods[] = {
    {"numpy", tensor_numpy, METH_NOARGS,
     "The logical values: a view where strides can express the layout, else a copy."},
    {"convert", HRPY_METHOD(tensor_convert), METH_VARARGS | METH_KEYWORDS,
     "convert($self, dtype=None, layout='row_major')\n--\n\nA copy in another type or layout."},
    {"mark_constant", tensor_mark_constant, METH_NOARGS,
     "Promises that the values stay, so that operators pack them once. Returns the tensor."},
    {"sparse_rows", tensor_sparse_rows, METH_VARARGS | METH_STATIC,
     "sparse_rows(height, ids, rows, /)\n--\n\nA tensor in which rows[i] adds to row ids[i]."},
    {"__array__", HRPY_METHOD(tensor_array), METH_VARARGS | METH_KEYWORDS},
    {"__dlpack__", HRPY_METHOD(tensor_dlpack), METH_VARARGS | METH_KEYWORDS},
    {"__dlpack_device__", tensor_dlpack_device, METH_NOARGS},
    {0},
};

static PyType_Slot tensor_slots[] = {
    {Py_tp_doc, "Tensor(value)\n--\n\nA tensor that keeps its memory layout. It shares an array's "
                "memory where it can."},
    {Py_tp_new, tensor_construct},
    {Py_tp_dealloc, tensor_dealloc},
    {Py_tp_repr, tensor_repr},
    {Py_tp_getset, tensor_properties},
    {Py_tp_methods, tensor_methods},
    {0, NULL},
};

PyType_Spec hrpy_tensor_spec = {
    .name = "headrace.Tensor",
    .basicsize = sizeof(hrpy_tensor),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = tensor_slots,
};
PyTypeObject *hrpy_tensor_type;
