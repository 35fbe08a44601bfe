// The values at which PyTorch's gradients would not be those of the graph's function.
#include "py/graph/detached.h"

#include "py/tensor/object.h"

enum { FEEDS_OUTPUT = 1, FEEDS_DETACHED = 2 };

static bool has_gradient(const ox_graph *g, ox_id value) {
    ox_dtype dtype = ox_type_of(g, value)->dtype;
    return value && (dtype == OX_UNDEFINED || ox_dtype_is_float(dtype) || ox_type_of(g, value)->element);
}

static void hand_back(const ox_graph *g, const ox_id *values, uint32_t count, uint8_t mark, uint8_t *marks) {
    for (uint32_t i = 0; i < count; i++)
        if (has_gradient(g, values[i]))
            marks[values[i]] |= mark | (ox_value_at(g, values[i])->is_detached ? FEEDS_DETACHED : 0);
}

static void hand_to_body(const ox_graph *g, ox_id body, uint8_t mark, uint8_t *marks) {
    hand_back(g, ox_body_at(g, body)->outputs.items, ox_body_at(g, body)->outputs.count, mark, marks);
}

// Takes the way of a backward pass.
static void mark_sources(const ox_graph *g, uint8_t *marks) {
    hand_to_body(g, OX_ROOT, FEEDS_OUTPUT, marks);
    for (ox_id id = g->nodes.count; id-- > 1;) {
        const ox_node *node = ox_node_at(g, id);
        uint8_t mark = 0;
        for (uint32_t i = 0; i < node->output_count; i++)
            mark |= marks[node->first_output + i];
        if (!mark)
            continue;
        hand_back(g, ox_node_inputs(g, node), node->schema->op == OX_OP_CastLike ? 1 : node->input_count,
                  mark, marks);
        hand_to_body(g, node->schema->function, mark, marks);
        for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++)
            if (node->attrs[i].kind == OX_ATTR_GRAPH)
                hand_to_body(g, node->attrs[i].id, mark, marks);
    }
}

// detached_sources(graph): the weights, and the inputs of any body, whose way to an output has such a value.
static PyObject *detached_sources(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!PyObject_TypeCheck(object, oxpy.graph_type))
        return PyErr_Format(PyExc_TypeError, "expected a Graph");
    oxpy_graph *graph = (oxpy_graph *)object;
    const ox_graph *g = &graph->g;
    if (!graph->has_detached)
        return PyList_New(0);
    uint8_t *marks = PyMem_Calloc(g->values.count, 1);
    if (!marks)
        return PyErr_NoMemory();
    mark_sources(g, marks);
    PyObject *list = PyList_New(0);
    for (ox_id id = 1; list && id < g->values.count; id++) {
        const ox_value *value = ox_value_at(g, id);
        bool is_source = value->kind == OX_VALUE_INPUT || (value->kind == OX_VALUE_DATA && value->name);
        if (is_source && marks[id] & FEEDS_DETACHED)
            oxpy_append(&list, PyLong_FromUnsignedLong(id));
    }
    PyMem_Free(marks);
    return list;
}

// detach_results(is_on): whether each new Tensor of the active trace is marked. Gives the earlier setting.
static PyObject *detach_results(PyObject *Py_UNUSED(module), PyObject *is_on) {
    oxpy_graph *graph = oxpy_active();
    bool was_on = graph && graph->detaches;
    if (graph) {
        graph->detaches = is_on == Py_True;
        graph->has_detached |= graph->detaches;
    }
    return PyBool_FromLong(was_on);
}

// mark_detached(tensor, is_pinned=False). A pinned weight may not be given other values.
static PyObject *mark_detached(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_tensor *tensor;
    int is_pinned = false;
    if (!PyArg_ParseTuple(args, "O!|p", oxpy.tensor_type, &tensor, &is_pinned))
        return NULL;
    ox_value *value = ox_value_at(&tensor->graph->g, tensor->value);
    value->is_detached = tensor->graph->has_detached = true;
    value->is_pinned |= is_pinned != 0;
    Py_RETURN_NONE;
}

PyMethodDef oxpy_detached_functions[] = {
    {"detached_sources", detached_sources, METH_O, NULL},
    {"detach_results", detach_results, METH_O, NULL},
    {"mark_detached", mark_detached, METH_VARARGS, NULL},
    {0},
};
