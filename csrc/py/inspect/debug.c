#include "py/inspect/debug.h"

#include "io/encoding.h"
#include "trace/isolate.h"

// Reads the first two arguments: a graph, and the id of one of its nodes or values.
static oxpy_graph *read_place(PyObject *const *args, bool is_node, ox_id *id) {
    if (!PyObject_TypeCheck(args[0], oxpy.graph_type))
        return (oxpy_graph *)PyErr_Format(PyExc_TypeError, "expected a Graph");
    oxpy_graph *graph = (oxpy_graph *)args[0];
    size_t number = PyLong_AsSize_t(args[1]);
    *id = (ox_id)number;
    if (number && number < (is_node ? graph->g.nodes.count : graph->g.values.count))
        return graph;
    return (oxpy_graph *)PyErr_Format(PyExc_IndexError, "%R is not in the graph", args[1]);
}

static PyObject *id_list(const ox_id *ids, uint32_t count) {
    PyObject *list = PyList_New(0);
    for (uint32_t i = 0; list && i < count; i++)
        oxpy_append(&list, PyLong_FromUnsignedLong(ids[i]));
    return list;
}

// value_id(tensor): for a view whose base has changed, this records the nodes that bring it up to date.
// For a stand-in, it is the value that it shows.
static PyObject *value_id(PyObject *Py_UNUSED(module), PyObject *tensor) {
    if (!Py_IS_TYPE(tensor, oxpy.tensor_type))
        return PyErr_Format(PyExc_TypeError, "expected a Tensor");
    oxpy_call call = oxpy_begin_on(((oxpy_tensor *)tensor)->graph);
    ox_id id = oxpy_tensor_value(call.graph, (oxpy_tensor *)tensor);
    const ox_value *value = ox_value_at(call.g, id);
    return oxpy_end(&call, PyLong_FromUnsignedLong(oxpy_is_stand_in(call.g, value) ? value->origin : id));
}

// memory_owner(tensor): the Tensor whose memory it would or might share in PyTorch, or else itself.
static PyObject *memory_owner(PyObject *Py_UNUSED(module), PyObject *object) {
    while (Py_IS_TYPE(object, oxpy.tensor_type) && ((oxpy_tensor *)object)->base)
        object = (PyObject *)((oxpy_tensor *)object)->base;
    return Py_NewRef(object);
}

// tensor_at(graph, value)
static PyObject *tensor_at(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    ox_id id;
    oxpy_graph *graph = oxpy_expect_arguments(count, 2) ? read_place(args, false, &id) : NULL;
    return graph ? oxpy_wrap(graph, id) : NULL;
}

// value_origin(graph, value): (ox_value_kind, origin, whether it is in a body)
static PyObject *value_origin(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    ox_id id;
    oxpy_graph *graph = oxpy_expect_arguments(count, 2) ? read_place(args, false, &id) : NULL;
    const ox_value *value = graph ? ox_value_at(&graph->g, id) : NULL;
    return value
               ? Py_BuildValue("iIO", value->kind, value->origin, value->body > OX_ROOT ? Py_True : Py_False)
               : NULL;
}

// node_facts(graph, node): (op type, scope, inputs, site)
static PyObject *node_facts(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    ox_id id;
    oxpy_graph *graph = oxpy_expect_arguments(count, 2) ? read_place(args, true, &id) : NULL;
    if (!graph)
        return NULL;
    ox_node node = *ox_node_at(&graph->g, id);
    oxpy_call call = oxpy_begin_on(graph);
    // Making a list may run finalizers or other threads, which may record and so move the operands.
    const ox_id *inputs =
        ox_arena_copy(&call.g->scratch, ox_node_inputs(call.g, &node), node.input_count * sizeof(ox_id));
    return oxpy_end(
        &call, !inputs
                   ? NULL
                   : Py_BuildValue("NNNN", oxpy_str((ox_bytes){node.schema->name, strlen(node.schema->name)}),
                                   oxpy_str(ox_graph_string(&graph->g, node.scope)),
                                   id_list(inputs, node.input_count), oxpy_site(graph, node.site)));
}

static const ox_type *real_type(void *values, ox_graph *to, ox_id value) {
    PyObject *key = PyLong_FromUnsignedLong(value);
    PyObject *real = key ? PyDict_GetItemWithError(values, key) : NULL;
    Py_XDECREF(key);
    if (!real || !PyArray_Check(real))
        return NULL;
    PyArrayObject *array = (PyArrayObject *)real;
    ox_sym dims[OX_MAX_RANK];
    int rank = PyArray_NDIM(array);
    for (int i = 0; i < rank; i++)
        dims[i] = PyArray_DIM(array, i);
    return ox_type_tensor(to, oxpy_dtype_of_descr(PyArray_DESCR(array)), rank, dims);
}

static PyObject *model_bytes(ox_graph *g) {
    ox_encoding encoding = {.bytes.error = &g->error};
    PyObject *bytes = NULL;
    if (ox_encode_model(g, &(ox_encode_options){0}, &encoding))
        bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)ox_encoding_size(&encoding));
    ox_memory_sink sink = ox_memory_sink_at(bytes ? PyBytes_AS_STRING(bytes) : NULL, &g->error);
    if (bytes && !ox_encoding_stream_model(&encoding, &sink.sink))
        Py_CLEAR(bytes);
    ox_encoding_free(&encoding);
    return bytes;
}

// The outputs of a node, less those that a loaded model leaves out.
static PyObject *present_outputs(const ox_graph *g, ox_node node) {
    PyObject *list = PyList_New(0);
    for (ox_id id = node.first_output; list && id < node.first_output + node.output_count; id++)
        if (ox_value_at(g, id)->kind == OX_VALUE_NODE)
            oxpy_append(&list, PyLong_FromUnsignedLong(id));
    return list;
}

// isolate(graph, node, seed, {value: its array} or None): the fields of a Step
static PyObject *isolate(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    ox_id id;
    oxpy_graph *graph = oxpy_expect_arguments(count, 4) ? read_place(args, true, &id) : NULL;
    uint32_t seed = graph ? (uint32_t)PyLong_AsUnsignedLongMask(args[2]) : 0;
    if (!graph || PyErr_Occurred())
        return NULL;
    if (graph->g.loaded) // its nodes are unchecked
        return PyErr_Format(oxpy.errors[OX_E_TRACE],
                            "a loaded model has no examples; call it in a trace, or on arrays");
    ox_node node = *ox_node_at(&graph->g, id);
    ox_isolation alone = {.from = &graph->g,
                          .real_type = PyDict_CheckExact(args[3]) ? real_type : NULL,
                          .context = args[3],
                          .seed = seed};
    PyObject *model = ox_isolate(&alone, id) && !PyErr_Occurred() ? model_bytes(&alone.to) : NULL;
    PyObject *step =
        model ? Py_BuildValue("NNNNOOO", model, id_list(alone.reads.items, alone.reads.count),
                              present_outputs(&graph->g, node), id_list(alone.nodes.items, alone.nodes.count),
                              alone.is_random ? Py_True : Py_False, alone.is_untyped ? Py_True : Py_False,
                              node.body != OX_ROOT ? Py_True : Py_False)
              : oxpy_raise(&alone.to.error);
    ox_isolation_free(&alone);
    return step;
}

static ox_sym bound_size(void *sizes, ox_sym symbol) {
    PyObject *key = PyLong_FromLongLong(symbol);
    PyObject *size = key ? PyDict_GetItemWithError(sizes, key) : NULL;
    Py_XDECREF(key);
    return size && PyLong_CheckExact(size) ? ox_sym_of(PyLong_AsLongLong(size)) : OX_UNKNOWN;
}

// Describes the disagreement, if there is one. A size that cannot be worked out yet agrees with any.
static PyObject *match_size(ox_graph *g, ox_sym dim, PyObject *number, PyObject *sizes) {
    long long size = PyLong_AsLongLong(number);
    if (ox_sym_is_const(dim))
        return dim == size ? NULL : PyUnicode_FromFormat("%lld", (long long)dim);
    ox_sym expected = dim == OX_UNKNOWN ? dim : ox_sym_substitute(&g->syms, &g->syms, dim, bound_size, sizes);
    if (ox_sym_is_const(expected))
        return expected == size
                   ? NULL
                   : PyUnicode_FromFormat("%s, which is %lld", ox_sym_text(g, dim), (long long)expected);
    if (dim == OX_UNKNOWN || ox_sym_expr(&g->syms, dim)->kind != OX_SYM_SYMBOL)
        return NULL;
    long long least = ox_sym_info(&g->syms, dim)->min; // checking them is not relying on them
    long long most = ox_sym_info(&g->syms, dim)->max;
    if (size < least || size > most)
        return PyUnicode_FromFormat("%s, which is at %s %lld", ox_sym_text(g, dim),
                                    size < least ? "least" : "most", size < least ? least : most);
    PyObject *key = PyLong_FromLongLong(dim);
    if (key)
        (void)PyDict_SetItem(sizes, key, number);
    Py_XDECREF(key);
    return NULL;
}

static PyObject *match_type(ox_graph *g, const ox_type *type, PyObject *shape, PyObject *sizes) {
    OX_BECAUSE(declared_shapes_are_loose);
    if (g->loaded && type->rank == 0)
        Py_RETURN_NONE;
    if (type->rank != OX_NO_RANK && type->rank != PyTuple_GET_SIZE(shape))
        return PyUnicode_FromFormat("its rank is %zd, not %d", PyTuple_GET_SIZE(shape), type->rank);
    for (int axis = 0; axis < type->rank && !PyErr_Occurred(); axis++) {
        PyObject *size = PyTuple_GET_ITEM(shape, axis);
        bool is_binding = !g->loaded || ox_sym_is_const(type->dims[axis]);
        PyObject *expected = is_binding ? match_size(g, type->dims[axis], size, sizes) : NULL;
        if (!expected)
            continue;
        PyObject *message = PyUnicode_FromFormat("axis %d has the size %S, not %U", axis, size, expected);
        Py_DECREF(expected);
        return message;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

// match_shape(graph, value, shape, {symbol: size}): how a real shape differs from that of the value or of its
// elements, or None. Symbols that are seen for the first time are added to the dict.
static PyObject *match_shape(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    ox_id id;
    oxpy_graph *graph = oxpy_expect_arguments(count, 4) ? read_place(args, false, &id) : NULL;
    if (!graph)
        return NULL;
    if (!PyTuple_Check(args[2]) || !PyDict_CheckExact(args[3]))
        return PyErr_Format(PyExc_TypeError, "expected a tuple and a dict");
    const ox_type *type = ox_type_of(&graph->g, id);
    while (type->element)
        type = type->element;
    oxpy_call call = oxpy_begin_on(graph);
    return oxpy_end(&call, match_type(call.g, type, args[2], args[3]));
}

// type_text(graph, value)
static PyObject *type_text(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    ox_id id;
    oxpy_graph *graph = oxpy_expect_arguments(count, 2) ? read_place(args, false, &id) : NULL;
    if (!graph)
        return NULL;
    oxpy_call call = oxpy_begin_on(graph);
    const char *text = ox_type_text(call.g, ox_type_of(call.g, id));
    return oxpy_end(&call, oxpy_str((ox_bytes){text, strlen(text)}));
}

// drop_input(graph, value): takes back the input that was declared last, before anything has used it.
static PyObject *drop_input(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    ox_id id;
    oxpy_graph *graph = oxpy_expect_arguments(count, 2) ? read_place(args, false, &id) : NULL;
    if (!graph)
        return NULL;
    ox_id_vec *inputs = &ox_body_at(&graph->g, OX_ROOT)->inputs;
    ox_value *value = ox_value_at(&graph->g, id);
    bool is_used = value->is_output;
    for (uint32_t i = 0; i < graph->g.operands.count; i++)
        is_used |= graph->g.operands.items[i] == id;
    if (!is_used && !graph->g.loaded && inputs->count && inputs->items[inputs->count - 1] == id) {
        inputs->count--;
        *ox_graph_holder(&graph->g, value->name) = 0;
        *value = (ox_value){.type = value->type};
    }
    Py_RETURN_NONE;
}

// watch_nodes(graph, function): calls function(graph, first node, end) after each call that records.
static PyObject *watch_nodes(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_graph *graph;
    PyObject *function;
    if (!PyArg_ParseTuple(args, "O!O", oxpy.graph_type, &graph, &function))
        return NULL;
    Py_XSETREF(graph->on_nodes, Py_NewRef(function));
    graph->computed_end = graph->g.nodes.count;
    Py_RETURN_NONE;
}

PyMethodDef oxpy_debug_functions[] = {
    {"value_id", value_id, METH_O, NULL},
    {"memory_owner", memory_owner, METH_O, NULL},
    {"outline", oxpy_outline, METH_O, NULL},
    OXPY_FAST("tensor_at", tensor_at),
    OXPY_FAST("value_origin", value_origin),
    OXPY_FAST("node_facts", node_facts),
    OXPY_FAST("isolate", isolate),
    OXPY_FAST("match_shape", match_shape),
    OXPY_FAST("type_text", type_text),
    OXPY_FAST("drop_input", drop_input),
    {"watch_nodes", watch_nodes, METH_VARARGS, NULL},
    {0},
};
