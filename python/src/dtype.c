#include "dtype.h"

static const struct {
    hr_dtype dtype;
    int number;
} types[] = {
    {HR_F32, NPY_FLOAT32},
    {HR_I64, NPY_INT64},
    {HR_I32, NPY_INT32},
    {HR_BOOL, NPY_BOOL},
    {HR_U8, NPY_UINT8},
    {HR_I8, NPY_INT8},
    {HR_F16, NPY_FLOAT16},
    {HR_F64, NPY_FLOAT64},
    {HR_I16, NPY_INT16},
    {HR_U16, NPY_UINT16},
    {HR_U32, NPY_UINT32},
    {HR_U64, NPY_UINT64},
    /* NumPy keeps long long apart from long, though they have one size. */
    {HR_I64, NPY_LONGLONG},
    {HR_U64, NPY_ULONGLONG},
};
enum { TYPE_COUNT = sizeof types / sizeof types[0] };

static bool is_bfloat16(PyArray_Descr *descr) {
    PyObject *name = PyObject_GetAttrString((PyObject *)descr->typeobj, "__name__");
    const bool result = name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0;
    if (!name) PyErr_Clear();
    Py_XDECREF(name);
    return result;
}

hr_dtype hrpy_dtype_from_numpy(PyArray_Descr *descr) {
    for (int i = 0; i < TYPE_COUNT; i++)
        if (types[i].number == descr->type_num) return types[i].dtype;
    if (is_bfloat16(descr)) return HR_BF16;
    hrpy_fail(HR_UNSUPPORTED,
              "found elements of type %S; expected bool, integers or floats of "
              "16 to 64 bits",
              descr);
    return HR_NO_DTYPE;
}

PyArray_Descr *hrpy_dtype_to_numpy(hr_dtype dtype) {
    for (int i = 0; i < TYPE_COUNT; i++)
        if (types[i].dtype == dtype) return PyArray_DescrFromType(types[i].number);
    if (dtype != HR_BF16) {
        hrpy_fail(HR_INVALID, "this tensor has no element type");
        return NULL;
    }
    PyObject *find = hrpy_helper("bfloat16");
    PyObject *descr = find ? PyObject_CallNoArgs(find) : NULL;
    Py_XDECREF(find);
    return (PyArray_Descr *)descr;
}

static hr_dtype dtype_named(PyObject *name) {
    for (int i = 0; i < TYPE_COUNT; i++)
        if (PyUnicode_CompareWithASCIIString(name, hr_dtype_name(types[i].dtype)) == 0)
            return types[i].dtype;
    return PyUnicode_CompareWithASCIIString(name, "bf16") == 0 ? HR_BF16 : HR_NO_DTYPE;
}

int hrpy_parse_dtype(PyObject *object, void *out_dtype) {
    hr_dtype dtype = PyUnicode_Check(object) ? dtype_named(object) : HR_NO_DTYPE;
    if (dtype == HR_NO_DTYPE) {
        PyArray_Descr *descr = NULL;
        if (!PyArray_DescrConverter(object, &descr)) return 0;
        dtype = hrpy_dtype_from_numpy(descr);
        Py_DECREF(descr);
    }
    *(hr_dtype *)out_dtype = dtype;
    return dtype != HR_NO_DTYPE;
}
