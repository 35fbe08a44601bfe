// Python objects into operands.
#include "py/data/nest.h"

bool oxpy_fail_foreign(oxpy_graph *graph, const oxpy_graph *owner, const char *what) {
    return ox_fail(
        &graph->g.error, OX_E_TRACE,
        "a %s of another trace ('%s'%s) has escaped into this one; to use that graph here, call it", what,
        ox_graph_string(&owner->g, owner->g.name).data,
        owner->stage == OXPY_FINISHED ? ", which has ended" : "");
}

static bool read_integer(PyObject *object, ox_operand *operand) {
    int overflow;
    *operand = ox_arg_int(PyLong_AsLongLongAndOverflow(object, &overflow));
    if (!overflow)
        return true;
    *operand = (ox_operand){
        .kind = OX_ARG_UNSIGNED, .dtype = OX_UINT64, .integer = (int64_t)PyLong_AsUnsignedLongLong(object)};
    if (!PyErr_Occurred())
        return true;
    PyErr_Clear();
    *operand = (ox_operand){.kind = OX_ARG_HUGE, .real = PyLong_AsDouble(object)};
    if (!PyErr_Occurred())
        return true;
    PyErr_SetString(oxpy.errors[OX_E_DTYPE], "an integer is too large for any dtype");
    return false;
}

static bool read_dim(oxpy_graph *graph, const oxpy_dim *dim, ox_sym *sym) {
    if (dim->graph != graph && dim->graph->stage != OXPY_DIMS_ONLY)
        return oxpy_fail_foreign(graph, dim->graph, "Dim");
    *sym = dim->graph == graph ? dim->sym : oxpy_import_dim(graph, dim);
    ox_sym_rely(&graph->g.syms, *sym, OX_RELIES_ON_VALUE);
    return !graph->g.error.status;
}

static bool read_bytes(ox_graph *g, ox_operand_kind kind, ox_bytes bytes, ox_operand *operand) {
    if (bytes.size > INT32_MAX)
        return ox_fail(&g->error, OX_E_VALUE, "a string of %zu bytes is past the 2 GiB limit", bytes.size);
    *operand = (ox_operand){.kind = kind,
                            .count = (uint32_t)bytes.size,
                            .string = ox_arena_copy(&g->scratch, bytes.data, bytes.size)};
    return operand->string != NULL;
}

static bool read_complex(ox_graph *g, PyObject *object, ox_operand *operand) {
    Py_complex number = PyComplex_AsCComplex(object);
    *operand = (ox_operand){
        .kind = OX_ARG_COMPLEX,
        .parts = ox_arena_copy(&g->scratch, (double[]){number.real, number.imag}, 2 * sizeof(double))};
    return operand->parts && !PyErr_Occurred();
}

static bool read_object(oxpy_graph *graph, PyObject *object, ox_operand *operand, int depth);

// Takes over the reference to `object`, which may be NULL.
static bool read_temporary(oxpy_graph *graph, PyObject *object, ox_operand *operand, int depth) {
    bool ok = object && read_object(graph, object, operand, depth + 1);
    Py_XDECREF(object);
    return ok;
}

// No Python code runs here, so the list cannot change.
static bool read_sizes(oxpy_graph *graph, PyObject *const *items, size_t count, ox_operand *operand) {
    ox_sym *syms = ox_arena_array(&graph->g.scratch, ox_sym, count);
    for (size_t i = 0; syms && i < count; i++) {
        int overflow = 0;
        if (Py_IS_TYPE(items[i], oxpy.dim_type) && ((oxpy_dim *)items[i])->graph == graph)
            syms[i] = ((oxpy_dim *)items[i])->sym;
        else if (!PyLong_CheckExact(items[i]) ||
                 !ox_sym_is_const(syms[i] = PyLong_AsLongLongAndOverflow(items[i], &overflow)) || overflow)
            return false;
    }
    *operand = ox_arg_syms(syms, count);
    return syms != NULL;
}

static bool read_list(oxpy_graph *graph, PyObject *list, ox_operand *operand, int depth) {
    ox_graph *g = &graph->g;
    Py_ssize_t count = PySequence_Fast_GET_SIZE(list);
    if (count > OX_MAX_TRACKED_INTEGERS && !oxpy_check_nest(list))
        return false;
    if (read_sizes(graph, PySequence_Fast_ITEMS(list), (size_t)count, operand))
        return true;
    if (count <= OX_MAX_TRACKED_INTEGERS && !oxpy_check_nest(list))
        return false;
    ox_operand *items = g->error.status ? NULL : ox_arena_array(&g->scratch, ox_operand, count);
    for (Py_ssize_t i = 0; items && i < count; i++) {
        if (PySequence_Fast_GET_SIZE(list) != count)
            return ox_fail(&g->error, OX_E_VALUE, "a list changed while it was being read");
        if (!read_temporary(graph, Py_NewRef(PySequence_Fast_GET_ITEM(list, i)), &items[i], depth))
            return false;
    }
    *operand = ox_arg_list(items, (size_t)count);
    return items != NULL;
}

// A NumPy scalar follows its partners as a Python number does, but alone it keeps its dtype.
static bool read_numpy_scalar(oxpy_graph *graph, PyObject *scalar, ox_operand *operand, int depth) {
    ox_dtype dtype = oxpy_dtype((PyObject *)Py_TYPE(scalar));
    if (!dtype || !read_temporary(graph, PyObject_CallMethod(scalar, "item", NULL), operand, depth))
        return false;
    operand->dtype = (uint8_t)dtype;
    return true;
}

static bool read_body(oxpy_graph *graph, PyObject *capsule, ox_operand *operand) {
    if (PyCapsule_GetPointer(capsule, OXPY_BODY) != graph)
        return ox_fail(&graph->g.error, OX_E_TRACE, "the body belongs to another trace");
    // The capsule does not keep its graph alive, and a call that failed may have taken the body back.
    uintptr_t id = (uintptr_t)PyCapsule_GetContext(capsule);
    const ox_body *body = ox_body_at(&graph->g, id < graph->g.bodies.count ? (ox_id)id : 0);
    bool exists = body->parent == graph->g.body && !body->is_open && body->end_node <= graph->g.nodes.count;
    for (uint32_t i = 0; exists && i < body->outputs.count; i++)
        exists = ox_value_at(&graph->g, body->outputs.items[i])->body == id;
    if (!exists)
        return ox_fail(&graph->g.error, OX_E_TRACE, "the body was not traced here");
    *operand = ox_arg_body((ox_id)id);
    return true;
}

static bool read_other(oxpy_graph *graph, PyObject *object, ox_operand *operand, int depth) {
    ox_graph *g = &graph->g;
    ox_bytes text;
    if (PyArray_CheckExact(object)) {
        *operand = ox_arg(oxpy_array_literal(graph, (PyArrayObject *)object));
        return operand->id != 0;
    }
    if (PyUnicode_Check(object))
        return oxpy_text(object, "a string", &text) && read_bytes(g, OX_ARG_STRING, text, operand);
    if (PyBytes_Check(object))
        return read_bytes(g, Py_IS_TYPE(object, oxpy.sparse_type) ? OX_ARG_SPARSE : OX_ARG_STRING,
                          (ox_bytes){PyBytes_AS_STRING(object), (size_t)PyBytes_GET_SIZE(object)}, operand);
    if (PyArray_IsScalar(object, Generic))
        return read_numpy_scalar(graph, object, operand, depth);
    if (Py_IS_TYPE(object, oxpy.value_type)) {
        *operand = (ox_operand){.kind = OX_ARG_TYPE, .type = oxpy_type(graph, object, Py_None)};
        return operand->type != NULL;
    }
    if (PyList_Check(object) || PyTuple_Check(object))
        return read_list(graph, object, operand, depth);
    if (PyLong_Check(object))
        return read_integer(object, operand);
    if (PyComplex_Check(object))
        return read_complex(g, object, operand);
    if (PyCapsule_IsValid(object, OXPY_BODY))
        return read_body(graph, object, operand);
    PyObject *method = PyObject_GetAttr((PyObject *)Py_TYPE(object), oxpy.tensor_protocol);
    if (!method && PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_Clear();
    PyObject *converted = method             ? PyObject_CallOneArg(method, object)
                          : PyErr_Occurred() ? NULL
                                             : oxpy_call_python("as_operand", &object, 1, NULL);
    Py_XDECREF(method);
    return read_temporary(graph, converted, operand, depth);
}

static bool read_object(oxpy_graph *graph, PyObject *object, ox_operand *operand, int depth) {
    PyTypeObject *type = Py_TYPE(object);
    if (depth > OX_MAX_RANK)
        return ox_fail(&graph->g.error, OX_E_SHAPE, "a list is nested more than %d deep", OX_MAX_RANK);
    if (type == &PyLong_Type)
        return read_integer(object, operand);
    if (type == &PyList_Type || type == &PyTuple_Type)
        return read_list(graph, object, operand, depth);
    if (type == oxpy.tensor_type)
        return oxpy_operand(graph, object, operand);
    if (type == &PyFloat_Type) {
        *operand = ox_arg_real(PyFloat_AS_DOUBLE(object));
    } else if (type == &PyBool_Type) {
        *operand = ox_arg_bool(object == Py_True);
    } else if (object == Py_None) {
        *operand = ox_arg(0);
    } else if (type == oxpy.dim_type) {
        ox_sym sym = OX_UNKNOWN;
        if (!read_dim(graph, (oxpy_dim *)object, &sym))
            return false;
        *operand = ox_arg_sym(sym);
    } else {
        return read_other(graph, object, operand, depth);
    }
    return true;
}

bool oxpy_other_operand(oxpy_graph *graph, PyObject *object, ox_operand *operand) {
    return read_object(graph, object, operand, 0);
}

ox_id oxpy_value(oxpy_graph *graph, PyObject *object) {
    ox_operand operand;
    return oxpy_operand(graph, object, &operand) ? ox_operand_value(&graph->g, &operand, OX_UNDEFINED) : 0;
}
