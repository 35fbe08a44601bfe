// The callable behind `op.Conv` and `oxtrace.opset(domain, version).Conv`.
#include "py/module.h"

#include <structmember.h>

#include "convert/convert.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    ox_op op;    // OX_OP_COUNT for one without a signature
    int version; // of its domain; 0 for the trace's
    bool takes_bodies;
    bool is_shared;  // for lowerings: an equal node that is in view stands in for a new one
    bool is_formula; // for lowerings: it is always expanded
    PyObject *domain, *name;
    // The signature in the opset that it was last called in; only for the default domain.
    int last_opset;
    const ox_schema *last_schema;
} op_object;

// Whether earlier nodes need another version of ai.onnx.ml, which conversion then reconciles.
static bool is_settled_otherwise(const ox_graph *g, const ox_schema *schema, int version) {
    const ox_domain *domain = strcmp(schema->domain, OX_ML_DOMAIN) ? NULL : ox_find_domain(g, OX_ML_DOMAIN);
    return domain && (version > domain->max_version || schema->until < domain->min_version);
}

static const ox_schema *schema_at_version(const op_object *self, ox_graph *g) {
    ox_bytes domain;
    ox_bytes name;
    if (!oxpy_text(self->domain, "a domain", &domain) || !oxpy_text(self->name, "an op's name", &name))
        return NULL;
    if (self->op == OX_OP_COUNT)
        return ox_schema_open(g, domain.data, name.data, self->version);
    const ox_schema *schema = ox_schema_at(self->op, self->version);
    // A version that was withdrawn in favour of a later one can still be converted to that.
    if (!schema || (schema->flags & OX_SCHEMA_REMOVED && schema->until == INT32_MAX))
        ox_fail(&g->error, OX_E_TRACE, "%s does not exist in version %d of its domain", name.data,
                self->version);
    else if (schema->domain[0] && !is_settled_otherwise(g, schema, self->version))
        ox_require_domain(g, schema->domain, self->version, schema->until);
    return g->error.status ? NULL : schema;
}

static const ox_schema *find_schema(op_object *self, ox_graph *g) {
    const ox_schema *schema = self->version ? schema_at_version(self, g) : ox_trace_schema(g, self->op);
    if (schema && !schema->domain[0] && self->op != OX_OP_COUNT) {
        self->last_opset = g->opset;
        self->last_schema = schema;
    }
    return schema;
}

static bool names_a_dtype(const char *keyword) {
    static const char *const names[] = {"to",         "dtype",     "output_dtype",     "output_datatype",
                                        "stash_type", "precision", "softmax_precision"};
    for (uint32_t i = 0; i < OX_COUNT(names); i++)
        if (keyword[0] == names[i][0] && keyword[1] == names[i][1] && strcmp(keyword, names[i]) == 0)
            return true;
    return false;
}

static bool read_keyword(oxpy_graph *graph, const ox_schema *schema, const char *name, PyObject *object,
                         ox_operand *operand) {
    bool is_plain = PyLong_CheckExact(object) || PyList_CheckExact(object) || PyFloat_CheckExact(object) ||
                    object == Py_None;
    if (!is_plain && !(schema->flags & OX_SCHEMA_OPEN) && names_a_dtype(name) &&
        !PyArray_IsScalar(object, Integer)) {
        *operand = ox_named(name, ox_arg_int(oxpy_dtype(object)));
        return operand->integer != 0;
    }
    if (!oxpy_operand(graph, object, operand))
        return false;
    operand->name = name;
    return true;
}

static bool read_output_count(ox_graph *g, PyObject *object, uint32_t *count) {
    if (object == Py_None)
        return true;
    Py_ssize_t number = PyNumber_AsSsize_t(object, NULL);
    if (number < 1 || number > OX_MAX_OUTPUTS)
        return PyErr_Occurred()
                   ? false
                   : ox_fail(&g->error, OX_E_VALUE, "`_outputs` must be from 1 to %d", OX_MAX_OUTPUTS);
    *count = (uint32_t)number;
    return true;
}

static PyObject *record(op_object *self, oxpy_graph *graph, PyObject *const *args, size_t positional,
                        PyObject *keywords) {
    ox_graph *g = &graph->g;
    const ox_schema *schema = self->last_opset == g->opset ? self->last_schema : find_schema(self, g);
    size_t total = positional + (keywords ? (size_t)PyTuple_GET_SIZE(keywords) : 0);
    ox_operand *operands = schema ? ox_arena_array(&g->scratch, ox_operand, total) : NULL;
    if (!operands)
        return NULL;
    size_t count = 0;
    uint32_t output_count = 0;
    bool ok = true;
    for (; ok && count < positional; count += ok)
        ok = oxpy_operand(graph, args[count], &operands[count]);
    for (size_t i = positional; ok && i < total; i++) {
        const char *name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(keywords, (Py_ssize_t)(i - positional)));
        if (name && OX_UNLIKELY(schema->flags & OX_SCHEMA_OPEN) &&
            PyUnicode_FindChar(PyTuple_GET_ITEM(keywords, (Py_ssize_t)(i - positional)), 0, 0, PY_SSIZE_T_MAX,
                               1) >= 0)
            ok = ox_fail(&g->error, OX_E_VALUE, "an attribute's name must not hold a NUL character");
        else if (name && name[0] == '_' && strcmp(name, "_outputs") == 0)
            ok = read_output_count(g, args[i], &output_count);
        else
            count += ok = name && read_keyword(graph, schema, name, args[i], &operands[count]);
    }
    if (!ok) {
        oxpy_blame_call(g, schema->name, operands, count);
        return NULL;
    }
    ox_node_spec spec = {.schema = schema, .output_count = output_count, .is_shared = self->is_shared};
    ox_results results = self->is_formula ? ox_convert_formula(g, &spec, operands, count)
                                          : ox_call_through(g, ox_convert_bound, &spec, operands, count);
    if (results.count > 1)
        return oxpy_wrap_all(graph, results.ids, results.count);
    return oxpy_wrap(graph, ox_result(results, 0));
}

static bool has_callable(PyObject *const *values, PyObject *keywords) {
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++)
        if (PyCallable_Check(values[i]))
            return true;
    return false;
}

static PyObject *op_call(PyObject *object, PyObject *const *args, size_t flags, PyObject *keywords) {
    op_object *self = (op_object *)object;
    size_t positional = (size_t)PyVectorcall_NARGS(flags);
    oxpy_graph *graph = oxpy_active();
    if (OX_UNLIKELY(!graph))
        return oxpy_delegate(object, "call_op", args, positional, keywords);
    if (OX_UNLIKELY(self->takes_bodies) && has_callable(args + positional, keywords))
        return oxpy_delegate(object, "call_with_bodies", args, positional, keywords);
    oxpy_call call = oxpy_begin_on(graph);
    PyObject *result = oxpy_end(&call, record(self, graph, args, positional, keywords));
    return result || !oxpy_moves_to_newest_opset() ? result : op_call(object, args, flags, keywords);
}

// Op(domain, name, version, is_shared=False, is_formula=False, is_custom=False)
static PyObject *op_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    const char *domain;
    const char *name;
    int version;
    int is_shared = 0;
    int is_formula = 0;
    int is_custom = 0;
    if (!PyArg_ParseTuple(args, "ssi|ppp", &domain, &name, &version, &is_shared, &is_formula, &is_custom))
        return NULL;
    ox_op op = is_custom ? OX_OP_COUNT : ox_op_find(domain, name);
    if (version < 0 || (op == OX_OP_COUNT && !(version && domain[0] && name[0])))
        return PyErr_Format(oxpy.errors[OX_E_VALUE], "there is no op '%s' in version %d of '%s'", name,
                            version, domain);
    op_object *self = (op_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->call = op_call;
    self->op = op;
    self->version = version;
    self->is_shared = is_shared;
    self->is_formula = is_formula;
    self->takes_bodies = op == OX_OP_If || op == OX_OP_Loop || op == OX_OP_Scan || op == OX_OP_SequenceMap ||
                         op == OX_OP_FlexAttention;
    self->domain = PyUnicode_FromString(domain);
    self->name = PyUnicode_FromString(name);
    if (!self->domain || !self->name)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void op_dealloc(op_object *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(self->domain);
    Py_XDECREF(self->name);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *op_repr(op_object *self) {
    if (!self->version)
        return PyUnicode_FromFormat("op.%U", self->name);
    return PyUnicode_FromFormat("oxtrace.opset(%R, %d).%U", self->domain, self->version, self->name);
}

static PyObject *op_reduce(op_object *self, PyObject *Py_UNUSED(unused)) {
    return Py_BuildValue("O(OOi)", Py_TYPE(self), self->domain, self->name, self->version);
}

static PyObject *op_describe(PyObject *self, void *function) {
    return oxpy_call_python(function, &self, 1, NULL);
}

// Makes `help` and `inspect` take it for a function, which like a built-in one does not bind.
static PyObject *op_get(PyObject *self, PyObject *Py_UNUSED(instance), PyObject *Py_UNUSED(owner)) {
    return Py_NewRef(self);
}

static PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(op_object, call), READONLY, NULL},
    {"__name__", T_OBJECT, offsetof(op_object, name), READONLY, NULL},
    {"domain", T_OBJECT, offsetof(op_object, domain), READONLY, NULL},
    {"version", T_INT, offsetof(op_object, version), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"__signature__", op_describe, NULL, NULL, "op_signature"},
    {"__doc__", op_describe, NULL, NULL, "op_docstring"},
    {0},
};

static PyMethodDef methods[] = {{"__reduce__", OXPY_METHOD(op_reduce), METH_NOARGS, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, op_new},      {Py_tp_dealloc, op_dealloc}, {Py_tp_call, PyVectorcall_Call},
    {Py_tp_repr, op_repr},    {Py_tp_members, members},    {Py_tp_getset, properties},
    {Py_tp_methods, methods}, {Py_tp_descr_get, op_get},   {0},
};

PyType_Spec oxpy_op_spec = {"oxtrace._core.Op", sizeof(op_object), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE,
                            slots};

// CPython caches the attributes of a module unless that has a `__getattr__`, as `op` does to suggest names.
// This class makes up for it by looking at the module's own names first.
static PyObject *op_module_get(PyObject *self, PyObject *name) {
    PyObject *found = PyDict_GetItemWithError(PyModule_GetDict(self), name);
    return found || PyErr_Occurred() ? Py_XNewRef(found) : PyModule_Type.tp_getattro(self, name);
}

// For cloudpickle, which knows only plain modules.
static PyObject *op_module_reduce(PyObject *self, PyObject *Py_UNUSED(unused)) {
    PyObject *importlib = PyImport_ImportModule("importlib");
    PyObject *import = importlib ? PyObject_GetAttrString(importlib, "import_module") : NULL;
    Py_XDECREF(importlib);
    return import ? Py_BuildValue("N(N)", import, PyModule_GetNameObject(self)) : NULL;
}

bool oxpy_add_op_module_type(PyObject *module) {
    static PyMethodDef own_methods[] = {{"__reduce__", op_module_reduce, METH_NOARGS, NULL}, {0}};
    static PyType_Slot own_slots[] = {{Py_tp_getattro, op_module_get}, {Py_tp_methods, own_methods}, {0}};
    static PyType_Spec spec = {"oxtrace._core.OpModule", 0, 0, Py_TPFLAGS_DEFAULT, own_slots};
    PyObject *type = PyType_FromSpecWithBases(&spec, (PyObject *)&PyModule_Type);
    bool ok = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return ok;
}

// [(domain, name)] of all ops that have a signature.
static PyObject *known_ops(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *list = PyList_New(OX_OP_COUNT);
    for (Py_ssize_t op = 0; list && op < OX_OP_COUNT; op++) {
        const ox_schema *schema = &ox_schemas[ox_ops[op].first];
        PyObject *pair = Py_BuildValue("ss", schema->domain, schema->name);
        if (pair)
            PyList_SET_ITEM(list, op, pair);
        else
            Py_CLEAR(list);
    }
    return list;
}

PyMethodDef oxpy_op_functions[] = {{"known_ops", known_ops, METH_NOARGS, NULL}, {0}};
