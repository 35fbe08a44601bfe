// The methods that only describe a tensor, and what the lowerings that are written in Python need.
#include "py/tensor/object.h"

static const ox_type *ranked_type(const oxpy_call *call, PyObject *self) {
    ox_operand operand = ox_arg(((oxpy_tensor *)self)->value);
    return ox_tensor_ranked(call->g, &operand, &operand.id);
}

static PyObject *size(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (count + named > 1 ||
        (named && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, 0), "dim")))
        return PyErr_Format(oxpy.errors[OX_E_ARGUMENT], "size takes only `dim`");
    oxpy_call call = oxpy_begin_on(((oxpy_tensor *)self)->graph);
    const ox_type *type = ranked_type(&call, self);
    ox_operand dim;
    if (!type || count + named == 0 || args[0] == Py_None) {
        ox_use_sizes(call.g, ((oxpy_tensor *)self)->value, OX_ALL_AXES);
        return oxpy_end(&call, type ? oxpy_shape(call.graph, type) : NULL);
    }
    if (!oxpy_operand(call.graph, args[0], &dim))
        return oxpy_end(&call, NULL);
    int axis = type->rank ? ox_tensor_axis(call.g, &dim, type->rank)
                          : ox_fail(&call.g->error, OX_E_INDEX, "a scalar has no dims");
    if (call.g->error.status)
        return oxpy_end(&call, NULL);
    ox_use_sizes(call.g, ((oxpy_tensor *)self)->value, ox_axis_bit(axis));
    return oxpy_end(&call, oxpy_wrap_sym(call.graph, type->dims[axis]));
}

static PyObject *rank(PyObject *self, PyObject *Py_UNUSED(unused)) {
    oxpy_call call = oxpy_begin_on(((oxpy_tensor *)self)->graph);
    const ox_type *type = ranked_type(&call, self);
    return oxpy_end(&call, type ? PyLong_FromLong(type->rank) : NULL);
}

static PyObject *numel(PyObject *self, PyObject *Py_UNUSED(unused)) {
    oxpy_call call = oxpy_begin_on(((oxpy_tensor *)self)->graph);
    const ox_type *type = ranked_type(&call, self);
    ox_use_sizes(call.g, ((oxpy_tensor *)self)->value, OX_ALL_AXES);
    return oxpy_end(&call, type ? oxpy_wrap_sym(call.graph, ox_type_size(call.g, type)) : NULL);
}

#define WITH_KEYWORDS(name, doc) {#name, OXPY_METHOD(name), METH_FASTCALL | METH_KEYWORDS, doc}

static PyObject *numpy(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return oxpy_call_python("numpy", &self, 1, NULL);
}

PyMethodDef oxpy_tensor_methods[] = {
    {"numpy", numpy, METH_NOARGS, "numpy($self, /)\n--\n\nThe value on the examples of the inputs."},
    WITH_KEYWORDS(size, "size($self, /, dim=None)\n--\n\nThe shape, or the size of one dim."),
    {"contiguous", OXPY_METHOD(oxpy_tensor_make_contiguous), METH_FASTCALL | METH_KEYWORDS,
     "contiguous($self, /, memory_format=None)\n--\n\nThe tensor itself where PyTorch's is contiguous, else "
     "a copy. Records nothing."},
    {"to", OXPY_METHOD(oxpy_tensor_to), METH_FASTCALL | METH_KEYWORDS,
     "to($self, /, *args, **kwargs)\n--\n\nCasts to a dtype or a tensor's; a device is ignored."},
    {"dim", rank, METH_NOARGS, "dim($self, /)\n--\n\nThe rank."},
    {"numel", numel, METH_NOARGS, "numel($self, /)\n--\n\nThe number of elements, an int or a Dim."},
    {"item", oxpy_tensor_item, METH_NOARGS,
     "item($self, /)\n--\n\nThe only element, as a number or a Dim. Raises if it is not known while "
     "tracing."},
    {"__array__", OXPY_METHOD(oxpy_tensor_array), METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

// as_integer(object): an int or a Dim.
static PyObject *as_integer(PyObject *Py_UNUSED(module), PyObject *object) {
    oxpy_call call;
    ox_operand operand;
    if (PyLong_CheckExact(object))
        return Py_NewRef(object);
    if (!oxpy_begin(&call, "Reading a size"))
        return NULL;
    bool ok = oxpy_operand(call.graph, object, &operand);
    return oxpy_end(&call, ok ? oxpy_wrap_sym(call.graph, ox_tensor_integer(call.g, &operand)) : NULL);
}

// as_shape(object): a tuple of int and Dim.
static PyObject *as_shape(PyObject *Py_UNUSED(module), PyObject *object) {
    oxpy_call call;
    ox_operand operand;
    ox_shape shape;
    if (!oxpy_begin(&call, "Reading a shape"))
        return NULL;
    if (!oxpy_operand(call.graph, object, &operand) || !ox_tensor_sizes(call.g, &operand, &shape))
        return oxpy_end(&call, NULL);
    return oxpy_end(&call, oxpy_shape(call.graph, ox_type_tensor(call.g, OX_INT64, shape.rank, shape.dims)));
}

// result_type(*operands)
static PyObject *result_type(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    if (!oxpy_begin(&call, "Promoting dtypes"))
        return NULL;
    ox_operand *operands = ox_arena_array(&call.g->scratch, ox_operand, count + 1);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!operands || !oxpy_operand(call.graph, args[i], &operands[i]))
            return oxpy_end(&call, NULL);
    ox_dtype dtype = ox_tensor_operands(call.g, operands, (size_t)count, operands);
    return oxpy_end(&call, Py_XNewRef(oxpy_numpy_dtype(dtype)));
}

// possible_alias(tensor, source): the same value; after a write to one of the two, using the other raises.
static PyObject *possible_alias(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    if (!oxpy_expect_arguments(count, 2) || !oxpy_begin(&call, "Making a view"))
        return NULL;
    PyObject *result = oxpy_wrap(call.graph, oxpy_value(call.graph, args[0]));
    if (result && oxpy_is_tensor(args[1]) && oxpy_tensor_value(call.graph, (oxpy_tensor *)args[1]))
        oxpy_tensor_mark_possible_alias((oxpy_tensor *)result, (oxpy_tensor *)args[1]);
    return oxpy_end(&call, result);
}

// atomically(function, *args, **kwargs): takes back the function's nodes if it raises.
static PyObject *atomically(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords) {
    oxpy_call call;
    if ((count == 0 && !oxpy_expect_arguments(count, 1)) || !oxpy_begin(&call, "A lowering"))
        return NULL;
    return oxpy_end(&call, PyObject_Vectorcall(args[0], args + 1, (size_t)count - 1, keywords));
}

PyMethodDef oxpy_tensor_functions[] = {
    {"tracked_elements", oxpy_tensor_elements, METH_O, NULL},
    {"as_integer", as_integer, METH_O, NULL},
    {"as_shape", as_shape, METH_O, NULL},
    OXPY_FAST("result_type", result_type),
    OXPY_FAST("possible_alias", possible_alias),
    WITH_KEYWORDS(atomically, NULL),
    {0},
};
