// In PyTorch a parameter, and what a factory gives outside a trace, is a Tensor, and model files branch on
// that. So `isinstance(x, Tensor)` holds for them, except in the package itself, whose job is to tell them
// apart.
#include "py/tensor/object.h"

static PyObject *marker, *name_key;

static bool is_asked_by_package(void) {
    PyObject *globals = PyEval_GetGlobals();
    PyObject *module = globals ? PyDict_GetItemWithError(globals, name_key) : NULL;
    const char *name = module && PyUnicode_Check(module) ? PyUnicode_AsUTF8(module) : NULL;
    return name && strncmp(name, "oxtrace.", strlen("oxtrace.")) == 0;
}

static PyObject *is_instance(PyObject *Py_UNUSED(type), PyObject *object) {
    if (oxpy_is_tensor(object))
        Py_RETURN_TRUE;
    if (is_asked_by_package())
        Py_RETURN_FALSE;
    return PyErr_Occurred() ? NULL : PyBool_FromLong(PyObject_HasAttr((PyObject *)Py_TYPE(object), marker));
}

static PyMethodDef methods[] = {{"__instancecheck__", is_instance, METH_O, NULL}, {0}};
static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {"oxtrace._core.TensorMeta", 0, 0, Py_TPFLAGS_DEFAULT, slots};

bool oxpy_set_tensor_metaclass(void) {
    if (!Py_IS_TYPE(oxpy.tensor_type, &PyType_Type))
        return true;
    marker = PyUnicode_InternFromString("_is_torch_like");
    name_key = marker ? PyUnicode_InternFromString("__name__") : NULL;
    PyObject *metaclass = name_key ? PyType_FromSpecWithBases(&spec, (PyObject *)&PyType_Type) : NULL;
    if (metaclass) // PyType_FromMetaclass is new in Python 3.12
        Py_SET_TYPE(oxpy.tensor_type, (PyTypeObject *)metaclass);
    return metaclass != NULL;
}
