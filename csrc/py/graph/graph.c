// The C half of Graph: its life as a trace, and its inputs, weights and outputs.
#include "py/module.h"

#include "ir/loaded.h"
#include "py/inspect/debug.h"
#include "trace/assumptions.h"
#include "trace/interface.h"
#include "trace/verify.h"

oxpy_graph *oxpy_graph_new(PyTypeObject *type, int opset, oxpy_stage stage) {
    oxpy_graph *self = (oxpy_graph *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    if (!ox_graph_init(&self->g, opset)) {
        Py_DECREF(self);
        return (oxpy_graph *)PyErr_NoMemory();
    }
    self->stage = stage;
    self->empty_scratch = ox_arena_position(&self->g.scratch);
    return self;
}

// Graph(name, opset)
static PyObject *graph_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    ox_bytes name;
    if (!oxpy_expect_arguments(PyTuple_GET_SIZE(args), 2) ||
        !oxpy_text(PyTuple_GET_ITEM(args, 0), "a graph's name", &name))
        return NULL;
    Py_ssize_t opset = PyNumber_AsSsize_t(PyTuple_GET_ITEM(args, 1), NULL);
    if (PyErr_Occurred())
        return NULL;
    if (opset < OX_OLDEST_OPSET || opset > OX_NEWEST_OPSET)
        return PyErr_Format(oxpy.errors[OX_E_VALUE], "the opset must be from %d to %d, not %zd",
                            OX_OLDEST_OPSET, OX_NEWEST_OPSET, opset);
    if (!name.size)
        return PyErr_Format(oxpy.errors[OX_E_VALUE], "a graph's name must not be empty");
    oxpy_graph *self = oxpy_graph_new(type, (int)opset, OXPY_NEW);
    if (self && !(self->g.name = ox_graph_intern(&self->g, name.data, name.size))) {
        oxpy_raise(&self->g.error);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static int graph_traverse(oxpy_graph *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->token);
    Py_VISIT(self->on_nodes);
    return 0;
}

static int graph_clear(oxpy_graph *self) {
    Py_CLEAR(self->token);
    Py_CLEAR(self->on_nodes);
    return 0;
}

static void graph_dealloc(oxpy_graph *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    graph_clear(self);
    Py_XDECREF(self->large_literals);
    oxpy_sites_free(self);
    ox_graph_free(&self->g);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *graph_enter(oxpy_graph *self, PyObject *Py_UNUSED(unused)) {
    if (self->stage != OXPY_NEW)
        return PyErr_Format(oxpy.errors[OX_E_TRACE],
                            "a graph is traced once; start a new trace, and call this graph in it");
    if (!(self->token = PyContextVar_Set(oxpy.active, (PyObject *)self)))
        return NULL;
    self->stage = OXPY_RECORDING;
    self->g.is_recording = true;
    return Py_NewRef(self);
}

static PyObject *graph_exit(oxpy_graph *self, PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count)) {
    if (!self->token)
        return PyErr_Format(oxpy.errors[OX_E_TRACE], "this graph is not being traced");
    PyObject *token = self->token;
    self->token = NULL;
    self->stage = OXPY_FINISHED;
    int status = PyContextVar_Reset(oxpy.active, token);
    Py_DECREF(token);
    oxpy_call call = oxpy_begin_on(self);
    if (self->g.is_recording) // a derived graph has ended by itself
        ox_guard_assumptions(call.g);
    self->g.is_recording = false;
    self->computed_end = self->g.nodes.count; // the examples were held against the inputs' types already
    ox_verify(call.g);
    return oxpy_end(&call, status < 0 ? NULL : Py_NewRef(Py_None));
}

static bool begin_change(oxpy_call *call, oxpy_graph *self, Py_ssize_t given, Py_ssize_t expected) {
    if (!oxpy_expect_arguments(given, expected))
        return false;
    if (self->stage > OXPY_RECORDING) {
        PyErr_SetString(oxpy.errors[OX_E_TRACE],
                        "this trace has ended; declare inputs, weights and outputs inside its `with` block");
        return false;
    }
    *call = oxpy_begin_on(self);
    return true;
}

// _input(name, dtype, shape)
static PyObject *graph_input(oxpy_graph *self, PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_bytes name;
    if (!begin_change(&call, self, count, 3))
        return NULL;
    bool is_free = oxpy_text(args[0], "an input's name", &name) && ox_claim_name(call.g, name);
    const ox_type *type = is_free ? oxpy_type(self, args[1], args[2]) : NULL;
    return oxpy_end(&call, type ? oxpy_wrap(self, ox_add_input(call.g, name, type)) : NULL);
}

// _parameter(name, array)
static PyObject *graph_parameter(oxpy_graph *self, PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    if (!begin_change(&call, self, count, 2))
        return NULL;
    PyArrayObject *array = oxpy_as_array(args[1]);
    ox_id value = array ? oxpy_array_weight(self, args[0], array) : 0;
    Py_XDECREF(array);
    return oxpy_end(&call, oxpy_wrap(self, value));
}

// _output(name, value)
static PyObject *graph_output(oxpy_graph *self, PyObject *const *args, Py_ssize_t count) {
    oxpy_call call;
    ox_bytes name;
    if (!begin_change(&call, self, count, 2))
        return NULL;
    ox_id value = oxpy_text(args[0], "an output's name", &name) ? oxpy_value(self, args[1]) : 0;
    return oxpy_end(&call, value ? oxpy_wrap(self, ox_add_output(call.g, name, value)) : NULL);
}

// _array(value id): the data of a constant.
static PyObject *graph_array(oxpy_graph *self, PyObject *number) {
    size_t value = PyLong_AsSize_t(number);
    if (value >= self->g.values.count || ox_value_at(&self->g, (ox_id)value)->kind != OX_VALUE_DATA)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "%R is not a constant", number);
    oxpy_call call = oxpy_begin_on(self);
    return oxpy_end(&call, oxpy_data_array(self, (ox_id)value));
}

// A dict from name to Tensor, of the outputs if the closure is set, else of the inputs.
static PyObject *get_interface(oxpy_graph *self, void *wants_outputs) {
    PyObject *dict = PyDict_New();
    for (uint32_t i = 0; dict; i++) {
        const ox_body *root = ox_body_at(&self->g, OX_ROOT);
        const ox_id_vec *values = wants_outputs ? &root->outputs : &root->inputs;
        if (i == values->count)
            break;
        if (!wants_outputs && ox_input_default(&self->g, i)) // that makes it a weight
            continue;
        ox_id value = values->items[i];
        PyObject *name = oxpy_str(ox_graph_string(&self->g, ox_value_at(&self->g, value)->name));
        PyObject *tensor = name ? oxpy_wrap(self, value) : NULL;
        if (!tensor || PyDict_SetItem(dict, name, tensor) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(name);
        Py_XDECREF(tensor);
    }
    return dict;
}

static PyObject *get_name(oxpy_graph *self, void *Py_UNUSED(closure)) {
    return oxpy_str(ox_graph_string(&self->g, self->g.name));
}

static PyObject *get_opset(oxpy_graph *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(self->g.opset);
}

static PyObject *get_guards(oxpy_graph *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(!self->g.omits_guards);
}

static PyObject *graph_omit_guards(oxpy_graph *self, PyObject *Py_UNUSED(unused)) {
    self->g.omits_guards = true;
    Py_RETURN_NONE;
}

static PyGetSetDef properties[] = {
    {"inputs", (getter)get_interface, NULL, "The inputs by name, in order.", NULL},
    {"outputs", (getter)get_interface, NULL, "The outputs by name, in order.", "outputs"},
    {"name", (getter)get_name, NULL, "The graph's name.", NULL},
    {"opset", (getter)get_opset, NULL, "The version of the default domain.", NULL},
    {"guards", (getter)get_guards, NULL, "Whether the trace records guards.", NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"__enter__", OXPY_METHOD(graph_enter), METH_NOARGS, NULL},
    OXPY_FAST("__exit__", graph_exit),
    OXPY_FAST("_input", graph_input),
    OXPY_FAST("_parameter", graph_parameter),
    OXPY_FAST("_output", graph_output),
    OXPY_FAST("_encode", oxpy_graph_encode),
    {"_omit_guards", OXPY_METHOD(graph_omit_guards), METH_NOARGS, NULL},
    {"_array", OXPY_METHOD(graph_array), METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, graph_new},
    {Py_tp_dealloc, graph_dealloc},
    {Py_tp_traverse, graph_traverse},
    {Py_tp_clear, graph_clear},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec oxpy_graph_spec = {"oxtrace._core.Graph", sizeof(oxpy_graph), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, slots};
