#include "py/graph/derive.h"

#include "io/encoding.h"
#include "py/graph/compose.h"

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

static bool read_values(ox_derivation *d, PyObject *tuple, ox_id_vec *values) {
    Py_ssize_t count = PyTuple_Size(tuple);
    values->items = count < 0 ? NULL : ox_arena_array(&d->g->scratch, ox_id, count);
    for (; values->items && values->count < count; values->count++) {
        size_t id = PyLong_AsSize_t(PyTuple_GET_ITEM(tuple, values->count));
        const ox_value *value = ox_value_at(d->source, id < d->source->values.count ? (ox_id)id : 0);
        if (value->kind == OX_VALUE_NONE || (value->body != OX_ROOT && value->kind != OX_VALUE_DATA))
            return ox_fail(&d->g->error, OX_E_VALUE, "no value of the main graph has that id");
        values->items[values->count] = (ox_id)id;
    }
    return values->items != NULL;
}

// derive(source, ids of outputs, ids of inputs): with no outputs, the same model.
static PyObject *derive(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_derivation d = {0};
    if (!oxpy_expect_arguments(count, 3) || !oxpy_derive_begin(&call, args[0], &d))
        return NULL;
    bool ok = read_values(&d, args[1], &d.outputs) && read_values(&d, args[2], &d.inputs) && ox_derive(&d);
    return oxpy_end(&call, ok ? Py_NewRef(Py_None) : NULL);
}

PyMethodDef oxpy_derive_functions[] = {
    OXPY_FAST("derive", derive),
    {0},
};
