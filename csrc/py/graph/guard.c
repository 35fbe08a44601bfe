#include "py/graph/guard.h"

#include "tensor/checks.h"
#include "trace/fed_bools.h"

// guard(condition, what is needed)
static PyObject *guard(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_bytes need;
    if (!oxpy_expect_arguments(count, 2) || !oxpy_text(args[1], "what a guard needs", &need))
        return NULL;
    if (args[0] == Py_True)
        Py_RETURN_NONE;
    if (args[0] == Py_False)
        return PyErr_Format(oxpy.errors[OX_E_VALUE], "it needs that %U, which is false", args[1]);
    if (!oxpy_begin(&call, "A guard"))
        return NULL;
    // A comparison of sizes records its nodes only now.
    bool is_wanted = !call.g->omits_guards || Py_IS_TYPE(args[0], oxpy.tensor_type);
    ox_id condition = is_wanted ? oxpy_value(call.graph, args[0]) : 0;
    if (condition)
        ox_guard(call.g, condition, need.data);
    return oxpy_end(&call, PyErr_Occurred() ? NULL : Py_NewRef(Py_None));
}

// guarded(value, condition, what is needed): the value, after a check that only its users wait for.
static PyObject *guarded(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_bytes need;
    if (!oxpy_expect_arguments(count, 3) || !oxpy_text(args[2], "what a guard needs", &need) ||
        !oxpy_begin(&call, "A guard"))
        return NULL;
    ox_id value = oxpy_value(call.graph, args[0]);
    ox_id condition = value ? oxpy_value(call.graph, args[1]) : 0;
    return oxpy_end(&call, condition ? oxpy_wrap(call.graph, ox_guarded(call.g, value, condition, need.data))
                                     : NULL);
}

// natural(integers, what is needed): the same, after a check that none is negative.
static PyObject *natural(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_bytes need;
    if (!oxpy_expect_arguments(count, 2) || !oxpy_text(args[1], "what a guard needs", &need) ||
        !oxpy_begin(&call, "A guard"))
        return NULL;
    ox_id value = oxpy_value(call.graph, args[0]);
    return oxpy_end(&call, value ? oxpy_wrap(call.graph, ox_tensor_natural(call.g, value, need.data)) : NULL);
}

// is_natural(tensor): whether it is known to have no negative element.
static PyObject *is_natural(PyObject *Py_UNUSED(module), PyObject *tensor) {
    oxpy_call call;
    if (!oxpy_begin(&call, "Looking at a tensor"))
        return NULL;
    ox_id value = oxpy_value(call.graph, tensor);
    return oxpy_end(&call, value ? PyBool_FromLong(ox_tensor_is_natural(call.g, value)) : NULL);
}

// normal_bool(tensor): the tensor itself, unless it is a fed bool; see trace/fed_bools.h.
static PyObject *normal_bool(PyObject *Py_UNUSED(module), PyObject *tensor) {
    oxpy_call call;
    if (!oxpy_begin(&call, "Reading a bool"))
        return NULL;
    ox_id value = oxpy_value(call.graph, tensor);
    if (!value)
        return oxpy_end(&call, NULL);
    ox_id normal = ox_normal_bool(call.g, value);
    return oxpy_end(&call, normal == value ? Py_NewRef(tensor) : oxpy_wrap(call.graph, normal));
}

// guard_values(graph): the id of a result of each guard of the main graph, and of each node that holds one.
static PyObject *guard_values(PyObject *Py_UNUSED(module), PyObject *graph) {
    if (!PyObject_TypeCheck(graph, oxpy.graph_type))
        return PyErr_Format(PyExc_TypeError, "expected a Graph");
    const ox_graph *g = &((oxpy_graph *)graph)->g;
    PyObject *list = PyList_New(0);
    for (ox_id id = 1; list && g->has_guards && id < g->nodes.count; id++)
        if (ox_node_at(g, id)->flags & OX_NODE_GUARD && ox_node_at(g, id)->body == OX_ROOT)
            oxpy_append(&list, PyLong_FromUnsignedLong(ox_node_at(g, id)->first_output));
    return list;
}

PyMethodDef oxpy_guard_functions[] = {
    OXPY_FAST("guard", guard),
    OXPY_FAST("guarded", guarded),
    OXPY_FAST("natural", natural),
    {"is_natural", is_natural, METH_O, NULL},
    {"normal_bool", normal_bool, METH_O, NULL},
    {"guard_values", guard_values, METH_O, NULL},
    {0},
};
