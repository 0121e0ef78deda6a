#include "eager.h"

#include "tensor.h"

static const char operator_tag[] = "headrace.Operator", saved_tag[] = "headrace.Saved";

static void release_operator(PyObject *capsule) {
    hr_operator_release(PyCapsule_GetPointer(capsule, operator_tag));
}

static void release_saved(PyObject *capsule) {
    hr_saved_release(PyCapsule_GetPointer(capsule, saved_tag));
}

static PyObject *create_operator(PyObject *module, PyObject *args) {
    const char *name, *attributes;
    PyObject *pairs;
    if (!PyArg_ParseTuple(args, "ssO", &name, &attributes, &pairs)) return NULL;
    hr_options *options = hrpy_options(pairs);
    hr_operator *op = NULL;
    if (options) hrpy_check(hr_operator_create(name, attributes, options, &op));
    hr_options_release(options);
    PyObject *capsule = op ? PyCapsule_New(op, operator_tag, release_operator) : NULL;
    if (!capsule) hr_operator_release(op);
    return capsule;
}

static PyObject *describe_operator(PyObject *module, PyObject *capsule) {
    const hr_operator *op = PyCapsule_GetPointer(capsule, operator_tag);
    if (!op) return NULL;
    char *json = NULL;
    const hr_status status = hr_operator_describe(op, &json);
    return hrpy_take_text(status, json);
}

/* The tensors are borrowed from the tuples that they came in, or else are new outputs. */
typedef struct call {
    hr_operator *op;
    hr_saved *saved;
    bool saves, is_backward;
    hr_tensor **inputs, **outputs;
    hr_request *requests;
    size_t input_count, output_count;
} call;

/* `requests` is NULL for inputs. */
static int borrow_tensors(PyObject *tuple, hr_tensor **tensors, const hr_request *requests) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, i);
        if (item == Py_None) continue;
        if (Py_TYPE(item) != &hrpy_tensor_type) {
            PyErr_SetString(PyExc_TypeError, "expected a Tensor or None");
            return -1;
        }
        if (requests && requests[i] != HR_SKIP && ((hrpy_tensor *)item)->is_read_only) {
            hrpy_fail(HR_INVALID, "output %zd is read-only", i);
            return -1;
        }
        tensors[i] = ((hrpy_tensor *)item)->tensor;
    }
    return 0;
}

static hr_status run(call *c) {
    if (c->is_backward)
        return hr_operator_backward(c->op, c->saved, c->inputs, c->input_count, c->outputs,
                                    c->requests, c->output_count);
    if (c->saves)
        return hr_operator_forward(c->op, c->inputs, c->input_count, c->outputs, c->requests,
                                   c->output_count, &c->saved);
    return hr_operator_run(c->op, c->inputs, c->input_count, c->outputs, c->requests,
                           c->output_count);
}

/* Takes over the new outputs, on failure too. */
static PyObject *list_outputs(const call *c, PyObject *given) {
    PyObject *list = PySequence_List(given);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(given); i++) {
        if (PyTuple_GET_ITEM(given, i) != Py_None || !c->outputs[i]) continue;
        PyObject *output = hrpy_tensor_new(c->outputs[i]);
        if (output && list) {
            PyList_SetItem(list, i, output);
        } else {
            Py_XDECREF(output);
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *run_with(call *c, PyObject *inputs, PyObject *outputs, const char *requests) {
    for (size_t i = 0; i < c->output_count; i++) c->requests[i] = (hr_request)requests[i];
    if (borrow_tensors(inputs, c->inputs, NULL) < 0 ||
        borrow_tensors(outputs, c->outputs, c->requests) < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const hr_status status = run(c);
    PyEval_RestoreThread(thread);
    if (status != HR_OK) return hrpy_raise(status);
    PyObject *list = list_outputs(c, outputs);
    if (!c->saves) return Py_BuildValue("NO", list, Py_None);
    PyObject *saved = PyCapsule_New(c->saved, saved_tag, release_saved);
    if (!saved) hr_saved_release(c->saved);
    return Py_BuildValue("NN", list, saved);
}

/* `saved` is False for inference, True for a forward call, and a saved state for a backward one. */
static PyObject *call_operator(PyObject *module, PyObject *args) {
    PyObject *capsule, *saved, *inputs, *outputs;
    const char *requests;
    Py_ssize_t request_count;
    if (!PyArg_ParseTuple(args, "OOO!O!y#", &capsule, &saved, &PyTuple_Type, &inputs, &PyTuple_Type,
                          &outputs, &requests, &request_count))
        return NULL;
    if (request_count != PyTuple_GET_SIZE(outputs))
        return hrpy_fail(HR_INVALID, "found %zd requests; expected %zd, one per output",
                         request_count, PyTuple_GET_SIZE(outputs));
    call c = {PyCapsule_GetPointer(capsule, operator_tag), .saves = saved == Py_True,
              .is_backward = !PyBool_Check(saved), .input_count = (size_t)PyTuple_GET_SIZE(inputs),
              .output_count = (size_t)request_count};
    if (!c.op || (c.is_backward && !(c.saved = PyCapsule_GetPointer(saved, saved_tag))))
        return NULL;
    c.inputs = PyMem_Calloc(c.input_count + 2 * c.output_count + 1, sizeof(hr_tensor *));
    if (!c.inputs) return PyErr_NoMemory();
    c.outputs = c.inputs + c.input_count;
    c.requests = (hr_request *)(c.outputs + c.output_count);
    PyObject *result = run_with(&c, inputs, outputs, requests);
    PyMem_Free(c.inputs);
    return result;
}

PyMethodDef hrpy_eager_functions[] = {
    {"create_operator", create_operator, METH_VARARGS},
    {"describe_operator", describe_operator, METH_O},
    {"call_operator", call_operator, METH_VARARGS},
    {0},
};
