// Calls a Function: binds the arguments, and hands them to its lowering in C or in Python.
#include "py/data/nest.h"
#include "py/tensor/object.h"

PyObject *oxpy_ignored_keywords;

// What position_of gives for a keyword that is no parameter.
enum { UNKNOWN = -1, IGNORED = -2 };

static Py_ssize_t position_of(const oxpy_function *self, PyObject *keyword) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(self->parameters); i++)
        if (PyTuple_GET_ITEM(self->parameters, i) == keyword)
            return i;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(oxpy_ignored_keywords); i++)
        if (PyTuple_GET_ITEM(oxpy_ignored_keywords, i) == keyword)
            return IGNORED;
    // NumPy's two are common enough to be known here.
    for (Py_ssize_t i = 0; self->lowering && i < PyTuple_GET_SIZE(self->parameters); i++) {
        const char *own = self->lowering->parameters[i];
        const char *numpy = strcmp(own, "dim") == 0       ? "axis"
                            : strcmp(own, "keepdim") == 0 ? "keepdims"
                                                          : NULL;
        if (numpy && PyUnicode_CompareWithASCIIString(keyword, numpy) == 0)
            return i;
    }
    return UNKNOWN;
}

// For other spellings of keywords, for overloads, and for the message about a call that fits none.
static PyObject *respell(oxpy_function *self, PyObject *const *args, size_t positional, PyObject *keywords) {
    return oxpy_delegate((PyObject *)self, "call_respelled", args, positional, keywords);
}

static PyObject *call_lowering(oxpy_function *self, oxpy_graph *graph, PyObject *const *args,
                               size_t positional, PyObject *keywords, bool stores) {
    PyObject *bound[OX_MAX_PARAMETERS] = {0};
    size_t used = positional < (size_t)self->positional ? positional : (size_t)self->positional;
    size_t last = positional > used ? used - 1 : OX_MAX_PARAMETERS; // the one that would collect the rest
    bool fits = positional == used || self->collects;
    for (size_t i = 0; i < used; i++)
        bound[i] = args[i];
    for (Py_ssize_t i = 0; fits && keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        Py_ssize_t position = position_of(self, PyTuple_GET_ITEM(keywords, i));
        if (position == IGNORED)
            continue;
        fits = position != UNKNOWN && !bound[position];
        if (fits) {
            bound[position] = args[positional + (size_t)i];
            used = (size_t)position >= used ? (size_t)position + 1 : used;
        }
    }
    for (int i = 0; i < self->required; i++)
        fits &= bound[i] != NULL;
    if (OX_UNLIKELY(!fits))
        return respell(self, args, positional, keywords);
    if (last >= OX_MAX_PARAMETERS)
        return oxpy_lower(graph, self->lowering, bound, used, stores);
    PyObject *items = bound[last] = PyTuple_New((Py_ssize_t)(positional - last));
    for (size_t i = last; items && i < positional; i++)
        PyTuple_SET_ITEM(items, (Py_ssize_t)(i - last), Py_NewRef(args[i]));
    PyObject *result = items ? oxpy_lower(graph, self->lowering, bound, used, stores) : NULL;
    Py_XDECREF(items);
    return result;
}

static PyObject *call_python(oxpy_function *self, oxpy_graph *graph, PyObject *const *args, size_t positional,
                             PyObject *keywords, bool stores) {
    for (size_t i = positional + (keywords ? (size_t)PyTuple_GET_SIZE(keywords) : 0); i--;)
        if (!oxpy_is_tensor(args[i]) && !oxpy_check_nest(args[i]))
            return NULL;
    bool fits = !self->required || (positional && oxpy_is_tensor(args[0]));
    for (Py_ssize_t i = 0; fits && keywords && i < PyTuple_GET_SIZE(keywords); i++)
        fits = position_of(self, PyTuple_GET_ITEM(keywords, i)) >= 0;
    if (!fits)
        return respell(self, args, positional, keywords);
    graph->open_lowerings++;
    PyObject *result = PyObject_Vectorcall(self->python, args, positional, keywords);
    graph->open_lowerings--;
    if (!result || !oxpy_is_tensor(result) || self->relation >= OX_GIVES_CAST)
        return result;
    // It is a copy in PyTorch, even if the lowering had nothing to do but return a view or its argument.
    ox_id value = oxpy_tensor_value(graph, (oxpy_tensor *)result);
    Py_DECREF(result);
    if (stores)
        return oxpy_tensor_value(graph, (oxpy_tensor *)args[0]) ? oxpy_store_result(args[0], value) : NULL;
    return oxpy_wrap_result(graph, value, self->relation, args, positional);
}

// Whether a write to a view of it would have to reach a parameter, an array or a torch tensor.
static bool has_memory(PyObject *object) {
    // Nobody could see a write to a temporary. From Python 3.14, a variable may have one reference too.
    if (PyArray_Check(object))
        return Py_REFCNT(object) > 1 || PyArray_BASE((PyArrayObject *)object) || Py_Version >= 0x030E0000;
    PyObject *type = (PyObject *)Py_TYPE(object);
    return !PyList_CheckExact(object) && !PyTuple_CheckExact(object) &&
           (PyObject_HasAttr(type, oxpy.tensor_protocol) || PyObject_HasAttrString(type, "__dlpack__"));
}

PyObject *oxpy_retry_as_complex(PyObject *result, const char *name, PyObject *const *args, size_t positional,
                                PyObject *keywords) {
    if (!result && !PyErr_ExceptionMatches(oxpy.errors[OX_E_TRACE]))
        return NULL;
    PyObject *type;
    PyObject *error;
    PyObject *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *text = PyUnicode_FromString(name);
    PyObject *lowered = text ? oxpy_delegate(text, "retry_as_complex", args, positional, keywords) : NULL;
    Py_XDECREF(text);
    if (lowered == Py_NotImplemented) {
        Py_DECREF(lowered);
        PyErr_Restore(type, error, traceback);
        return result;
    }
    Py_XDECREF(result);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return lowered;
}

static inline PyObject *call_in_trace(oxpy_function *self, oxpy_graph *graph, PyObject *const *args,
                                      size_t positional, PyObject *keywords) {
    PyObject *object = (PyObject *)self;
    if (self->in_place && !(positional && oxpy_is_tensor(args[0])))
        return PyErr_Format(oxpy.errors[OX_E_ARGUMENT], "%U can change only a Tensor in place", self->name);
    if (self->relation >= OX_GIVES_CAST && positional && !oxpy_is_tensor(args[0]) && has_memory(args[0]))
        return oxpy_delegate(object, "call_on_own_tensor", args, positional, keywords);
    if (positional == 2 && self->lowering && self->lowering->lower == ox_tensor_einsum) // it may give a view
        return oxpy_delegate(object, "einsum_of_one", args, positional, keywords);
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

PyObject *oxpy_function_call(PyObject *object, PyObject *const *args, size_t flags, PyObject *keywords) {
    oxpy_function *self = (oxpy_function *)object;
    size_t positional = (size_t)PyVectorcall_NARGS(flags);
    oxpy_graph *graph = oxpy_active();
    if (OX_UNLIKELY(!graph))
        return oxpy_delegate(object, "call_untraced", args, positional, keywords);
    PyObject *result = call_in_trace(self, graph, args, positional, keywords);
    bool made_complex = // as `zeros` does for such a `dtype`
        keywords && result && oxpy_is_tensor(result) &&
        ox_dtypes[oxpy_tensor_type((oxpy_tensor *)result)->dtype].category == OX_IS_COMPLEX;
    const char *name = OX_UNLIKELY(!result || made_complex) ? PyUnicode_AsUTF8(self->name) : NULL;
    return name ? oxpy_retry_as_complex(result, name, args, positional, keywords) : result;
}
