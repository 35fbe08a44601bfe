// Applies a rule from `register_op` to a node that a called model has brought.
#include "py/graph/compose.h"
#include "py/inspect/debug.h"
#include "trace/assumptions.h"

static PyObject *call_rule(oxpy_graph *graph, PyObject *rule, const ox_node_spec *spec) {
    PyObject *inputs = PyList_New(0);
    for (uint32_t i = 0; inputs && i < spec->input_count; i++)
        oxpy_append(&inputs, spec->inputs[i] ? oxpy_wrap(graph, spec->inputs[i]) : Py_NewRef(Py_None));
    PyObject *keywords = inputs ? oxpy_attributes(graph, spec->attrs, NULL) : NULL;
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
            ((ox_id *)results.ids)[i] = ox_annotate_checked(g, results.ids[i], type);
    }
    Py_XDECREF(rule);
    Py_XDECREF(types);
    if (PyErr_Occurred())
        ox_fail(&g->error, OX_E_HOST, "its rule failed");
}
