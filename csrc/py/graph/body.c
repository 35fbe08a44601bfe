// What control flow, which is written in Python, needs of the recorder.
#include "py/module.h"

#include "tensor/tensor.h"
#include "trace/assumptions.h"
#include "trace/body.h"
#include "trace/function.h"
#include "trace/interface.h"

// annotate(value, dtype, shape, is_checked=False)
static PyObject *annotate(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    bool is_checked = count == 4 && args[3] == Py_True;
    if ((count != 4 && !oxpy_expect_arguments(count, 3)) || !oxpy_begin(&call, "oxtrace.annotate"))
        return NULL;
    ox_id value = oxpy_value(call.graph, args[0]);
    const ox_type *type = value ? oxpy_type(call.graph, args[1], args[2]) : NULL;
    const ox_type *known = ox_type_of(call.g, value);
    PyObject *tensor = type ? oxpy_wrap(call.graph, is_checked ? ox_annotate_checked(call.g, value, type)
                                                               : ox_annotate(call.g, value, type))
                            : NULL;
    if (tensor && call.graph->on_nodes && ox_type_of(call.g, value) != known) {
        Py_SETREF(tensor, oxpy_call_python("check_declared", &tensor, 1, NULL));
        if (!tensor)
            ox_value_at(call.g, value)->type = known;
    }
    return oxpy_end(&call, tensor);
}

// as_tensor(object, dtype or None): a new Tensor for any operand. The dtype is only for literals.
static PyObject *as_tensor(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_operand operand;
    if (!oxpy_expect_arguments(count, 2) || !oxpy_begin(&call, "Making a tensor"))
        return NULL;
    ox_dtype dtype = args[1] == Py_None ? OX_UNDEFINED : oxpy_dtype(args[1]);
    if (PyErr_Occurred() || !oxpy_operand(call.graph, args[0], &operand))
        return oxpy_end(&call, NULL);
    ox_id value = ox_operand_value(call.g, &operand, dtype);
    return oxpy_end(&call, value && ox_check_visible(call.g, value) ? oxpy_wrap(call.graph, value) : NULL);
}

static bool is_tuple(PyObject *object) {
    if (!PyTuple_Check(object))
        PyErr_Format(PyExc_TypeError, "expected a tuple, not %s", Py_TYPE(object)->tp_name);
    return PyTuple_Check(object);
}

// In the scratch arena.
static ox_id *read_values(oxpy_graph *graph, PyObject *tuple) {
    ox_id *values =
        is_tuple(tuple) ? ox_arena_array(&graph->g.scratch, ox_id, PyTuple_GET_SIZE(tuple)) : NULL;
    for (Py_ssize_t i = 0; values && i < PyTuple_GET_SIZE(tuple); i++)
        if (!(values[i] = oxpy_value(graph, PyTuple_GET_ITEM(tuple, i))))
            return NULL;
    return values;
}

// Other threads and tasks may have recorded meanwhile, and left bodies of their own open.
static bool is_innermost(ox_graph *g, ox_id body) {
    return g->body == body ||
           ox_fail(&g->error, OX_E_TRACE, "two threads or tasks are tracing bodies of one graph at once");
}

// Abandons a body that was not closed, with those inside it.
static void abandon(ox_graph *g, ox_id body) {
    while (body && ox_body_at(g, body)->is_open)
        ox_body_abandon(g);
}

// Calls `function` on the inputs of the body just opened. The call is ended and begun again around it, so
// that the scratch arena is released between the body's nodes.
static PyObject *run_body(oxpy_call *call, ox_id body, PyObject *function) {
    oxpy_graph *graph = (oxpy_graph *)Py_NewRef(call->graph);
    const ox_id_vec inputs = ox_body_at(call->g, body)->inputs;
    PyObject *tensors = body && !PyErr_Occurred() ? oxpy_wrap_all(graph, inputs.items, inputs.count) : NULL;
    tensors = oxpy_end(call, tensors);
    PyObject *outputs = tensors ? PyObject_Call(function, tensors, NULL) : NULL;
    Py_XDECREF(tensors);
    oxpy_call opening = *call;
    *call = oxpy_begin_on(graph);
    call->first_node = opening.first_node;
    call->body = opening.body;
    Py_DECREF(graph);
    return outputs;
}

static PyObject *body_handle(oxpy_graph *graph, ox_id body) {
    PyObject *capsule = body ? PyCapsule_New(graph, OXPY_BODY, NULL) : NULL;
    if (capsule)
        PyCapsule_SetContext(capsule, (void *)(uintptr_t)body); // NOLINT(performance-no-int-to-ptr)
    return capsule;
}

static PyObject *closed_body(oxpy_graph *graph, ox_id body, PyObject *outputs) {
    ox_graph *g = &graph->g;
    const ox_id *values = outputs ? read_values(graph, outputs) : NULL;
    ox_id closed =
        values && is_innermost(g, body) ? ox_body_close(g, values, (size_t)PyTuple_GET_SIZE(outputs)) : 0;
    abandon(g, body);
    return body_handle(graph, closed);
}

// trace_body(function, tuple of ValueTypes): the body, for a graph attribute. The function returns a tuple.
static PyObject *trace_body(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    if (!oxpy_expect_arguments(count, 2) || !is_tuple(args[1]) || !oxpy_begin(&call, "Control flow"))
        return NULL;
    ox_graph *g = call.g;
    ox_id body = ox_body_open(g);
    for (Py_ssize_t i = 0; body && i < PyTuple_GET_SIZE(args[1]); i++) {
        const ox_type *type = oxpy_type(call.graph, PyTuple_GET_ITEM(args[1], i), Py_None);
        if (!type || !ox_body_add_input(g, type))
            break;
    }
    PyObject *outputs = run_body(&call, body, args[0]);
    PyObject *handle = oxpy_end(&call, closed_body(call.graph, body, outputs));
    Py_XDECREF(outputs);
    return handle;
}

// call_function(name, function, tuple of Tensors): the call's results. The function returns a tuple.
static PyObject *call_function(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_bytes name;
    if (!oxpy_expect_arguments(count, 3) || !oxpy_text(args[0], "a function's name", &name) ||
        !oxpy_begin(&call, "A function"))
        return NULL;
    ox_graph *g = call.g;
    const ox_id *given = read_values(call.graph, args[2]);
    size_t size = given ? (size_t)PyTuple_GET_SIZE(args[2]) * sizeof *given : 0;
    ox_id *arguments = given ? ox_resize(&g->error, NULL, size) : NULL; // outlives the scratch arena
    if (!arguments)
        return oxpy_end(&call, NULL);
    memcpy(arguments, given, size);
    ox_id body = ox_function_open(g, arguments, size / sizeof *given);
    PyObject *outputs = run_body(&call, body, args[1]);
    const ox_id *values = outputs ? read_values(call.graph, outputs) : NULL;
    ox_results results = {0};
    if (values && is_innermost(g, body))
        results = ox_function_call(g, name.data, arguments, values, (size_t)PyTuple_GET_SIZE(outputs));
    abandon(g, body);
    ox_free(arguments);
    PyObject *tuple =
        oxpy_end(&call, results.count ? oxpy_wrap_all(call.graph, results.ids, results.count) : NULL);
    Py_XDECREF(outputs);
    return tuple;
}

// ---- for Python's statements, whose bodies can be paused: the outputs of one side are known only when the
// other has been traced too

// Begins a call about the body with this number: the innermost open one, or else a paused one inside that.
static ox_id begin_on_body(oxpy_call *call, PyObject *number, bool is_open) {
    size_t id = PyLong_AsSize_t(number);
    if (PyErr_Occurred() || !oxpy_begin(call, "Control flow"))
        return 0;
    const ox_body *body = id > OX_ROOT && id < call->g->bodies.count ? ox_body_at(call->g, (ox_id)id) : NULL;
    if (body && (is_open ? call->g->body == id
                         : !body->is_open && !body->outputs.count && body->parent == call->g->body))
        return (ox_id)id;
    ox_fail(&call->g->error, OX_E_TRACE, "two threads or tasks are tracing bodies of one graph at once");
    oxpy_end(call, NULL);
    return 0;
}

// open_body(tuple of ValueTypes): (its number, that of the body around it, its inputs).
static PyObject *open_body(PyObject *Py_UNUSED(module), PyObject *types) {
    oxpy_call call;
    Py_ssize_t count = PyTuple_Size(types);
    if (count < 0 || !oxpy_begin(&call, "Control flow"))
        return NULL;
    ox_id body = ox_body_open(call.g);
    for (Py_ssize_t i = 0; body && i < count; i++) {
        const ox_type *type = oxpy_type(call.graph, PyTuple_GET_ITEM(types, i), Py_None);
        if (!type || !ox_body_add_input(call.g, type))
            break;
    }
    const ox_id_vec inputs = ox_body_at(call.g, body)->inputs;
    PyObject *tensors =
        body && !PyErr_Occurred() ? oxpy_wrap_all(call.graph, inputs.items, inputs.count) : NULL;
    PyObject *result = tensors ? Py_BuildValue("IIN", body, call.body, tensors) : NULL;
    if (body && !result)
        ox_body_abandon(call.g);
    return oxpy_end(&call, result);
}

// pause_body(number): whether it has guards.
static PyObject *pause_body(PyObject *Py_UNUSED(module), PyObject *number) {
    oxpy_call call;
    ox_id body = begin_on_body(&call, number, true);
    if (!body)
        return NULL;
    ox_body_pause(call.g);
    return oxpy_end(&call, PyBool_FromLong(ox_body_at(call.g, body)->has_guards));
}

static PyObject *resume_body(PyObject *Py_UNUSED(module), PyObject *number) {
    oxpy_call call;
    ox_id body = begin_on_body(&call, number, false);
    if (body)
        ox_body_resume(call.g, body);
    return body ? oxpy_end(&call, Py_NewRef(Py_None)) : NULL;
}

static PyObject *dissolve_body(PyObject *Py_UNUSED(module), PyObject *number) {
    oxpy_call call;
    ox_id body = begin_on_body(&call, number, false);
    if (body)
        ox_body_dissolve(call.g, body);
    return body ? oxpy_end(&call, Py_NewRef(Py_None)) : NULL;
}

static PyObject *abandon_body(PyObject *Py_UNUSED(module), PyObject *number) {
    oxpy_call call;
    if (!begin_on_body(&call, number, true))
        return NULL;
    ox_body_abandon(call.g);
    return oxpy_end(&call, Py_NewRef(Py_None));
}

// close_body(number, tuple of outputs): the body, for a graph attribute.
static PyObject *close_body(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    if (!oxpy_expect_arguments(count, 2) || !begin_on_body(&call, args[0], true))
        return NULL;
    return oxpy_end(&call, closed_body(call.graph, call.body, args[1]));
}

// graph_mark(): the numbers of nodes and of outputs, for take_back.
static PyObject *graph_mark(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    oxpy_call call;
    if (!oxpy_begin(&call, "Control flow"))
        return NULL;
    return oxpy_end(&call, Py_BuildValue("II", call.first_node, ox_body_at(call.g, OX_ROOT)->outputs.count));
}

// take_back(nodes, outputs): drops those that came later.
static PyObject *take_back(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_call call;
    unsigned nodes;
    unsigned kept;
    if (!PyArg_ParseTuple(args, "II", &nodes, &kept) || !oxpy_begin(&call, "Control flow"))
        return NULL;
    ox_graph *g = call.g;
    for (ox_id_vec *outputs = &ox_body_at(g, OX_ROOT)->outputs; outputs->count > kept;) {
        ox_value *value = ox_value_at(g, outputs->items[--outputs->count]);
        value->is_output = false;
        if (value->kind == OX_VALUE_NODE) {
            *ox_graph_holder(g, value->name) = 0;
            value->name = 0;
        }
    }
    if (nodes >= ox_body_at(g, g->body)->first_node)
        ox_roll_back(g, nodes);
    if (call.graph->computed_end > g->nodes.count)
        call.graph->computed_end = g->nodes.count;
    return oxpy_end(&call, Py_NewRef(Py_None));
}

// is_in_view(Tensor or Dim): whether a node here could use it.
static PyObject *is_in_view(PyObject *Py_UNUSED(module), PyObject *object) {
    oxpy_call call;
    if (!oxpy_begin(&call, "Control flow"))
        return NULL;
    bool is_visible = true;
    if (Py_IS_TYPE(object, oxpy.dim_type)) {
        ox_sym size = oxpy_import_dim(call.graph, (oxpy_dim *)object);
        is_visible = size != OX_UNKNOWN && ox_sym_is_in_view(call.g, size);
    } else if (Py_IS_TYPE(object, oxpy.tensor_type) && ((oxpy_tensor *)object)->graph == call.graph) {
        const oxpy_tensor *tensor = (oxpy_tensor *)object;
        bool is_view = tensor->alias == OXPY_VIEW;
        is_visible = ox_value_is_visible(call.g, is_view ? tensor->base->value : tensor->value) &&
                     !ox_body_at(call.g, tensor->body)->is_paused;
    }
    return oxpy_end(&call, PyBool_FromLong(is_visible));
}

// as_size(integer scalar, is_natural): an int or a Dim, which the caller may know not to be negative.
static PyObject *as_size(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_operand operand;
    if (!oxpy_expect_arguments(count, 2) || !oxpy_begin(&call, "Reading a size"))
        return NULL;
    if (!oxpy_operand(call.graph, args[0], &operand))
        return oxpy_end(&call, NULL);
    ox_id known = call.g->syms.exprs.keys.count;
    ox_sym size = ox_tensor_integer(call.g, &operand);
    if (args[1] == Py_True && ox_sym_is_expr(size) && (ox_id)size > known)
        ox_sym_narrow(&call.g->syms, size, 0, OX_NO_MAX);
    return oxpy_end(&call, oxpy_wrap_sym(call.graph, size));
}

// producer(graph, value): None, or (op type, what equal nodes have in common or None, inputs, which output).
static PyObject *producer(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_graph *graph;
    unsigned id;
    if (!PyArg_ParseTuple(args, "O!I", oxpy.graph_type, &graph, &id))
        return NULL;
    const ox_graph *g = &graph->g;
    if (id >= g->values.count || ox_value_at(g, id)->kind != OX_VALUE_NODE)
        Py_RETURN_NONE;
    const ox_node *node = ox_node_at(g, ox_value_at(g, id)->origin);
    PyObject *inputs = PyList_New(0);
    for (uint32_t i = 0; inputs && i < node->input_count; i++)
        oxpy_append(&inputs, PyLong_FromUnsignedLong(ox_node_inputs(g, node)[i]));
    PyObject *key =
        node->schema->flags & OX_SCHEMA_RANDOM
            ? Py_NewRef(Py_None)
            : Py_BuildValue("KKI", (unsigned long long)(uintptr_t)node->schema,
                            (unsigned long long)(uintptr_t)node->attrs, (unsigned)node->output_count);
    return Py_BuildValue("sNNI", node->schema->domain[0] ? "" : node->schema->name, key, inputs,
                         id - node->first_output);
}

// set_list_class(list, class): Python allows this only between two subclasses. Neither may add a field.
static PyObject *set_list_class(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *list;
    PyTypeObject *classes[2];
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &list, &PyType_Type, &classes[1]))
        return NULL;
    classes[0] = Py_TYPE(list);
    for (int i = 0; i < 2; i++)
        if (!PyType_IsSubtype(classes[i], &PyList_Type) || classes[i]->tp_dictoffset ||
            classes[i]->tp_weaklistoffset || classes[i]->tp_basicsize != PyList_Type.tp_basicsize)
            return PyErr_Format(oxpy.errors[OX_E_TRACE],
                                "a %s cannot have a length that only the model knows", classes[0]->tp_name);
    if (classes[1] != &PyList_Type)
        Py_INCREF(classes[1]);
    Py_SET_TYPE(list, classes[1]);
    if (classes[0] != &PyList_Type)
        Py_DECREF(classes[0]);
    Py_RETURN_NONE;
}

bool oxpy_meet_unknown(void) {
    PyObject *result = oxpy_call_python("meet_unknown", NULL, 0, NULL);
    Py_XDECREF(result);
    return result != NULL;
}

PyMethodDef oxpy_body_functions[] = {
    {"open_body", open_body, METH_O, NULL},
    {"pause_body", pause_body, METH_O, NULL},
    {"resume_body", resume_body, METH_O, NULL},
    {"dissolve_body", dissolve_body, METH_O, NULL},
    {"abandon_body", abandon_body, METH_O, NULL},
    OXPY_FAST("close_body", close_body),
    {"graph_mark", graph_mark, METH_NOARGS, NULL},
    {"take_back", take_back, METH_VARARGS, NULL},
    {"is_in_view", is_in_view, METH_O, NULL},
    OXPY_FAST("as_size", as_size),
    {"producer", producer, METH_VARARGS, NULL},
    {"set_list_class", set_list_class, METH_VARARGS, NULL},
    OXPY_FAST("annotate", annotate),
    OXPY_FAST("as_tensor", as_tensor),
    OXPY_FAST("trace_body", trace_body),
    OXPY_FAST("call_function", call_function),
    {0},
};
