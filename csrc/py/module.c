#define OXPY_IMPORTS_NUMPY
#include "py/module.h"

#include "py/data/deferred.h"
#include "py/data/nest.h"
#include "py/graph/compose.h"
#include "py/graph/derive.h"
#include "py/graph/detached.h"
#include "py/graph/guard.h"
#include "py/graph/quantize.h"
#include "py/graph/rewrite.h"
#include "py/inspect/debug.h"
#include "py/replay/replay.h"
#include "py/tensor/object.h"

oxpy_state oxpy;

static PyObject *package_attribute(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *attribute = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return attribute;
}

static bool create_state(void) {
    static const char *const error_names[] = {
        [OX_E_TRACE] = "TraceError",      [OX_E_SHAPE] = "ShapeError",       [OX_E_DTYPE] = "DTypeError",
        [OX_E_MODEL] = "ModelError",      [OX_E_ARGUMENT] = "ArgumentError", [OX_E_VALUE] = "BadValueError",
        [OX_E_INDEX] = "OutOfRangeError",
    };
    for (uint32_t status = OX_E_TRACE; status < OX_COUNT(error_names); status++)
        if (!(oxpy.errors[status] = package_attribute("oxtrace._errors", error_names[status])))
            return false;
    oxpy.errors[OX_E_MEMORY] = PyExc_MemoryError;
    return (oxpy.callbacks = PyImport_ImportModule("oxtrace._callbacks")) &&
           (oxpy.value_type = (PyTypeObject *)package_attribute("oxtrace._types", "ValueType")) &&
           (oxpy.sparse_type = (PyTypeObject *)package_attribute("oxtrace._types", "EncodedSparseTensor")) &&
           (oxpy.tensor_protocol = PyUnicode_InternFromString("__oxtrace_tensor__")) &&
           (oxpy.dtype_numbers = PyDict_New()) && (oxpy.active = PyContextVar_New("oxtrace.trace", NULL));
}

#ifdef OX_DEBUG
static PyObject *fail_allocation(PyObject *Py_UNUSED(module), PyObject *count) {
    long left = ox_allocations_until_failure;
    ox_allocations_until_failure = PyLong_AsLong(count);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(left);
}
#endif

static PyObject *active_graph(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    oxpy_graph *graph = oxpy_active();
    return Py_NewRef(graph ? (PyObject *)graph : Py_None);
}

static PyMethodDef functions[] = {
    {"active_graph", active_graph, METH_NOARGS, NULL},
#ifdef OX_DEBUG
    {"_fail_allocation", fail_allocation, METH_O, NULL},
#endif
    {0},
};

// What Python needs of the core's enums, named without their prefix.
#define CONSTANT(prefix, name) {#name, prefix##_##name}
static const struct {
    const char *name;
    long value;
} constants[] = {
    CONSTANT(OX, NEWEST_OPSET),      CONSTANT(OX, NEWEST_ML_OPSET), CONSTANT(OX, MAX_OUTPUTS),
    CONSTANT(OX, MAX_RANK),          CONSTANT(OX, GIVES_NEW),       CONSTANT(OX, GIVES_ELEMENTWISE),
    CONSTANT(OX, GIVES_CAST),        CONSTANT(OX, GIVES_VIEW),      CONSTANT(OX, VALUE_NONE),
    CONSTANT(OX, VALUE_INPUT),       CONSTANT(OX, VALUE_DATA),      CONSTANT(OX, VALUE_NODE),
    CONSTANT(OX, LAYOUT_TRANSPOSED), CONSTANT(OX, LAYOUT_RNN),      CONSTANT(OX, LAYOUT_GRU),
    CONSTANT(OX, LAYOUT_LSTM),       CONSTANT(OX, LAYOUT_CHANNELS), CONSTANT(OXPY, ITEM_NODE),
    CONSTANT(OXPY, ITEM_INPUT),      CONSTANT(OXPY, ITEM_OUTPUT),   CONSTANT(OXPY, ITEM_ARGUMENT),
    CONSTANT(OXPY, LARGEST_COPIED),
};

static int add_facts(PyObject *module) {
    static const char *const rows[][4] = {
#define FACT(name, who, versions, sentence) {#name, #who, versions, sentence},
#include "target/facts.def"
    };
    PyObject *facts = PyDict_New();
    for (uint32_t i = 0; facts && i < OX_COUNT(rows); i++) {
        PyObject *fact = Py_BuildValue("sss", rows[i][1], rows[i][2], rows[i][3]);
        if (!fact || PyDict_SetItemString(facts, rows[i][0], fact) < 0)
            Py_CLEAR(facts);
        Py_XDECREF(fact);
    }
    int status = PyModule_AddObjectRef(module, "FACTS", facts);
    Py_XDECREF(facts);
    return status;
}

static int execute(PyObject *module) {
    if (PyArray_ImportNumPyAPI() < 0 || (!oxpy.active && !create_state()))
        return -1;
    oxpy_prepare_tensor_spec();
    const struct {
        PyTypeObject **type;
        PyType_Spec *spec;
    } types[] = {
        {&oxpy.graph_type, &oxpy_graph_spec}, {&oxpy.tensor_type, &oxpy_tensor_spec},
        {&oxpy.dim_type, &oxpy_dim_spec},     {&oxpy.op_type, &oxpy_op_spec},
        {&oxpy.scope_type, &oxpy_scope_spec}, {&oxpy.encoding_type, &oxpy_encoding_spec},
    };
    for (uint32_t i = 0; i < OX_COUNT(types); i++) {
        if (!*types[i].type)
            *types[i].type = (PyTypeObject *)PyType_FromSpec(types[i].spec);
        if (!*types[i].type || PyModule_AddType(module, *types[i].type) < 0)
            return -1;
    }
    PyMethodDef *const tables[] = {
        functions,
        oxpy_op_functions,
        oxpy_dim_functions,
        oxpy_body_functions,
        oxpy_guard_functions,
        oxpy_detached_functions,
        oxpy_module_state_functions,
        oxpy_type_functions,
        oxpy_debug_functions,
        oxpy_node_functions,
        oxpy_tensor_functions,
        oxpy_array_functions,
        oxpy_load_functions,
        oxpy_compose_functions,
        oxpy_derive_functions,
        oxpy_quantize_functions,
        oxpy_rewrite_functions,
        oxpy_deferred_functions,
        oxpy_nest_functions,
        oxpy_alias_functions,
        oxpy_match_functions,
        oxpy_observe_functions,
    };
    for (uint32_t i = 0; i < OX_COUNT(tables); i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            return -1;
    if (!oxpy_set_tensor_metaclass() || !oxpy_add_op_module_type(module))
        return -1;
    // With this, `array + x` leaves the work to x.
    if (PyObject_SetAttrString((PyObject *)oxpy.tensor_type, "__array_ufunc__", Py_None) < 0 ||
        PyObject_SetAttrString((PyObject *)oxpy.dim_type, "__array_ufunc__", Py_None) < 0)
        return -1;
    for (uint32_t i = 0; i < OX_COUNT(constants); i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return -1;
    return oxpy_add_function_types(module) ? add_facts(module) : -1;
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, execute},
#ifdef Py_mod_multiple_interpreters
    {Py_mod_multiple_interpreters, Py_MOD_MULTIPLE_INTERPRETERS_NOT_SUPPORTED},
#endif
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "oxtrace._core", .m_slots = slots};

PyMODINIT_FUNC PyInit__core(void) {
    return PyModuleDef_Init(&definition);
}
