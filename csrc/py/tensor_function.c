// The callable behind `oxtrace.softmax` and `Tensor.softmax`, whether it is lowered in C or in Python. A
// Method differs from a Function only in that it binds, and needs a trace.
#include "py/tensor.h"

#include <structmember.h>

#include "py/nest.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    const ox_tensor_function *lowering; // or else ...
    PyObject *python;
    PyObject *name;
    PyObject *parameters; // a tuple of interned names
    int required;
    int relation;
    char in_place;
} function_object;

static PyTypeObject *function_type, *method_type;

static Py_ssize_t position_of(const function_object *self, PyObject *keyword) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(self->parameters); i++)
        if (PyTuple_GET_ITEM(self->parameters, i) == keyword)
            return i;
    // NumPy's two are common enough to be known here.
    for (Py_ssize_t i = 0; self->lowering && i < PyTuple_GET_SIZE(self->parameters); i++) {
        const char *own = self->lowering->parameters[i];
        const char *numpy = strcmp(own, "dim") == 0       ? "axis"
                            : strcmp(own, "keepdim") == 0 ? "keepdims"
                                                          : NULL;
        if (numpy && PyUnicode_CompareWithASCIIString(keyword, numpy) == 0)
            return i;
    }
    return -1;
}

// For other spellings of keywords, for overloads, and for the message about a call that fits none.
static PyObject *respell(function_object *self, PyObject *const *args, size_t positional,
                         PyObject *keywords) {
    return oxpy_delegate((PyObject *)self, "_tensor.spelling", "call_respelled", args, positional, keywords);
}

static PyObject *call_lowering(function_object *self, oxpy_graph *graph, PyObject *const *args,
                               size_t positional, PyObject *keywords, bool stores) {
    size_t count = (size_t)PyTuple_GET_SIZE(self->parameters);
    bool collects = positional > count && self->lowering->parameters[count - 1][0] == '*';
    PyObject *bound[OX_MAX_PARAMETERS] = {0};
    size_t used = positional < count ? positional : count;
    bool fits = positional <= count || collects;
    for (size_t i = 0; i < used; i++)
        bound[i] = args[i];
    for (Py_ssize_t i = 0; fits && keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        Py_ssize_t position = position_of(self, PyTuple_GET_ITEM(keywords, i));
        fits = position >= 0 && !bound[position];
        if (fits) {
            bound[position] = args[positional + (size_t)i];
            used = (size_t)position >= used ? (size_t)position + 1 : used;
        }
    }
    for (int i = 0; i < self->required; i++)
        fits &= bound[i] != NULL;
    if (OX_UNLIKELY(!fits))
        return respell(self, args, positional, keywords);
    if (!collects)
        return oxpy_lower(graph, self->lowering, bound, used, stores);
    PyObject *items = PyTuple_New((Py_ssize_t)(positional - count + 1));
    for (size_t i = count - 1; items && i < positional; i++)
        PyTuple_SET_ITEM(items, (Py_ssize_t)(i - count + 1), Py_NewRef(args[i]));
    bound[count - 1] = items;
    PyObject *result = items ? oxpy_lower(graph, self->lowering, bound, used, stores) : NULL;
    Py_XDECREF(items);
    return result;
}

static PyObject *call_python(function_object *self, oxpy_graph *graph, PyObject *const *args,
                             size_t positional, PyObject *keywords, bool stores) {
    for (size_t i = positional + (keywords ? (size_t)PyTuple_GET_SIZE(keywords) : 0); i--;)
        if (!oxpy_is_tensor(args[i]) && !oxpy_check_nest(args[i]))
            return NULL;
    bool fits = !self->required || (positional && oxpy_is_tensor(args[0]));
    for (Py_ssize_t i = 0; fits && keywords && i < PyTuple_GET_SIZE(keywords); i++)
        fits = position_of(self, PyTuple_GET_ITEM(keywords, i)) >= 0;
    if (!fits)
        return respell(self, args, positional, keywords);
    PyObject *result = PyObject_Vectorcall(self->python, args, positional, keywords);
    if (!result || !oxpy_is_tensor(result) || self->relation >= OX_GIVES_CAST)
        return result;
    // It is a copy in PyTorch, even if the lowering had nothing to do but return a view or its argument.
    ox_id value = oxpy_tensor_value(graph, (oxpy_tensor *)result);
    Py_DECREF(result);
    if (stores)
        return oxpy_tensor_value(graph, (oxpy_tensor *)args[0]) ? oxpy_store_result(args[0], value) : NULL;
    return oxpy_wrap_result(graph, value, self->relation, args, positional);
}

static PyObject *function_call(PyObject *object, PyObject *const *args, size_t flags, PyObject *keywords) {
    function_object *self = (function_object *)object;
    size_t positional = (size_t)PyVectorcall_NARGS(flags);
    oxpy_graph *graph = oxpy_active();
    if (OX_UNLIKELY(!graph))
        return oxpy_delegate((PyObject *)self, "_tensor.spelling", "call_untraced", args, positional,
                             keywords);
    if (self->in_place && !(positional && oxpy_is_tensor(args[0])))
        return PyErr_Format(oxpy.errors[OX_E_ARGUMENT], "%U can change only a Tensor in place", self->name);
    oxpy_call call = oxpy_begin_on(graph);
    bool reshapes = self->in_place && self->relation >= OX_GIVES_VIEW;
    PyObject *result = (self->python ? call_python : call_lowering)(self, graph, args, positional, keywords,
                                                                    self->in_place && !reshapes);
    if (reshapes && result && result != args[0] && oxpy_is_tensor(result))
        Py_SETREF(result, oxpy_tensor_become((oxpy_tensor *)args[0], (oxpy_tensor *)result)
                              ? Py_NewRef(args[0])
                              : NULL);
    return oxpy_end(&call, result);
}

// A new object of that type, with the name and otherwise like `model`.
static PyObject *make_function(PyTypeObject *type, PyObject *name, const function_object *model) {
    function_object *self = (function_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->call = function_call;
    self->lowering = model->lowering;
    self->python = Py_XNewRef(model->python);
    self->name = Py_NewRef(name);
    self->parameters = Py_NewRef(model->parameters);
    self->required = model->required;
    self->relation = model->relation;
    self->in_place = model->in_place;
    return (PyObject *)self;
}

// Function(name, lowering, parameters, relation, whether the first argument is to be a Tensor)
static PyObject *function_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    function_object model = {0};
    PyObject *name;
    if (!PyArg_ParseTuple(args, "UOO!ip", &name, &model.python, &PyTuple_Type, &model.parameters,
                          &model.relation, &model.required))
        return NULL;
    if (model.relation < OX_GIVES_NEW || model.relation > OX_GIVES_VIEW)
        return PyErr_Format(PyExc_ValueError, "there is no relation %d", model.relation);
    return make_function(type, name, &model);
}

// _variant(name, is_method, in_place)
static PyObject *function_variant(function_object *self, PyObject *args) {
    function_object model = *self;
    PyObject *name;
    int is_method;
    int in_place;
    if (!PyArg_ParseTuple(args, "Upp", &name, &is_method, &in_place))
        return NULL;
    model.in_place = (char)in_place;
    return make_function(is_method ? method_type : function_type, name, &model);
}

static int function_traverse(function_object *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->python);
    return 0;
}

static void function_dealloc(function_object *self) {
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

static PyObject *qualified_name(function_object *self, void *Py_UNUSED(unused)) {
    return PyUnicode_FromFormat(Py_IS_TYPE(self, method_type) ? "Tensor.%U" : "%U", self->name);
}

static PyObject *function_repr(function_object *self) {
    return PyUnicode_FromFormat(Py_IS_TYPE(self, method_type) ? "oxtrace.Tensor.%U" : "oxtrace.%U",
                                self->name);
}

static PyObject *get_module(PyObject *Py_UNUSED(self), void *Py_UNUSED(closure)) {
    return PyUnicode_FromString("oxtrace");
}

static PyObject *get_is_method(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(Py_IS_TYPE(self, method_type));
}

static PyObject *get_collects(function_object *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(self->lowering &&
                           self->lowering->parameters[PyTuple_GET_SIZE(self->parameters) - 1][0] == '*');
}

static PyObject *describe(PyObject *self, void *function) {
    return oxpy_call_python("_tensor.spelling", function, &self, 1, NULL);
}

static PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(function_object, call), READONLY, NULL},
    {"__name__", T_OBJECT, offsetof(function_object, name), READONLY, NULL},
    {"_python", T_OBJECT, offsetof(function_object, python), READONLY, NULL},
    {"_parameters", T_OBJECT, offsetof(function_object, parameters), READONLY, NULL},
    {"_required", T_INT, offsetof(function_object, required), READONLY, NULL},
    {"_in_place", T_BOOL, offsetof(function_object, in_place), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"__signature__", describe, NULL, NULL, "signature"},  {"__doc__", describe, NULL, NULL, "docstring"},
    {"__module__", get_module, NULL, NULL, NULL},          {"_is_method", get_is_method, NULL, NULL, NULL},
    {"_collects", (getter)get_collects, NULL, NULL, NULL}, {0},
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
static PyType_Spec function_spec = {"oxtrace._core.Function", sizeof(function_object), 0, FLAGS, slots};
static PyType_Spec method_spec = {"oxtrace._core.Method", sizeof(function_object), 0,
                                  FLAGS | Py_TPFLAGS_METHOD_DESCRIPTOR, slots};

static PyObject *make_lowered(const ox_tensor_function *lowering) {
    Py_ssize_t count = 0;
    while (count < OX_MAX_PARAMETERS && lowering->parameters[count])
        count++;
    function_object model = {.lowering = lowering,
                             .parameters = PyTuple_New(count),
                             .required = lowering->required,
                             .relation = lowering->relation};
    for (Py_ssize_t i = 0; model.parameters && i < count; i++) {
        PyObject *name =
            PyUnicode_InternFromString(lowering->parameters[i] + (lowering->parameters[i][0] == '*'));
        if (name)
            PyTuple_SET_ITEM(model.parameters, i, name);
        else
            Py_CLEAR(model.parameters);
    }
    PyObject *name = model.parameters ? PyUnicode_InternFromString(lowering->name) : NULL;
    PyObject *function = name ? make_function(function_type, name, &model) : NULL;
    Py_XDECREF(name);
    Py_XDECREF(model.parameters);
    return function;
}

bool oxpy_add_function_types(PyObject *module) {
    if (!function_type)
        function_type = (PyTypeObject *)PyType_FromSpec(&function_spec);
    if (function_type && !method_type)
        method_type = (PyTypeObject *)PyType_FromSpec(&method_spec);
    PyObject *lowered = method_type ? PyDict_New() : NULL;
    bool ok = lowered && PyModule_AddType(module, function_type) == 0;
    for (const ox_tensor_function *lowering = ox_tensor_functions; ok && lowering->name; lowering++) {
        PyObject *function = make_lowered(lowering);
        ok = function && PyDict_SetItemString(lowered, lowering->name, function) == 0;
        Py_XDECREF(function);
    }
    ok = ok && PyModule_AddObjectRef(module, "LOWERED", lowered) == 0;
    Py_XDECREF(lowered);
    return ok;
}
