// The core's halves of `optimize` and `replace`.
#include "py/graph/rewrite.h"

#include "py/data/deferred.h"
#include "py/graph/derive.h"
#include "py/inspect/debug.h"
#include "rewrite/optimize.h"
#include "rewrite/replace.h"

// ---- optimize

// An array's elements were hashed when it was given.
static uint64_t known_hash(ox_source *source, ox_error *error) {
    PyObject *provider = oxpy_source_is_parameter(source) ? NULL : oxpy_source_provider(source);
    PyObject *key = provider ? PyObject_CallMethod(provider, "key", NULL) : NULL;
    uint64_t hash = key ? PyLong_AsUnsignedLongLongMask(key) : 0;
    Py_XDECREF(key);
    return PyErr_Occurred() ? ox_fail(error, OX_E_HOST, "hashing an array failed") : hash;
}

static PyObject *used_rules(const ox_optimizer *o) {
    PyObject *list = PyList_New(0);
    for (uint32_t i = 0; list && i < o->rules.count; i++) {
        const ox_active_rule *active = &o->rules.items[i];
        if (active->use_count)
            oxpy_append(&list,
                        Py_BuildValue("sIi", active->rule->name, active->use_count, active->family->stages));
    }
    return list;
}

// optimize(source, stage, target): one pass. Gives (name, uses, stages) for each rule that it used.
static PyObject *optimize(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source;
    int stage;
    int target;
    oxpy_call call;
    ox_optimizer o = {.stage = OX_CLEANING, .merger.known_hash = known_hash};
    if (!PyArg_ParseTuple(args, "Oii", &source, &stage, &target) ||
        !oxpy_derive_begin(&call, source, &o.derivation))
        return NULL;
    o.stage = (ox_stage)stage;
    o.target = (ox_rewrite_target)target;
    PyObject *used = ox_optimize(&o) ? used_rules(&o) : NULL;
    ox_optimizer_free(&o);
    return oxpy_end(&call, used);
}

// rewrite_rules(): (name, pattern, whether it is only for the runtime) of each.
static PyObject *rewrite_rules(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *list = PyList_New(0);
    for (const ox_family *const *family = ox_families; *family; family++)
        for (const ox_rewrite *const *rule = (*family)->rules; list && *rule; rule++)
            oxpy_append(&list, Py_BuildValue("ssN", (*rule)->name, (*rule)->pattern,
                                             PyBool_FromLong((*family)->is_for_runtime)));
    return list;
}

// ---- replace

typedef struct {
    ox_replacer replacer;
    oxpy_graph *graph;
    PyObject *function;
} host_replacer;

static PyObject *default_attributes(oxpy_graph *graph, const ox_schema *schema) {
    ox_attr defaults[OX_MAX_FORMAL_ATTRS];
    uint32_t count = 0;
    for (uint32_t i = 0; i < schema->attr_count; i++) {
        if (!schema->attrs[i].fallback)
            continue;
        defaults[count] = ox_attr_defaults[schema->attrs[i].fallback];
        defaults[count++].name = schema->attrs[i].name;
    }
    return oxpy_attributes(graph, ox_attrs_intern(&graph->g, defaults, count), NULL);
}

static PyObject *call_function(const host_replacer *self, const ox_id *arguments, uint32_t count,
                               const ox_node *node) {
    PyObject *tensors = PyList_New(0);
    for (uint32_t i = 0; tensors && i < count; i++)
        oxpy_append(&tensors, arguments[i] ? oxpy_wrap(self->graph, arguments[i]) : Py_NewRef(Py_None));
    PyObject *given = tensors && node ? oxpy_attributes(self->graph, node->attrs, NULL) : NULL;
    PyObject *defaults = given ? default_attributes(self->graph, node->schema) : NULL;
    PyObject *result = tensors && (defaults || !node)
                           ? PyObject_CallFunctionObjArgs(self->function, tensors, given, defaults, NULL)
                           : NULL;
    Py_XDECREF(tensors);
    Py_XDECREF(given);
    Py_XDECREF(defaults);
    return result;
}

static ox_results call_host(ox_replacer *r, const ox_id *arguments, uint32_t count, const ox_node *node) {
    const host_replacer *self = (host_replacer *)r;
    ox_graph *g = r->derivation.g;
    ox_id body = g->body;
    ox_id scope = g->scope;
    PyObject *tuple = call_function(self, arguments, count, node);
    Py_ssize_t size = tuple ? PyTuple_Size(tuple) : -1;
    ox_id *ids = size < 0 ? NULL : ox_arena_array(&g->scratch, ox_id, size);
    for (Py_ssize_t i = 0; ids && i < size && !PyErr_Occurred(); i++)
        ids[i] =
            PyTuple_GET_ITEM(tuple, i) == Py_None ? 0 : oxpy_value(self->graph, PyTuple_GET_ITEM(tuple, i));
    Py_XDECREF(tuple);
    g->scope = scope;
    if (PyErr_Occurred())
        ox_fail(&g->error, OX_E_HOST, "the replacement failed");
    else if (g->body != body)
        ox_fail(&g->error, OX_E_TRACE, "the replacement left a body open");
    return (ox_results){ids, ids ? (uint32_t)size : 0};
}

// For some types a function may give what is no pattern. That is an error only if it does for all.
static bool read_patterns(ox_replacer *r, PyObject *list) {
    ox_graph *g = r->derivation.g;
    ox_pattern *patterns = ox_arena_array(&g->scratch, ox_pattern, PyList_GET_SIZE(list));
    for (Py_ssize_t i = 0; !g->error.status && i < PyList_GET_SIZE(list); i++) {
        PyObject *item = PyList_GET_ITEM(list, i);
        ox_graph *traced = PyObject_TypeCheck(item, oxpy.graph_type) ? &((oxpy_graph *)item)->g : NULL;
        if (!traced || ox_body_at(traced, OX_ROOT)->outputs.count != 1)
            return ox_fail(&g->error, OX_E_VALUE, "a pattern is a graph with one output");
        r->argument_count = ox_body_at(traced, OX_ROOT)->inputs.count;
        patterns[r->pattern_count] = ox_pattern_of_graph(&g->scratch, traced);
        r->pattern_count += !g->error.status;
        if (g->error.status == OX_E_VALUE && (r->pattern_count || i + 1 < PyList_GET_SIZE(list)))
            g->error.status = OX_OK;
    }
    r->patterns = patterns;
    return !g->error.status;
}

// replace(source, patterns, domain, op, value id, function): the number of matches. The function gets a list
// of the arguments, for an op also its attributes and their defaults, and gives a tuple.
static PyObject *replace(PyObject *Py_UNUSED(module), PyObject *args) {
    host_replacer self = {0};
    ox_replacer *r = &self.replacer;
    PyObject *source;
    PyObject *patterns;
    oxpy_call call;
    if (!PyArg_ParseTuple(args, "OO!szIO", &source, &PyList_Type, &patterns, &r->domain, &r->op, &r->value,
                          &self.function) ||
        !oxpy_derive_begin(&call, source, &r->derivation))
        return NULL;
    self.graph = call.graph;
    r->replace = call_host;
    if (r->value >= r->derivation.source->values.count)
        ox_fail(&call.g->error, OX_E_VALUE, "no value has that id");
    bool ok = read_patterns(r, patterns) && ox_replace(r);
    return oxpy_end(&call, ok ? PyLong_FromUnsignedLong(r->match_count) : NULL);
}

// tensor_types(graph): each (dtype, shape) that a value has, once; None for a size that is no number.
static PyObject *tensor_types(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!PyObject_TypeCheck(object, oxpy.graph_type))
        return PyErr_Format(PyExc_TypeError, "expected a Graph");
    const ox_graph *g = &((oxpy_graph *)object)->g;
    PyObject *list = PyList_New(0);
    for (ox_id id = 1; list && id <= g->types.keys.count; id++) {
        const ox_type *type = ox_table_key(&g->types, id);
        if (type->kind != OX_TYPE_TENSOR || !type->dtype || type->rank == OX_NO_RANK)
            continue;
        PyObject *shape = PyList_New(0);
        for (int i = 0; shape && i < type->rank; i++)
            oxpy_append(&shape, ox_sym_is_const(type->dims[i]) ? PyLong_FromLongLong(type->dims[i])
                                                               : Py_NewRef(Py_None));
        oxpy_append(&list, Py_BuildValue("iN", type->dtype, shape));
    }
    return list;
}

PyMethodDef oxpy_rewrite_functions[] = {
    {"optimize", optimize, METH_VARARGS, NULL},
    {"rewrite_rules", rewrite_rules, METH_NOARGS, NULL},
    {"replace", replace, METH_VARARGS, NULL},
    {"tensor_types", tensor_types, METH_O, NULL},
    {0},
};
