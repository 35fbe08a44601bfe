// What control flow, which is written in Python, needs of the recorder.
#include "py/module.h"

#include "trace/assumptions.h"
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
    const ox_id *values = outputs ? read_values(call.graph, outputs) : NULL;
    ox_id closed =
        values && is_innermost(g, body) ? ox_body_close(g, values, (size_t)PyTuple_GET_SIZE(outputs)) : 0;
    abandon(g, body);
    PyObject *handle = oxpy_end(&call, body_handle(call.graph, closed));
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

PyMethodDef oxpy_body_functions[] = {
    OXPY_FAST("annotate", annotate),
    OXPY_FAST("as_tensor", as_tensor),
    OXPY_FAST("trace_body", trace_body),
    OXPY_FAST("call_function", call_function),
    {0},
};
