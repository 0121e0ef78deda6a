#include "convert.h"

#include <dlpack/dlpack.h>

#include "dtype.h"
#include "tensor.h"

enum { MAX_RANK = 12, MAX_LOD_LEVELS = 16 };

static void release_owner(void *owner) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)owner);
    PyGILState_Release(state);
}

static bool can_share(PyArrayObject *array) {
    if (!PyArray_ISNOTSWAPPED(array)) return false;
    /* Element sizes are powers of two, so one mask tests the address and all strides. */
    uintptr_t bits = (uintptr_t)PyArray_DATA(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        bits |= (uintptr_t)PyArray_STRIDE(array, axis);
    return (bits & (uintptr_t)(PyArray_ITEMSIZE(array) - 1)) == 0;
}

/* Takes over the reference to `array`. */
static hr_tensor *wrap_array(PyArrayObject *array, hr_dtype dtype) {
    int64_t dims[MAX_RANK], strides[MAX_RANK];
    const int rank = PyArray_NDIM(array);
    for (int axis = 0; axis < rank; axis++) {
        dims[axis] = PyArray_DIM(array, axis);
        strides[axis] = PyArray_STRIDE(array, axis) / PyArray_ITEMSIZE(array);
    }
    hr_tensor *tensor = NULL;
    const hr_status status =
        hr_tensor_wrap_strided(dtype, rank, dims, PyArray_IS_C_CONTIGUOUS(array) ? NULL : strides,
                               PyArray_DATA(array), release_owner, array, &tensor);
    if (hrpy_check(status) == 0) return tensor;
    Py_DECREF(array);
    return NULL;
}

static hr_tensor *from_array(PyArrayObject *array) {
    const hr_dtype dtype = hrpy_dtype_from_numpy(PyArray_DESCR(array));
    if (dtype == HR_NO_DTYPE) return NULL;
    if (PyArray_NDIM(array) > MAX_RANK) {
        hrpy_fail(HR_UNSUPPORTED, "found an array of rank %d; expected at most %d",
                  PyArray_NDIM(array), MAX_RANK);
        return NULL;
    }
    if (can_share(array)) {
        Py_INCREF(array);
        return wrap_array(array, dtype);
    }
    PyArray_Descr *native = hrpy_dtype_to_numpy(dtype);
    PyObject *copy =
        native ? PyArray_FromArray(array, native, NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY) : NULL;
    return copy ? wrap_array((PyArrayObject *)copy, dtype) : NULL;
}

static hr_tensor *from_item(PyObject *item) {
    if (PyArray_Check(item)) return from_array((PyArrayObject *)item);
    if (Py_EnterRecursiveCall(" while converting a sequence")) return NULL;
    hr_tensor *tensor = hrpy_to_tensor(item, NULL);
    Py_LeaveRecursiveCall();
    return tensor;
}

static hr_tensor *from_items(PyObject *tuple) {
    const size_t count = (size_t)PyTuple_Size(tuple);
    hr_tensor **items = PyMem_Calloc(count + 1, sizeof(hr_tensor *));
    if (!items) {
        PyErr_NoMemory();
        return NULL;
    }
    size_t made = 0;
    for (; made < count; made++) {
        items[made] = from_item(PyTuple_GetItem(tuple, made));
        if (!items[made]) break;
    }
    hr_tensor *sequence = NULL;
    if (made == count) hrpy_check(hr_tensor_create_array(items, count, &sequence));
    for (size_t i = 0; i < made; i++) hr_tensor_release(items[i]);
    PyMem_Free(items);
    return sequence;
}

/* `levels` is a list of contiguous i64 vectors. */
static int set_lod(hr_tensor *tensor, PyObject *levels) {
    const int64_t *offsets[MAX_LOD_LEVELS];
    size_t counts[MAX_LOD_LEVELS];
    const Py_ssize_t level_count = PyList_Size(levels);
    if (level_count == 0) return 0;
    if (level_count > MAX_LOD_LEVELS) {
        hrpy_fail(HR_UNSUPPORTED, "found %zd levels of LoD; expected at most %d", level_count,
                  MAX_LOD_LEVELS);
        return -1;
    }
    for (Py_ssize_t i = 0; i < level_count; i++) {
        PyArrayObject *level = (PyArrayObject *)PyList_GetItem(levels, i);
        offsets[i] = PyArray_DATA(level);
        counts[i] = (size_t)PyArray_SIZE(level);
    }
    return hrpy_check(hr_tensor_set_lod(tensor, (size_t)level_count, offsets, counts));
}

/* The rarer kinds of value, which headrace._values.normalize brings to one form. */
static hr_tensor *from_other(PyObject *value, const hr_port *port) {
    const hr_dtype dtype = port ? hr_port_dtype(port) : HR_NO_DTYPE;
    PyObject *normalize = hrpy_helper("normalize");
    if (!normalize) return NULL;
    PyObject *pair = PyObject_CallFunction(normalize, "Ozi", value,
                                           dtype == HR_NO_DTYPE ? NULL : hr_dtype_name(dtype),
                                           port && hr_port_kind(port) == HR_ARRAY);
    Py_DECREF(normalize);
    if (!pair) return NULL;
    PyObject *content = PyTuple_GetItem(pair, 0);
    hr_tensor *tensor =
        PyTuple_Check(content) ? from_items(content) : from_array((PyArrayObject *)content);
    if (tensor && set_lod(tensor, PyTuple_GetItem(pair, 1)) < 0) {
        hr_tensor_release(tensor);
        tensor = NULL;
    }
    Py_DECREF(pair);
    return tensor;
}

hr_tensor *hrpy_to_tensor(PyObject *value, const hr_port *port) {
    if (PyArray_Check(value)) return from_array((PyArrayObject *)value);
    if (Py_TYPE(value) == hrpy_tensor_type) return hr_tensor_retain(((hrpy_tensor *)value)->tensor);
    if (value != Py_None) return from_other(value, port);
    hr_tensor *absent = NULL;
    hrpy_check(hr_tensor_create_absent(&absent));
    return absent;
}

/* Takes over the reference to `tensor`, which has plain strides. */
static PyObject *view_as_array(hr_tensor *tensor) {
    PyObject *base = hrpy_tensor_new(tensor);
    if (!base) return NULL;
    npy_intp dims[MAX_RANK], strides[MAX_RANK];
    const int rank = hr_tensor_rank(tensor);
    const hr_dtype dtype = hr_tensor_dtype(tensor);
    for (int axis = 0; axis < rank; axis++) {
        dims[axis] = hr_tensor_dims(tensor)[axis];
        strides[axis] = hr_tensor_strides(tensor)[axis] * (npy_intp)hr_dtype_size(dtype);
    }
    PyArray_Descr *descr = hrpy_dtype_to_numpy(dtype);
    void *data = hr_tensor_data(tensor);
    PyObject *array =
        descr ? PyArray_NewFromDescr(&PyArray_Type, descr, rank, dims, data ? strides : NULL, data,
                                     data ? NPY_ARRAY_WRITEABLE : 0, NULL)
              : NULL;
    /* An empty tensor may have no memory, and then NumPy has supplied its own. */
    if (!array || !data)
        Py_DECREF(base);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, base) < 0)
        Py_CLEAR(array);
    return array;
}

static void delete_capsule(PyObject *capsule) {
    DLManagedTensor *managed = PyCapsule_GetPointer(capsule, NULL);
    managed->deleter(managed);
}

/* DLPack shares a KV cache as it lies, with its spare room, where asking for its data would copy
 * it. It is read-only, since its earlier and later lengths are views of the same memory. */
static PyObject *view_with_gaps(const hr_tensor *tensor) {
    DLManagedTensor *managed = NULL;
    if (hrpy_check(hr_tensor_to_dlpack(tensor, &managed)) < 0) return NULL;
    PyObject *base = PyCapsule_New(managed, NULL, delete_capsule);
    if (!base) {
        managed->deleter(managed);
        return NULL;
    }
    const DLTensor *view = &managed->dl_tensor;
    npy_intp dims[MAX_RANK], strides[MAX_RANK];
    for (int axis = 0; axis < view->ndim; axis++) {
        dims[axis] = view->shape[axis];
        strides[axis] = view->strides[axis] * (view->dtype.bits / 8);
    }
    const bool has_room = view->strides[1] > view->shape[2] * view->shape[3];
    PyArray_Descr *descr = hrpy_dtype_to_numpy(hr_tensor_dtype(tensor));
    PyObject *array =
        descr ? PyArray_NewFromDescr(&PyArray_Type, descr, view->ndim, dims, strides, view->data,
                                     has_room ? 0 : NPY_ARRAY_WRITEABLE, NULL)
              : NULL;
    if (!array)
        Py_DECREF(base);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, base) < 0)
        Py_CLEAR(array);
    return array;
}

PyObject *hrpy_to_array(hr_tensor *tensor) {
    const hr_kind kind = hr_tensor_kind(tensor);
    if (kind == HR_ARRAY || kind == HR_ABSENT)
        return hrpy_fail(HR_INVALID, "a tensor of kind '%s' is no single array",
                         hrpy_kind_name(kind));
    const hr_layout layout = hr_tensor_layout(tensor);
    if (kind == HR_DENSE && layout != HR_BLOCKED_8 && layout != HR_BLOCKED_16)
        return view_as_array(hr_tensor_retain(tensor));
    hr_tensor *dense = NULL;
    const hr_status status =
        hr_tensor_convert(tensor, hr_tensor_dtype(tensor), HR_ROW_MAJOR, &dense);
    return status == HR_OK ? view_as_array(dense) : hrpy_raise(status);
}

PyObject *hrpy_lod(const hr_tensor *tensor) {
    const size_t level_count = hr_tensor_lod_levels(tensor);
    PyObject *levels = PyList_New((Py_ssize_t)level_count);
    for (size_t i = 0; levels && i < level_count; i++) {
        size_t count = 0;
        const int64_t *offsets = hr_tensor_lod(tensor, i, &count);
        PyObject *tuple = hrpy_int_tuple(offsets, count);
        PyObject *level = tuple ? PySequence_List(tuple) : NULL;
        Py_XDECREF(tuple);
        if (level)
            PyList_SetItem(levels, i, level);
        else
            Py_CLEAR(levels);
    }
    return levels;
}

static PyObject *to_list(const hr_tensor *sequence) {
    const size_t count = hr_tensor_item_count(sequence);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = hrpy_from_tensor(hr_tensor_item(sequence, i));
        if (item)
            PyList_SetItem(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

PyObject *hrpy_from_tensor(hr_tensor *tensor) {
    if (hr_tensor_kind(tensor) == HR_ABSENT) Py_RETURN_NONE;
    if (hr_tensor_kind(tensor) == HR_ARRAY) return to_list(tensor);
    const bool may_be_cache = hr_tensor_kind(tensor) == HR_DENSE && hr_tensor_rank(tensor) == 4 &&
                              hr_tensor_count(tensor) > 0;
    PyObject *array = may_be_cache ? view_with_gaps(tensor) : hrpy_to_array(tensor);
    if (!array || hr_tensor_lod_levels(tensor) == 0) return array;
    PyObject *type = hrpy_helper("LoDTensor");
    PyObject *result = type ? PyObject_CallFunction(type, "ON", array, hrpy_lod(tensor)) : NULL;
    Py_XDECREF(type);
    Py_DECREF(array);
    return result;
}
