#include "py/graph/derive.h"

#include "io/encoding.h"
#include "io/notes.h"
#include "py/graph/compose.h"
#include "rewrite/lazy.h"
#include "rewrite/precision.h"
#include "rewrite/shapes.h"
#include "rewrite/slots.h"

static oxpy_graph *finished_graph(PyObject *object) {
    if (!PyObject_TypeCheck(object, oxpy.graph_type))
        return (oxpy_graph *)PyErr_Format(PyExc_TypeError, "expected a Graph");
    if (((oxpy_graph *)object)->stage != OXPY_FINISHED)
        return (oxpy_graph *)PyErr_Format(
            oxpy.errors[OX_E_TRACE], "a graph can be derived from only after its `with` block has ended");
    return (oxpy_graph *)object;
}

bool oxpy_derive_begin(oxpy_call *call, PyObject *source, ox_derivation *d) {
    if (!finished_graph(source) || !oxpy_begin(call, "Deriving a graph"))
        return false;
    d->g = call->g;
    d->source = &((oxpy_graph *)source)->g;
    d->in.options = (ox_inline_options){.type_custom_op = oxpy_apply_custom_rule, .context = call->graph};
    if (call->g->values.count == 1)
        return true;
    ox_fail(&call->g->error, OX_E_TRACE, "a graph is derived into an empty trace");
    oxpy_end(call, NULL);
    return false;
}

PyObject *oxpy_derive(PyObject *source, ox_derivation *d) {
    oxpy_call call;
    return oxpy_derive_begin(&call, source, d) ? oxpy_end(&call, ox_derive(d) ? Py_NewRef(Py_None) : NULL)
                                               : NULL;
}

// ---- extract

static OX_COLD bool fail_inner(ox_derivation *d, ox_id id) {
    ox_id body = ox_value_at(d->source, id)->body;
    ox_id holder = 0;
    while (ox_body_at(d->source, body)->parent > OX_ROOT)
        body = ox_body_at(d->source, body)->parent;
    for (ox_id node = d->source->nodes.count; --node;)
        for (uint32_t i = 0; ox_node_body(ox_node_at(d->source, node), i); i++)
            holder = ox_node_body(ox_node_at(d->source, node), i) == body ? node : holder;
    ox_text name = {.error = &d->g->error};
    ox_value_name(d->source, id, &name);
    return ox_fail(&d->g->error, OX_E_VALUE,
                   "the graph cannot be cut at '%s', which exists only inside the body of the node '%s'",
                   ox_text_finish(&name, &d->g->scratch), holder ? ox_derive_node_name(d, holder) : "");
}

static ox_id read_value(ox_derivation *d, PyObject *number) {
    size_t id = PyLong_AsSize_t(number);
    const ox_value *value = ox_value_at(d->source, id < d->source->values.count ? (ox_id)id : 0);
    if (value->kind == OX_VALUE_NONE)
        return ox_fail(&d->g->error, OX_E_VALUE,
                       "the graph cannot be cut at a value that only ties its outputs to its guards");
    return value->body == OX_ROOT || value->kind == OX_VALUE_DATA ? (ox_id)id : fail_inner(d, (ox_id)id);
}

static bool read_values(ox_derivation *d, PyObject *tuple, ox_id_vec *values) {
    values->items = ox_arena_array(&d->g->scratch, ox_id, PyTuple_GET_SIZE(tuple));
    for (; !d->g->error.status && values->count < PyTuple_GET_SIZE(tuple); values->count++)
        values->items[values->count] = read_value(d, PyTuple_GET_ITEM(tuple, values->count));
    return !d->g->error.status;
}

typedef struct {
    oxpy_graph *graph;
    PyObject *types;
} given_types;

static const ox_type *given_type(ox_derivation *d, ox_id original, const ox_type *type) {
    const given_types *self = d->context;
    for (uint32_t i = 0; i < d->inputs.count && i < PyTuple_GET_SIZE(self->types); i++) {
        if (d->inputs.items[i] != original || PyTuple_GET_ITEM(self->types, i) == Py_None)
            continue;
        const ox_type *given = oxpy_type(self->graph, PyTuple_GET_ITEM(self->types, i), Py_None);
        if (!given)
            ox_fail(&d->g->error, OX_E_HOST, "reading a type failed");
        return given ? given : type;
    }
    return type;
}

// derive(source, ids of outputs, ids of inputs, a ValueType or None for each input): with no outputs, the
// same model.
static PyObject *derive(PyObject *Py_UNUSED(module), PyObject *args) {
    static const ox_derive_hooks hooks = {.input_type = given_type};
    PyObject *source, *outputs, *inputs;
    given_types types;
    oxpy_call call;
    ox_derivation d = {.context = &types};
    if (!PyArg_ParseTuple(args, "OO!O!O!", &source, &PyTuple_Type, &outputs, &PyTuple_Type, &inputs,
                          &PyTuple_Type, &types.types) ||
        !oxpy_derive_begin(&call, source, &d))
        return NULL;
    types.graph = call.graph;
    d.hooks = PyTuple_GET_SIZE(types.types) ? &hooks : NULL;
    bool ok = read_values(&d, outputs, &d.outputs) && read_values(&d, inputs, &d.inputs) && ox_derive(&d);
    return oxpy_end(&call, ok ? Py_NewRef(Py_None) : NULL);
}

// find_value(graph, name): the id of the value of the main graph that has the name, if that can be told
// without listing them all; else 0.
static PyObject *find_value(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *object, *text;
    ox_bytes name;
    if (!PyArg_ParseTuple(args, "OO", &object, &text) || !finished_graph(object) ||
        !oxpy_text(text, "a name", &name))
        return NULL;
    oxpy_call call = oxpy_begin_on((oxpy_graph *)object);
    const ox_graph *g = call.g;
    const void *string = ox_table_find(&g->strings, name.data, name.size);
    ox_id id = string ? *ox_key_payload(string, ox_id) : 0;
    ox_id node = !id && !g->loaded ? ox_number_in_name(name.data) - g->numbers_used : 0;
    if (node && node < g->nodes.count) { // a name that is made up ends in the number of its node
        ox_text own = {.error = &call.g->error};
        ox_value_name(g, id = ox_node_at(g, node)->first_output, &own);
        id = own.size == name.size && memcmp(own.data, name.data, name.size) == 0 ? id : 0;
        ox_free(own.data);
    }
    return oxpy_end(&call, PyLong_FromUnsignedLong(id));
}

// ---- with_shapes

// derive_shapes(source, {id of an input: shape}, is_trial, expands_functions)
static PyObject *derive_shapes(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source, *dict;
    int is_trial, expands_functions;
    oxpy_call call;
    ox_derivation d = {0};
    if (!PyArg_ParseTuple(args, "OO!pp", &source, &PyDict_Type, &dict, &is_trial, &expands_functions) ||
        !oxpy_derive_begin(&call, source, &d))
        return NULL;
    d.expands_functions = expands_functions;
    size_t room = (size_t)PyDict_GET_SIZE(dict);
    ox_new_shape *shapes = ox_arena_array(&call.g->scratch, ox_new_shape, room);
    size_t count = 0;
    PyObject *number, *shape;
    for (Py_ssize_t next = 0; shapes && count < room && PyDict_Next(dict, &next, &number, &shape); count++) {
        ox_id input = read_value(&d, number);
        const ox_type *type = input ? oxpy_type(call.graph, Py_None, shape) : NULL;
        if (!type)
            return oxpy_end(&call, NULL);
        type = ox_type_tensor(call.g, ox_type_of(d.source, input)->dtype, type->rank, type->dims);
        shapes[count] = (ox_new_shape){input, ox_type_with_symbols(call.g, type)};
    }
    return oxpy_end(&call,
                    shapes && ox_derive_shapes(&d, shapes, count, is_trial) ? Py_NewRef(Py_None) : NULL);
}

static const ox_input_axis *read_axes(ox_derivation *d, PyObject *tuple) {
    ox_input_axis *axes = ox_arena_array(&d->g->scratch, ox_input_axis, PyTuple_GET_SIZE(tuple));
    for (Py_ssize_t i = 0; axes && i < PyTuple_GET_SIZE(tuple); i++)
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(tuple, i), "Ii", &axes[i].input, &axes[i].axis))
            return NULL;
    return axes;
}

// derive_batched(source, [size], the axes to free, those freed earlier): an axis is (id of an input, number).
static PyObject *derive_batched(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source, *size, *axes, *earlier;
    oxpy_call call;
    ox_derivation d = {0};
    if (!PyArg_ParseTuple(args, "OOO!O!", &source, &size, &PyTuple_Type, &axes, &PyTuple_Type, &earlier) ||
        !oxpy_derive_begin(&call, source, &d))
        return NULL;
    ox_batching batching = {.count = (size_t)PyTuple_GET_SIZE(axes),
                            .earlier_count = (size_t)PyTuple_GET_SIZE(earlier)};
    const ox_type *type = oxpy_type(call.graph, Py_None, size);
    type = type ? ox_type_with_symbols(call.g, type) : NULL;
    bool ok = type && type->rank == 1 && (batching.axes = read_axes(&d, axes)) &&
              (batching.earlier = read_axes(&d, earlier));
    batching.size = ok ? type->dims[0] : 0;
    return oxpy_end(&call, ok && ox_derive_batched(&d, batching) ? Py_NewRef(Py_None) : NULL);
}

// ---- to

bool oxpy_read_keep(ox_graph *g, PyObject *names, ox_keep *keep) {
    Py_ssize_t count = PyTuple_Size(names);
    const char **items = count < 0 ? NULL : ox_arena_array(&g->scratch, const char *, count);
    for (Py_ssize_t i = 0; items && i < count; i++) {
        ox_bytes text;
        if (!oxpy_text(PyTuple_GET_ITEM(names, i), "what is kept", &text))
            return false;
        items[i] = text.data;
    }
    *keep = (ox_keep){items, (uint32_t)count};
    return items != NULL;
}

// first_unknown(graph, names): the position of the first that is neither an op nor a scope; else their count.
static PyObject *first_unknown(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    ox_keep keep;
    if (!oxpy_expect_arguments(count, 2) || !finished_graph(args[0]))
        return NULL;
    oxpy_call call = oxpy_begin_on((oxpy_graph *)args[0]);
    bool ok = oxpy_read_keep(call.g, args[1], &keep);
    return oxpy_end(&call, ok ? PyLong_FromUnsignedLong(ox_keep_first_unknown(keep, call.g)) : NULL);
}

// has_op(graph, op_types): whether any node, in any body, is of one of these ops.
static PyObject *has_op(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    ox_keep ops;
    if (!oxpy_expect_arguments(count, 2) || !finished_graph(args[0]))
        return NULL;
    oxpy_call call = oxpy_begin_on((oxpy_graph *)args[0]);
    bool ok = oxpy_read_keep(call.g, args[1], &ops);
    bool is_found = false;
    for (uint32_t i = 0; ok && i < ops.count; i++) {
        ox_op op = ox_op_find("", ops.names[i]);
        for (ox_id id = 1; id < call.g->nodes.count; id++)
            is_found |= ox_node_at(call.g, id)->schema->op == op;
    }
    return oxpy_end(&call, ok ? PyBool_FromLong(is_found) : NULL);
}

// Writing the model will fail in the same way, unless the weight has been filled by then.
static bool excuses_failure(void) {
    bool is_ours = PyErr_ExceptionMatches(oxpy.errors[OX_E_TRACE]);
    if (is_ours)
        PyErr_Clear();
    return is_ours;
}

// derive_precision(source, dtype, the names of ops and scopes to keep, keep_io)
static PyObject *derive_precision(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_derivation d = {0};
    if (!oxpy_expect_arguments(count, 4) || !oxpy_derive_begin(&call, args[0], &d))
        return NULL;
    ox_precision precision = {
        .dtype = oxpy_dtype(args[1]), .keeps_io = args[3] == Py_True, .excuses_failure = excuses_failure};
    if (precision.dtype && (!ox_is_plain_float(precision.dtype) || precision.dtype == OX_FLOAT64))
        ox_fail(&call.g->error, OX_E_DTYPE,
                "a graph can be converted to float16, bfloat16 or float32, not %s%s",
                ox_dtypes[precision.dtype].name,
                ox_dtype_is_integer(precision.dtype) ? "; for integers, use quantize" : "");
    if (d.source->loaded)
        ox_fail(&call.g->error, OX_E_TRACE, "expected a graph whose types are inferred");
    bool ok = precision.dtype && !call.g->error.status && oxpy_read_keep(call.g, args[2], &precision.keep) &&
              ox_derive_precision(&d, precision);
    return oxpy_end(&call, ok ? Py_NewRef(Py_None) : NULL);
}

PyMethodDef oxpy_derive_functions[] = {
    {"derive", derive, METH_VARARGS, NULL},
    {"find_value", find_value, METH_VARARGS, NULL},
    {"derive_shapes", derive_shapes, METH_VARARGS, NULL},
    {"derive_batched", derive_batched, METH_VARARGS, NULL},
    OXPY_FAST("first_unknown", first_unknown),
    OXPY_FAST("has_op", has_op),
    OXPY_FAST("derive_precision", derive_precision),
    {0},
};
