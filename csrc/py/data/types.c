// Dtypes, shapes and whole types, between their Python and their C forms.
#include "py/data/nest.h"

enum { DEEPEST_TYPE = 8 };

static ox_dtype dtype_named(const char *name) {
    for (ox_dtype dtype = 1; dtype < OX_DTYPE_COUNT; dtype++)
        if (strcmp(ox_dtypes[dtype].name, name) == 0)
            return dtype;
    return OX_UNDEFINED;
}

static ox_dtype remembered(PyObject *key) {
    PyObject *number = Py_TYPE(key)->tp_hash == PyObject_HashNotImplemented || PyTuple_Check(key)
                           ? NULL
                           : PyDict_GetItemWithError(oxpy.dtype_numbers, key);
    return number ? (ox_dtype)PyLong_AsLong(number) : OX_UNDEFINED;
}

ox_dtype oxpy_dtype_of_descr(PyArray_Descr *descr) {
    int number = descr->type_num;
    bool is_text = PyTypeNum_ISSTRING(number) || number == NPY_OBJECT || number == NPY_VSTRING;
    return is_text ? OX_STRING
                   : oxpy_dtype(PyTypeNum_ISUSERDEF(number) || PyTypeNum_ISNUMBER(number)
                                    ? (PyObject *)descr->typeobj
                                    : (PyObject *)descr);
}

ox_dtype oxpy_dtype(PyObject *object) {
    if (PyArray_DescrCheck(object) && PyTypeNum_ISNUMBER(((PyArray_Descr *)object)->type_num))
        object = (PyObject *)((PyArray_Descr *)object)->typeobj;
    ox_dtype dtype = OX_UNDEFINED;
    if (PyLong_Check(object) && !PyBool_Check(object)) {
        int overflow;
        long number = PyLong_AsLongAndOverflow(object, &overflow);
        dtype = number > 0 && number < OX_DTYPE_COUNT ? (ox_dtype)number : OX_UNDEFINED;
    } else if (!Py_IS_TYPE(object, oxpy.dim_type)) {
        dtype = remembered(object);
    }
    if (dtype || PyErr_Occurred() || !oxpy_check_nest(object))
        return dtype;
    PyObject *name = oxpy_call_python("dtype_name", &object, 1, NULL);
    ox_bytes text;
    if (name && oxpy_text(name, "a dtype's name", &text) && !(dtype = dtype_named(text.data)))
        PyErr_Format(oxpy.errors[OX_E_DTYPE], "ONNX has no dtype %R", object);
    Py_XDECREF(name);
    // There are only so many classes and torch dtypes, but no end of ways to spell a string dtype.
    if (!dtype || dtype == OX_STRING || PyNumber_Check(object))
        return dtype;
    PyObject *number = PyLong_FromLong(dtype);
    if (!number || PyDict_SetItem(oxpy.dtype_numbers, object, number) < 0)
        dtype = OX_UNDEFINED;
    Py_XDECREF(number);
    return dtype;
}

PyObject *oxpy_numpy_dtype(ox_dtype dtype) {
    if (!dtype)
        return Py_None;
    if (!oxpy.dtypes[dtype]) {
        PyObject *name = PyUnicode_FromString(ox_dtypes[dtype].name);
        PyObject *made = name ? oxpy_call_python("numpy_dtype", &name, 1, NULL) : NULL;
        Py_XDECREF(name);
        if (!made)
            return NULL;
        oxpy.dtypes[dtype] = made;
    }
    return oxpy.dtypes[dtype];
}

static bool read_dim(oxpy_graph *graph, PyObject *object, ox_sym *dim) {
    ox_graph *g = &graph->g;
    ox_bytes text;
    if (object == Py_None) {
        *dim = OX_UNKNOWN;
        return true;
    }
    if (Py_IS_TYPE(object, oxpy.dim_type)) {
        *dim = oxpy_import_dim(graph, (oxpy_dim *)object);
    } else if (PyUnicode_Check(object)) {
        if (!oxpy_text(object, "a dim", &text))
            return false;
        if (!text.size || strlen(text.data) != text.size)
            return ox_fail(&g->error, OX_E_SHAPE, "a dim's name must not be empty or hold a NUL character");
        *dim = ox_sym_parse(&g->syms, text.data, text.size);
    } else if (PyIndex_Check(object) && !PyBool_Check(object)) {
        Py_ssize_t size = PyNumber_AsSsize_t(object, oxpy.errors[OX_E_SHAPE]);
        if (size == -1 && PyErr_Occurred())
            return false;
        if (size < 0)
            return ox_fail(&g->error, OX_E_SHAPE,
                           "a size cannot be %zd; for one that varies, give a name or None", size);
        *dim = size;
    } else {
        return ox_fail(&g->error, OX_E_ARGUMENT, "a dim is an int, a name, a Dim or None, not %s",
                       Py_TYPE(object)->tp_name);
    }
    if (ox_sym_is_below(&g->syms, *dim, 0))
        return ox_fail(&g->error, OX_E_SHAPE, "the size %s is negative", ox_sym_text(g, *dim));
    return !g->error.status;
}

static bool read_shape(oxpy_graph *graph, PyObject *object, ox_shape *shape) {
    shape->rank = OX_NO_RANK;
    if (object == Py_None)
        return true;
    if (PyUnicode_Check(object) || PyBytes_Check(object) || !PySequence_Check(object))
        return ox_fail(&graph->g.error, OX_E_ARGUMENT, "a shape is a list or a tuple, not %s",
                       Py_TYPE(object)->tp_name);
    Py_ssize_t rank = PySequence_Size(object);
    if (rank > OX_MAX_RANK)
        return ox_fail(&graph->g.error, OX_E_SHAPE, "rank %zd is past the limit of %d", rank, OX_MAX_RANK);
    bool ok = rank >= 0;
    for (shape->rank = 0; ok && shape->rank < rank; shape->rank++) {
        PyObject *item = PySequence_GetItem(object, shape->rank);
        ok = item && read_dim(graph, item, &shape->dims[shape->rank]);
        Py_XDECREF(item);
    }
    return ok;
}

static const ox_type *read_tensor_type(oxpy_graph *graph, PyObject *dtype_object, PyObject *shape_object) {
    ox_dtype dtype = dtype_object == Py_None ? OX_UNDEFINED : oxpy_dtype(dtype_object);
    ox_shape shape;
    if ((!dtype && dtype_object != Py_None) || !read_shape(graph, shape_object, &shape))
        return NULL;
    return ox_type_tensor(&graph->g, dtype, shape.rank, shape.dims);
}

static const char *const kind_names[] = {
    [OX_TYPE_UNKNOWN] = "unknown",   [OX_TYPE_TENSOR] = "tensor", [OX_TYPE_SEQUENCE] = "sequence",
    [OX_TYPE_OPTIONAL] = "optional", [OX_TYPE_MAP] = "map",       [OX_TYPE_SPARSE] = "sparse",
};

enum { KIND_FIELD, DTYPE_FIELD, SHAPE_FIELD, ELEMENT_FIELD, FIELD_COUNT };

static const ox_type *read_value_type(oxpy_graph *graph, PyObject *object, int depth) {
    ox_graph *g = &graph->g;
    ox_bytes kind_name = {"", 0};
    if (Py_IS_TYPE(object, oxpy.value_type) && PyTuple_GET_SIZE(object) == FIELD_COUNT &&
        depth < DEEPEST_TYPE && !oxpy_text(PyTuple_GET_ITEM(object, KIND_FIELD), "a type's kind", &kind_name))
        return NULL;
    uint32_t kind = 0;
    while (kind < OX_COUNT(kind_names) && strcmp(kind_names[kind], kind_name.data) != 0)
        kind++;
    if (kind == OX_COUNT(kind_names)) {
        ox_fail(&g->error, OX_E_DTYPE, "expected a ValueType of a known kind, at most %d deep", DEEPEST_TYPE);
        return NULL;
    }
    const ox_type *own =
        read_tensor_type(graph, PyTuple_GET_ITEM(object, DTYPE_FIELD), PyTuple_GET_ITEM(object, SHAPE_FIELD));
    if (!own || kind == OX_TYPE_TENSOR)
        return own;
    if (kind == OX_TYPE_UNKNOWN || kind == OX_TYPE_SPARSE)
        return kind == OX_TYPE_UNKNOWN ? g->unknown_type
                                       : ox_type_sparse(g, own->dtype, own->rank, own->dims);
    const ox_type *element = read_value_type(graph, PyTuple_GET_ITEM(object, ELEMENT_FIELD), depth + 1);
    return element ? ox_type_container(g, kind, kind == OX_TYPE_MAP ? own->dtype : OX_UNDEFINED, element)
                   : NULL;
}

const ox_type *oxpy_type(oxpy_graph *graph, PyObject *dtype, PyObject *shape) {
    if (!Py_IS_TYPE(dtype, oxpy.value_type))
        return read_tensor_type(graph, dtype, shape);
    if (shape == Py_None)
        return read_value_type(graph, dtype, 0);
    ox_fail(&graph->g.error, OX_E_ARGUMENT, "a ValueType has its own shape; give no other");
    return NULL;
}

PyObject *oxpy_shape(oxpy_graph *graph, const ox_type *type) {
    if (type->rank == OX_NO_RANK)
        Py_RETURN_NONE;
    PyObject *shape = PyTuple_New(type->rank);
    for (int i = 0; shape && i < type->rank; i++) {
        PyObject *dim =
            type->dims[i] == OX_UNKNOWN ? Py_NewRef(Py_None) : oxpy_wrap_sym(graph, type->dims[i]);
        if (dim)
            PyTuple_SET_ITEM(shape, i, dim);
        else
            Py_CLEAR(shape);
    }
    return shape;
}

PyObject *oxpy_value_type(oxpy_graph *graph, const ox_type *type) {
    PyObject *dtype = oxpy_numpy_dtype(type->dtype);
    PyObject *shape = dtype ? oxpy_shape(graph, type) : NULL;
    PyObject *element = !shape          ? NULL
                        : type->element ? oxpy_value_type(graph, type->element)
                                        : Py_NewRef(Py_None);
    PyObject *arguments =
        element ? Py_BuildValue("((sOOO))", kind_names[type->kind], dtype, shape, element) : NULL;
    // What a named tuple's own constructor comes down to, less its Python frame.
    PyObject *result = arguments ? PyTuple_Type.tp_new(oxpy.value_type, arguments, NULL) : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(element);
    Py_XDECREF(arguments);
    return result;
}

// has_type(tensor, ValueType): whether that is its very type.
static PyObject *has_type(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    if (!oxpy_expect_arguments(count, 2) || !oxpy_begin(&call, "Comparing types"))
        return NULL;
    ox_id value = oxpy_value(call.graph, args[0]);
    const ox_type *type = value ? oxpy_type(call.graph, args[1], Py_None) : NULL;
    return oxpy_end(&call, type ? PyBool_FromLong(type == ox_type_of(call.g, value)) : NULL);
}

static PyObject *as_dtype(PyObject *Py_UNUSED(module), PyObject *object) {
    ox_dtype dtype = oxpy_dtype(object);
    return dtype ? Py_XNewRef(oxpy_numpy_dtype(dtype)) : NULL;
}

static PyObject *dtype_number(PyObject *Py_UNUSED(module), PyObject *object) {
    ox_dtype dtype = oxpy_dtype(object);
    return dtype ? PyLong_FromLong(dtype) : NULL;
}

PyMethodDef oxpy_type_functions[] = {
    {"as_dtype", as_dtype, METH_O, NULL},
    {"dtype_number", dtype_number, METH_O, NULL},
    OXPY_FAST("has_type", has_type),
    {0},
};
