// Copies the attributes of a tree of `nn` modules, so that a call can be taken back. Each outermost call of
// a module does this, also one that never needs it.
#include "py/module.h"

typedef struct {
    PyTypeObject *base; // of all modules
    PyObject *known;    // a set of the ids of the modules that were visited
    PyObject *inert;    // a set of the types that hold nothing
    PyObject *records;  // a list of (dict, its copy, "")
    PyObject *pending;  // a list of (object, name), for what remains to be looked into
    PyObject *modules, *classes, *no_name;
} walk;

// Each function gives -1 for an error.
static int append_new(PyObject *list, PyObject *item) {
    int status = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return status;
}

static int is_first_visit(const walk *self, PyObject *object) {
    Py_ssize_t before = PySet_GET_SIZE(self->known);
    PyObject *id = PyLong_FromVoidPtr(object);
    int status = id ? PySet_Add(self->known, id) : -1;
    Py_XDECREF(id);
    return status < 0 ? -1 : PySet_GET_SIZE(self->known) > before;
}

static int record(const walk *self, PyObject *table) {
    PyObject *copy = PyDict_Copy(table);
    int status = copy ? append_new(self->records, PyTuple_Pack(3, table, copy, self->no_name)) : -1;
    Py_XDECREF(copy);
    return status;
}

static int is_inert(const walk *self, PyObject *value) {
    if (!PyTuple_CheckExact(value))
        return PySet_Contains(self->inert, (PyObject *)Py_TYPE(value));
    int inert = 1;
    for (Py_ssize_t i = 0; inert > 0 && i < PyTuple_GET_SIZE(value); i++)
        inert = PySet_Contains(self->inert, (PyObject *)Py_TYPE(PyTuple_GET_ITEM(value, i)));
    return inert;
}

static bool is_named(PyObject *name, const char *text) {
    return PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, text) == 0;
}

static int note_attribute(const walk *self, PyObject *name, PyObject *value) {
    if (PyDict_CheckExact(value)) {
        bool has_children = is_named(name, "_modules");
        PyObject *child;
        for (Py_ssize_t at = 0; has_children && PyDict_Next(value, &at, NULL, &child);)
            if (child != Py_None && PyList_Append(self->modules, child) < 0)
                return -1;
        if (has_children || is_named(name, "_buffers"))
            return PyDict_GET_SIZE(value) ? record(self, value) : 0;
        if (is_named(name, "_parameters"))
            return 0;
    }
    int inert = is_inert(self, value);
    if (inert)
        return inert;
    if (PyObject_TypeCheck(value, self->base))
        return PyList_Append(self->modules, value);
    return append_new(self->pending, PyTuple_Pack(2, value, name));
}

static int note_module(const walk *self, PyObject *module) {
    int status = is_first_visit(self, module);
    if (status <= 0)
        return status;
    PyObject *state = PySet_Add(self->classes, (PyObject *)Py_TYPE(module)) < 0
                          ? NULL
                          : PyObject_GenericGetDict(module, NULL);
    status = state ? record(self, state) : -1;
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t at = 0; status >= 0 && PyDict_Next(state, &at, &name, &value);)
        status = note_attribute(self, name, value);
    Py_XDECREF(state);
    return status;
}

// copy_module_states(root, base class, known, inert, records, pending): the classes of the modules.
static PyObject *copy_module_states(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *root;
    walk self = {0};
    if (!PyArg_ParseTuple(args, "OO!O!O!O!O!", &root, &PyType_Type, &self.base, &PySet_Type, &self.known,
                          &PySet_Type, &self.inert, &PyList_Type, &self.records, &PyList_Type, &self.pending))
        return NULL;
    self.modules = PyList_New(0);
    self.classes = self.modules ? PySet_New(NULL) : NULL;
    self.no_name = self.classes ? PyUnicode_FromString("") : NULL;
    int status = self.no_name ? PyList_Append(self.modules, root) : -1;
    for (Py_ssize_t i = 0; status >= 0 && i < PyList_GET_SIZE(self.modules); i++)
        status = note_module(&self, PyList_GET_ITEM(self.modules, i));
    Py_XDECREF(self.modules);
    Py_XDECREF(self.no_name);
    if (status < 0)
        Py_CLEAR(self.classes);
    return self.classes;
}

PyMethodDef oxpy_module_state_functions[] = {
    {"copy_module_states", copy_module_states, METH_VARARGS, NULL},
    {0},
};
