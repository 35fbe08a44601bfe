// The callable behind `oxtrace.softmax` and `Tensor.softmax`, whether it is lowered in C or in Python. A
// Method differs from a Function only in that it binds, and needs a trace.
#include "py/tensor/object.h"

#include <structmember.h>

static PyTypeObject *function_type, *method_type;

// A new object of that type, with the name and otherwise like `model`.
static PyObject *make_function(PyTypeObject *type, PyObject *name, const oxpy_function *model) {
    oxpy_function *self = (oxpy_function *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->call = oxpy_function_call;
    self->lowering = model->lowering;
    self->python = Py_XNewRef(model->python);
    self->name = Py_NewRef(name);
    self->parameters = Py_NewRef(model->parameters);
    self->required = model->required;
    self->positional = model->positional;
    self->collects = model->collects;
    self->relation = model->relation;
    self->in_place = model->in_place;
    return (PyObject *)self;
}

// Function(name, lowering, parameters, relation, whether the first argument is to be a Tensor)
static PyObject *function_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    oxpy_function model = {0};
    PyObject *name;
    if (!PyArg_ParseTuple(args, "UOO!ip", &name, &model.python, &PyTuple_Type, &model.parameters,
                          &model.relation, &model.required))
        return NULL;
    if (model.relation < OX_GIVES_NEW || model.relation > OX_GIVES_VIEW)
        return PyErr_Format(PyExc_ValueError, "there is no relation %d", model.relation);
    return make_function(type, name, &model);
}

// _variant(name, is_method, in_place)
static PyObject *function_variant(oxpy_function *self, PyObject *args) {
    oxpy_function model = *self;
    PyObject *name;
    int is_method;
    int in_place;
    if (!PyArg_ParseTuple(args, "Upp", &name, &is_method, &in_place))
        return NULL;
    model.in_place = (char)in_place;
    return make_function(is_method ? method_type : function_type, name, &model);
}

static int function_traverse(oxpy_function *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->python);
    return 0;
}

static void function_dealloc(oxpy_function *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->python);
    Py_XDECREF(self->name);
    Py_XDECREF(self->parameters);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *function_get(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(owner)) {
    bool binds = instance && instance != Py_None && Py_IS_TYPE(self, method_type);
    return binds ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *qualified_name(oxpy_function *self, void *Py_UNUSED(unused)) {
    return PyUnicode_FromFormat(Py_IS_TYPE(self, method_type) ? "Tensor.%U" : "%U", self->name);
}

static PyObject *function_repr(oxpy_function *self) {
    return PyUnicode_FromFormat(Py_IS_TYPE(self, method_type) ? "oxtrace.Tensor.%U" : "oxtrace.%U",
                                self->name);
}

static PyObject *get_module(PyObject *Py_UNUSED(self), void *Py_UNUSED(closure)) {
    return PyUnicode_FromString("oxtrace");
}

static PyObject *get_is_method(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(Py_IS_TYPE(self, method_type));
}

static PyObject *describe(PyObject *self, void *function) {
    return oxpy_call_python(function, &self, 1, NULL);
}

static PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(oxpy_function, call), READONLY, NULL},
    {"__name__", T_OBJECT, offsetof(oxpy_function, name), READONLY, NULL},
    {"_python", T_OBJECT, offsetof(oxpy_function, python), READONLY, NULL},
    {"_parameters", T_OBJECT, offsetof(oxpy_function, parameters), READONLY, NULL},
    {"_required", T_INT, offsetof(oxpy_function, required), READONLY, NULL},
    {"_positional", T_INT, offsetof(oxpy_function, positional), READONLY, NULL},
    {"_collects", T_BOOL, offsetof(oxpy_function, collects), READONLY, NULL},
    {"_in_place", T_BOOL, offsetof(oxpy_function, in_place), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"__signature__", describe, NULL, NULL, "function_signature"},
    {"__doc__", describe, NULL, NULL, "function_docstring"},
    {"__module__", get_module, NULL, NULL, NULL},
    {"_is_method", get_is_method, NULL, NULL, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"_variant", OXPY_METHOD(function_variant), METH_VARARGS, NULL},
    {"__reduce__", OXPY_METHOD(qualified_name), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, function_new},           {Py_tp_dealloc, function_dealloc},
    {Py_tp_traverse, function_traverse}, {Py_tp_call, PyVectorcall_Call},
    {Py_tp_repr, function_repr},         {Py_tp_members, members},
    {Py_tp_getset, properties},          {Py_tp_methods, methods},
    {Py_tp_descr_get, function_get},     {0},
};

#define FLAGS \
    (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE)
static PyType_Spec function_spec = {"oxtrace._core.Function", sizeof(oxpy_function), 0, FLAGS, slots};
static PyType_Spec method_spec = {"oxtrace._core.Method", sizeof(oxpy_function), 0,
                                  FLAGS | Py_TPFLAGS_METHOD_DESCRIPTOR, slots};

// A tuple of the names, less a leading star.
static PyObject *interned(const char *const *names, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) {
        PyObject *name = PyUnicode_InternFromString(names[i] + (names[i][0] == '*'));
        if (name)
            PyTuple_SET_ITEM(tuple, i, name);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *make_lowered(const ox_tensor_function *lowering) {
    oxpy_function model = {
        .lowering = lowering, .required = lowering->required, .relation = lowering->relation};
    Py_ssize_t count = 0;
    for (; count < OX_MAX_PARAMETERS && lowering->parameters[count]; count++) {
        model.positional += !model.collects;
        if (lowering->parameters[count][0] == '*')
            model.collects = true;
    }
    model.parameters = interned(lowering->parameters, count);
    PyObject *name = model.parameters ? PyUnicode_InternFromString(lowering->name) : NULL;
    PyObject *function = name ? make_function(function_type, name, &model) : NULL;
    Py_XDECREF(name);
    Py_XDECREF(model.parameters);
    return function;
}

// These say where or how PyTorch keeps a tensor, which a graph leaves to its runtime.
static PyObject *ignored_keywords(void) {
    static const char *const names[] = {"device",     "layout",        "memory_format", "non_blocking",
                                        "pin_memory", "requires_grad", "sparse_grad"};
    return interned(names, OX_COUNT(names));
}

bool oxpy_add_function_types(PyObject *module) {
    if (!function_type)
        function_type = (PyTypeObject *)PyType_FromSpec(&function_spec);
    if (function_type && !method_type)
        method_type = (PyTypeObject *)PyType_FromSpec(&method_spec);
    if (method_type && !oxpy_ignored_keywords)
        oxpy_ignored_keywords = ignored_keywords();
    PyObject *lowered = oxpy_ignored_keywords ? PyDict_New() : NULL;
    bool ok = lowered && PyModule_AddType(module, function_type) == 0 &&
              PyModule_AddObjectRef(module, "IGNORED_KEYWORDS", oxpy_ignored_keywords) == 0;
    for (const ox_tensor_function *lowering = ox_tensor_functions; ok && lowering->name; lowering++) {
        PyObject *function = make_lowered(lowering);
        ok = function && PyDict_SetItemString(lowered, lowering->name, function) == 0;
        Py_XDECREF(function);
    }
    ok = ok && PyModule_AddObjectRef(module, "LOWERED", lowered) == 0;
    Py_XDECREF(lowered);
    return ok;
}
