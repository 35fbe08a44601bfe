// The least that a recorder can do: append a node and return a new object for it.
#include <Python.h>

typedef struct {
    PyObject_HEAD
    uint32_t value;
} handle;

static PyTypeObject handle_type = {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "floor.Handle",
                                   .tp_basicsize = sizeof(handle)};

enum { MOST_NODES = 1 << 16 };
uint32_t nodes[MOST_NODES][4];
static uint32_t node_count;

static PyObject *append(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,
                        PyObject *Py_UNUSED(keywords)) {
    uint32_t *node = nodes[node_count++ % MOST_NODES];
    for (Py_ssize_t i = 0; i < count && i < 4; i++)
        node[i] = Py_IS_TYPE(args[i], &handle_type) ? ((handle *)args[i])->value : 0;
    handle *result = PyObject_New(handle, &handle_type);
    if (result)
        result->value = node_count;
    return (PyObject *)result;
}

static PyMethodDef functions[] = {
    {"append", (PyCFunction)(void (*)(void))append, METH_FASTCALL | METH_KEYWORDS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "floor", .m_methods = functions};

PyMODINIT_FUNC PyInit_floor(void) {
    return PyType_Ready(&handle_type) < 0 ? NULL : PyModule_Create(&definition);
}
