// Applies a rule from `register_op` to a node that a called model has brought.
#include "py/graph/compose.h"
#include "trace/interface.h"

static PyObject *attr_item(oxpy_graph *graph, const ox_attr *attr, uint32_t i) {
    switch (attr->kind) {
    case OX_ATTR_INT: return PyLong_FromLongLong(attr->integer);
    case OX_ATTR_INTS: return PyLong_FromLongLong(attr->integers[i]);
    case OX_ATTR_FLOAT: return PyFloat_FromDouble(attr->real);
    case OX_ATTR_FLOATS: return PyFloat_FromDouble(attr->reals[i]);
    case OX_ATTR_STRING: return oxpy_str((ox_bytes){attr->string, attr->count});
    case OX_ATTR_STRINGS: return oxpy_str(attr->strings[i]);
    case OX_ATTR_TENSOR: return oxpy_data_array(graph, attr->id);
    case OX_ATTR_TENSORS: return oxpy_data_array(graph, attr->ids[i]);
    case OX_ATTR_TYPE: return oxpy_value_type(graph, attr->type);
    default: Py_RETURN_NONE;
    }
}

static PyObject *attr_value(oxpy_graph *graph, const ox_attr *attr) {
    if (attr->kind < OX_ATTR_FLOATS || attr->kind > OX_ATTR_GRAPHS)
        return attr_item(graph, attr, 0);
    PyObject *list = PyList_New(0);
    for (uint32_t i = 0; list && i < attr->count; i++)
        oxpy_append(&list, attr_item(graph, attr, i));
    return list;
}

static PyObject *keywords_of(oxpy_graph *graph, const ox_attr *attrs) {
    PyObject *dict = PyDict_New();
    for (uint32_t i = 0; dict && i < ox_attrs_count(attrs); i++) {
        PyObject *value = attr_value(graph, &attrs[i]);
        if (!value || PyDict_SetItemString(dict, attrs[i].name, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *call_rule(oxpy_graph *graph, PyObject *rule, const ox_node_spec *spec) {
    PyObject *inputs = PyList_New(0);
    for (uint32_t i = 0; inputs && i < spec->input_count; i++)
        oxpy_append(&inputs, spec->inputs[i] ? oxpy_wrap(graph, spec->inputs[i]) : Py_NewRef(Py_None));
    PyObject *keywords = inputs ? keywords_of(graph, spec->attrs) : NULL;
    PyObject *types = keywords ? PyObject_CallFunctionObjArgs(rule, inputs, keywords, NULL) : NULL;
    Py_XDECREF(inputs);
    Py_XDECREF(keywords);
    return types;
}

static PyObject *find_rule(const ox_schema *schema) {
    PyObject *names[] = {oxpy_str((ox_bytes){schema->domain, strlen(schema->domain)}), NULL};
    names[1] = names[0] ? oxpy_str((ox_bytes){schema->name, strlen(schema->name)}) : NULL;
    PyObject *rule = names[1] ? oxpy_call_python("typing_rule", names, 2, NULL) : NULL;
    Py_XDECREF(names[0]);
    Py_XDECREF(names[1]);
    return rule;
}

void oxpy_apply_custom_rule(void *trace, const ox_node_spec *spec, ox_results results) {
    oxpy_graph *graph = trace;
    ox_graph *g = &graph->g;
    PyObject *rule = find_rule(spec->schema);
    PyObject *types = rule && rule != Py_None ? call_rule(graph, rule, spec) : NULL;
    Py_ssize_t count = types && PyTuple_Check(types) ? PyTuple_GET_SIZE(types) : 0;
    for (uint32_t i = 0; i < results.count && i < count && !g->error.status && !PyErr_Occurred(); i++) {
        const ox_type *type = oxpy_type(graph, PyTuple_GET_ITEM(types, i), Py_None);
        if (type && ox_value_at(g, results.ids[i])->kind == OX_VALUE_NODE)
            ox_annotate(g, results.ids[i], type);
    }
    Py_XDECREF(rule);
    Py_XDECREF(types);
    if (PyErr_Occurred())
        ox_fail(&g->error, OX_E_HOST, "its rule failed");
}
