// Methods that stand between wrapped code and torch, and that `sys.settrace` does not slow down.
#include "py/replay/replay.h"

static PyObject *call_untraced(PyObject *function, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    PyThreadState *thread = PyThreadState_Get();
    PyThreadState_EnterTracing(thread);
    PyObject *result = PyObject_Vectorcall(function, args, (size_t)count, names);
    PyThreadState_LeaveTracing(thread);
    return result;
}

// call_traced(function, *args). In Python 3.11, `sys.call_tracing` leaves tracing off.
static PyObject *call_traced(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!count && !oxpy_expect_arguments(count, 1))
        return NULL;
    PyThreadState *thread = PyThreadState_Get();
    bool is_untraced = thread->tracing > 0;
    if (is_untraced)
        PyThreadState_LeaveTracing(thread);
    PyObject *result = PyObject_Vectorcall(args[0], args + 1, (size_t)count - 1, NULL);
    if (is_untraced)
        PyThreadState_EnterTracing(thread);
    return result;
}

// A function that binds to an instance, as one in Python does.
static PyObject *new_method(PyMethodDef *definition, PyObject *context) {
    PyObject *function = PyCFunction_New(definition, context);
    PyObject *method = function ? PyInstanceMethod_New(function) : NULL;
    Py_XDECREF(function);
    return method;
}

static PyObject *untraced(PyObject *Py_UNUSED(module), PyObject *function) {
    static PyMethodDef definition = {"untraced", OXPY_METHOD(call_untraced), METH_FASTCALL | METH_KEYWORDS,
                                     NULL};
    return new_method(&definition, function);
}

// The arguments of `attribute_reader`.
enum { KNOWN, WATCHERS, DULL_NAMES, DULL_TYPES, BEFORE, AFTER, SETTING_COUNT };

// Whether the object is known and nothing watches; -1 for an error.
static int is_quiet(PyObject *settings, PyObject *object) {
    PyObject *known = NULL;
    PyObject *watchers = NULL;
    int quiet = -1;
    if (PyContextVar_Get(PyTuple_GET_ITEM(settings, KNOWN), Py_None, &known) == 0 &&
        PyContextVar_Get(PyTuple_GET_ITEM(settings, WATCHERS), NULL, &watchers) == 0)
        quiet = known != Py_None && !(watchers && PyObject_IsTrue(watchers)) && oxpy_by_id(known, object);
    Py_XDECREF(known);
    Py_XDECREF(watchers);
    return PyErr_Occurred() ? -1 : quiet;
}

static int is_dull(PyObject *settings, PyObject *name, PyObject *value) {
    int dull = PySet_Contains(PyTuple_GET_ITEM(settings, DULL_NAMES), name);
    return dull ? dull : PySet_Contains(PyTuple_GET_ITEM(settings, DULL_TYPES), (PyObject *)Py_TYPE(value));
}

static PyObject *read_attribute(PyObject *settings, PyObject *const *args, Py_ssize_t count) {
    int quiet = oxpy_expect_arguments(count, 2) ? is_quiet(settings, args[0]) : -1;
    if (quiet < 0)
        return NULL;
    if (!quiet) {
        PyObject *noted = call_untraced(PyTuple_GET_ITEM(settings, BEFORE), args, 2, NULL);
        if (!noted)
            return NULL;
        Py_DECREF(noted);
    }
    PyObject *value = PyObject_GenericGetAttr(args[0], args[1]);
    int dull = !value ? -1 : quiet ? is_dull(settings, args[1], value) : 0;
    if (dull < 0)
        Py_CLEAR(value);
    if (dull)
        return value;
    PyObject *result =
        call_untraced(PyTuple_GET_ITEM(settings, AFTER), (PyObject *[]){args[0], args[1], value}, 3, NULL);
    Py_DECREF(value);
    return result;
}

static PyObject *attribute_reader(PyObject *Py_UNUSED(module), PyObject *settings) {
    static PyMethodDef definition = OXPY_FAST("__getattribute__", read_attribute);
    return oxpy_expect_arguments(PyTuple_GET_SIZE(settings), SETTING_COUNT)
               ? new_method(&definition, settings)
               : NULL;
}

// set_attribute_reader(class, reader or None). `setattr` would also work out each subclass's slots again,
// which takes milliseconds for torch's Module. With a `__getattr__`, the slot looks the reader up each time.
static PyObject *set_attribute_reader(PyObject *Py_UNUSED(module), PyObject *args) {
    PyTypeObject *type;
    PyObject *reader;
    if (!PyArg_ParseTuple(args, "O!O", &PyType_Type, &type, &reader))
        return NULL;
    if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) || !PyDict_GetItemString(type->tp_dict, "__getattr__"))
        return PyErr_Format(PyExc_TypeError, "%s has no __getattr__", type->tp_name);
    PyObject *old = Py_XNewRef(PyDict_GetItemString(type->tp_dict, "__getattribute__"));
    int status = reader != Py_None ? PyDict_SetItemString(type->tp_dict, "__getattribute__", reader)
                 : old             ? PyDict_DelItemString(type->tp_dict, "__getattribute__")
                                   : 0;
    PyType_Modified(type);
    Py_XDECREF(old);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

PyMethodDef oxpy_observe_functions[] = {
    {"untraced", untraced, METH_O, NULL},
    OXPY_FAST("call_traced", call_traced),
    {"attribute_reader", attribute_reader, METH_VARARGS, NULL},
    {"set_attribute_reader", set_attribute_reader, METH_VARARGS, NULL},
    {0},
};
