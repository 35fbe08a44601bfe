#include "py/module.h"

bool oxpy_begin(oxpy_call *call, const char *what) {
    oxpy_graph *graph = oxpy_active();
    if (!graph) {
        PyErr_Format(
            oxpy.errors[OX_E_TRACE],
            "%s needs an active trace, and this thread or task is in no `with oxtrace.trace()` block", what);
        return false;
    }
    *call = oxpy_begin_on(graph);
    return true;
}

PyObject *oxpy_raise(ox_error *error) {
    ox_status status = error->status;
    error->status = OX_OK;
    if (status == OX_OK || status == OX_E_HOST || PyErr_Occurred())
        return NULL;
    PyObject *message = oxpy_str((ox_bytes){error->message, strlen(error->message)});
    PyObject *exception = message ? PyObject_CallOneArg(oxpy.errors[status], message) : NULL;
    if (exception &&
        (!error->needs_newer_opset || PyObject_SetAttrString(exception, "_needs_newer_opset", Py_True) == 0))
        PyErr_SetObject(oxpy.errors[status], exception);
    Py_XDECREF(exception);
    Py_XDECREF(message);
    return NULL;
}

PyObject *oxpy_abort(const oxpy_call *call, PyObject *result) {
    if (call->g->body == call->body)
        ox_roll_back(call->g, call->first_node);
    if (call->graph->computed_end > call->g->nodes.count)
        call->graph->computed_end = call->g->nodes.count;
    oxpy_raise(&call->g->error);
    Py_XDECREF(result);
    return NULL;
}

bool oxpy_moves_to_newest_opset(void) {
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    oxpy_graph *graph = oxpy_active();
    bool moves = value && graph && graph->g.opset < OX_NEWEST_OPSET &&
                 PyObject_HasAttrString((PyObject *)graph, "_is_for_one_call") &&
                 graph->g.error.needs_newer_opset;
    PyErr_Restore(type, value, traceback);
    if (moves) {
        PyErr_Clear();
        graph->g.opset = OX_NEWEST_OPSET;
        graph->g.mixes_opsets = true;
    }
    return moves;
}

PyObject *oxpy_call_python(const char *function, PyObject *const *args, size_t count, PyObject *keywords) {
    PyObject *callable = PyObject_GetAttrString(oxpy.callbacks, function);
    PyObject *result = callable ? PyObject_Vectorcall(callable, args, count, keywords) : NULL;
    Py_XDECREF(callable);
    return result;
}

PyObject *oxpy_delegate(PyObject *self, const char *function, PyObject *const *args, size_t positional,
                        PyObject *keywords) {
    size_t total = positional + (keywords ? (size_t)PyTuple_GET_SIZE(keywords) : 0);
    PyObject **all = PyMem_New(PyObject *, total + 1);
    if (!all)
        return PyErr_NoMemory();
    all[0] = self;
    for (size_t i = 0; i < total; i++)
        all[i + 1] = args[i];
    PyObject *result = oxpy_call_python(function, all, positional + 1, keywords);
    PyMem_Free((void *)all);
    return result;
}

bool oxpy_expect_arguments(Py_ssize_t given, Py_ssize_t expected) {
    if (given != expected)
        PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", expected, given);
    return given == expected;
}

bool oxpy_text(PyObject *object, const char *what, ox_bytes *text) {
    if (!PyUnicode_Check(object)) {
        PyErr_Format(oxpy.errors[OX_E_ARGUMENT], "%s must be a str, not %s", what, Py_TYPE(object)->tp_name);
        return false;
    }
    Py_ssize_t size;
    text->data = PyUnicode_AsUTF8AndSize(object, &size);
    text->size = text->data ? (size_t)size : 0;
    return text->data != NULL;
}

PyObject *oxpy_str(ox_bytes text) {
    return PyUnicode_DecodeUTF8(text.data, (Py_ssize_t)text.size, "backslashreplace");
}

void oxpy_blame_call(ox_graph *g, const char *name, const ox_operand *operands, size_t count) {
    for (ox_status status = OX_E_TRACE; !g->error.status && status < OX_E_MEMORY; status++) {
        if (PyErr_Occurred() != oxpy.errors[status])
            continue;
        PyObject *type;
        PyObject *value;
        PyObject *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyObject *message = PyObject_Str(value);
        ox_bytes text;
        if (message && oxpy_text(message, "a message", &text))
            ox_fail(&g->error, status, "%s", text.data);
        Py_XDECREF(message);
        Py_XDECREF(type);
        Py_XDECREF(value);
        Py_XDECREF(traceback);
    }
    if (g->error.status)
        ox_blame_call(g, name, operands, count);
}
