#include "tensor.h"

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

int hrpy_parse_layout(PyObject *name, void *out_layout) {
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
    hrpy_tensor *self = PyObject_New(hrpy_tensor, &hrpy_tensor_type);
    if (self)
        self->tensor = tensor;
    else
        hr_tensor_release(tensor);
    return (PyObject *)self;
}

static hr_tensor *tensor_of(PyObject *self) {
    return ((hrpy_tensor *)self)->tensor;
}

static PyObject *tensor_construct(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"value", NULL};
    PyObject *value;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:Tensor", names, &value)) return NULL;
    hr_tensor *tensor = hrpy_to_tensor(value, NULL);
    return tensor ? hrpy_tensor_new(tensor) : NULL;
}

static void tensor_dealloc(PyObject *self) {
    hr_tensor_release(tensor_of(self));
    PyObject_Free(self);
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

static PyObject *tensor_numpy(PyObject *self, PyObject *unused) {
    return hrpy_to_array(tensor_of(self));
}

/* Answers one of the array protocols as the NumPy view of the tensor would. */
static PyObject *forward_to_array(PyObject *self, const char *name, PyObject *args,
                                  PyObject *keywords) {
    PyObject *array = hrpy_to_array(tensor_of(self));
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
    enum { DLPACK_CPU = 1 };
    return Py_BuildValue("ii", DLPACK_CPU, 0);
}

static PyObject *tensor_convert(PyObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"dtype", "layout", NULL};
    PyObject *dtype_object = Py_None;
    hr_dtype dtype = hr_tensor_dtype(tensor_of(self));
    hr_layout layout = HR_ROW_MAJOR;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO&:convert", names, &dtype_object,
                                     hrpy_parse_layout, &layout))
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
    {"lod", get_lod, NULL, "Sequence offsets, a list per level."},
    {0},
};

static PyMethodDef tensor_methods[] = {
    {"numpy", tensor_numpy, METH_NOARGS,
     "The logical values: a view where strides can express the layout, else a copy."},
    {"convert", HRPY_METHOD(tensor_convert), METH_VARARGS | METH_KEYWORDS,
     "convert($self, dtype=None, layout='row_major')\n--\n\nA copy in another type or layout."},
    {"__array__", HRPY_METHOD(tensor_array), METH_VARARGS | METH_KEYWORDS},
    {"__dlpack__", HRPY_METHOD(tensor_dlpack), METH_VARARGS | METH_KEYWORDS},
    {"__dlpack_device__", tensor_dlpack_device, METH_NOARGS},
    {0},
};

PyTypeObject hrpy_tensor_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "headrace.Tensor",
    .tp_doc = "Tensor(value)\n--\n\nA tensor that keeps its memory layout. It shares an array's "
              "memory where it can.",
    .tp_basicsize = sizeof(hrpy_tensor),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = tensor_construct,
    .tp_dealloc = tensor_dealloc,
    .tp_repr = tensor_repr,
    .tp_getset = tensor_properties,
    .tp_methods = tensor_methods,
};
