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
typedef struct {
    hr_operator *op;
    hr_saved *saved;
    bool saves, is_backward;
    hr_tensor **inputs, **outputs;
    hr_request *requests;
    size_t input_count, output_count;
} eager_call;

/* `requests` is NULL for inputs. */
static int borrow_tensors(PyObject *tuple, hr_tensor **tensors, const hr_request *requests) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (item == Py_None) continue;
        if (Py_TYPE(item) != hrpy_tensor_type) {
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

static hr_status run(eager_call *call) {
    if (call->is_backward)
        return hr_operator_backward(call->op, call->saved, call->inputs, call->input_count,
                                    call->outputs, call->requests, call->output_count);
    if (call->saves)
        return hr_operator_forward(call->op, call->inputs, call->input_count, call->outputs,
                                   call->requests, call->output_count, &call->saved);
    return hr_operator_run(call->op, call->inputs, call->input_count, call->outputs, call->requests,
                           call->output_count);
}

/* Takes over the new outputs, on failure too. */
static PyObject *list_outputs(const eager_call *call, PyObject *given) {
    PyObject *list = PySequence_List(given);
    for (Py_ssize_t i = 0; i < PyTuple_Size(given); i++) {
        if (PyTuple_GetItem(given, i) != Py_None || !call->outputs[i]) continue;
        PyObject *output = hrpy_tensor_new(call->outputs[i]);
        if (output && list) {
            PyList_SetItem(list, i, output);
        } else {
            Py_XDECREF(output);
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *run_with(eager_call *call, PyObject *inputs, PyObject *outputs,
                          const char *requests) {
    for (size_t i = 0; i < call->output_count; i++) call->requests[i] = (hr_request)requests[i];
    if (borrow_tensors(inputs, call->inputs, NULL) < 0 ||
        borrow_tensors(outputs, call->outputs, call->requests) < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const hr_status status = run(call);
    PyEval_RestoreThread(thread);
    if (status != HR_OK) return hrpy_raise(status);
    PyObject *list = list_outputs(call, outputs);
    if (!call->saves) return Py_BuildValue("NO", list, Py_None);
    PyObject *saved = PyCapsule_New(call->saved, saved_tag, release_saved);
    if (!saved) hr_saved_release(call->saved);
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
    if (request_count != PyTuple_Size(outputs))
        return hrpy_fail(HR_INVALID, "found %zd requests; expected %zd, one per output",
                         request_count, PyTuple_Size(outputs));
    eager_call call = {PyCapsule_GetPointer(capsule, operator_tag), .saves = saved == Py_True,
                       .is_backward = !PyBool_Check(saved),
                       .input_count = (size_t)PyTuple_Size(inputs),
                       .output_count = (size_t)request_count};
    if (!call.op || (call.is_backward && !(call.saved = PyCapsule_GetPointer(saved, saved_tag))))
        return NULL;
    /* One block holds the inputs, the outputs and the requests. */
    call.inputs = PyMem_Calloc(call.input_count + 2 * call.output_count + 1, sizeof(hr_tensor *));
    if (!call.inputs) return PyErr_NoMemory();
    call.outputs = call.inputs + call.input_count;
    call.requests = (hr_request *)(call.outputs + call.output_count);
    PyObject *result = run_with(&call, inputs, outputs, requests);
    PyMem_Free(call.inputs);
    return result;
}

PyMethodDef hrpy_eager_functions[] = {
    {"create_operator", create_operator, METH_VARARGS},
    {"describe_operator", describe_operator, METH_O},
    {"call_operator", call_operator, METH_VARARGS},
    {0},
};
