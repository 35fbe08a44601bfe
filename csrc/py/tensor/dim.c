// The Dim type: an expression in the symbols of one graph.
#include "py/tensor/dim.h"

PyObject *oxpy_wrap_sym(oxpy_graph *graph, ox_sym sym) {
    if (ox_sym_is_const(sym))
        return PyLong_FromLongLong(sym);
    if (sym == OX_UNKNOWN) {
        ox_fail(&graph->g.error, OX_E_SHAPE, "a size overflows, or its expression is past the size limit");
        return NULL;
    }
    oxpy_dim *dim = PyObject_GC_New(oxpy_dim, oxpy.dim_type);
    if (!dim)
        return NULL;
    dim->graph = (oxpy_graph *)Py_NewRef(graph);
    dim->sym = sym;
    PyObject_GC_Track(dim);
    return (PyObject *)dim;
}

static bool narrow(ox_graph *g, ox_sym symbol, int64_t min, int64_t max) {
    return symbol == OX_UNKNOWN || ox_sym_narrow(&g->syms, symbol, min, max) ||
           ox_fail(&g->error, OX_E_SHAPE, "the bounds declared for '%s' leave it no value",
                   ox_sym_text(g, symbol));
}

enum { BOUNDS = OX_RELIES_ON_MIN | OX_RELIES_ON_MAX };

typedef struct {
    ox_graph *to;
    const ox_syms *from;
} import;

static ox_sym import_symbol(void *context, ox_sym symbol) {
    const import *self = context;
    const ox_expr_info *info = ox_sym_info(self->from, symbol);
    // Two graphs may well have made up the same name, for sizes that have nothing to do with each other.
    if (info->is_fresh)
        return ox_sym_fresh(&self->to->syms, info->min, info->max);
    ox_sym copy = ox_sym_symbol(&self->to->syms, info->name, strlen(info->name));
    narrow(self->to, copy, info->min, info->max);
    ox_sym_rely(&self->to->syms, copy, info->relied & BOUNDS);
    return copy;
}

// What is worked out from a Dim apart from the trace, as in `n <= 2` for `n = Dim("n", max=2)`, may steer it
// all the same.
static void rely_on_bounds(const oxpy_dim *dim) {
    ox_syms *own = &dim->graph->g.syms;
    oxpy_graph *trace = oxpy_active();
    ox_sym_rely(own, dim->sym, BOUNDS);
    for (ox_id id = 1; trace && id <= own->exprs.keys.count; id++) {
        const ox_expr_info *info = ox_sym_info(own, OX_UNKNOWN | id);
        if (info->name && info->relied & ~OX_IS_OPERAND)
            ox_sym_rely(&trace->g.syms, ox_sym_named(&trace->g.syms, info->name, strlen(info->name)), BOUNDS);
    }
}

ox_sym oxpy_import_dim(oxpy_graph *graph, const oxpy_dim *dim) {
    if (graph->stage != OXPY_RECORDING && graph->stage != OXPY_NEW)
        rely_on_bounds(dim);
import context = {& graph->g, & dim->graph->g.syms };
    return dim->graph == graph
               ? dim->sym
               : ox_sym_substitute(&graph->g.syms, context.from, dim->sym, import_symbol, &context);
}

static PyObject *dim_itself(PyObject *self) {
    return Py_NewRef(self);
}

static PyObject *dim_copy(PyObject *self, PyObject *Py_UNUSED(memo)) {
    return Py_NewRef(self);
}

static int dim_bool(PyObject *self) {
    PyObject *zero = PyLong_FromLong(0);
    int truth = zero ? PyObject_RichCompareBool(self, zero, Py_NE) : -1;
    Py_XDECREF(zero);
    return truth;
}

static PyObject *dim_text(oxpy_dim *self) {
    oxpy_call call = oxpy_begin_on(self->graph);
    const char *text = ox_sym_text(call.g, self->sym);
    return oxpy_end(&call, oxpy_str((ox_bytes){text, strlen(text)}));
}

static PyObject *dim_number(PyObject *self) {
    PyObject *text = oxpy_meet_unknown() ? dim_text((oxpy_dim *)self) : NULL;
    if (!text)
        return NULL;
    PyErr_Format(oxpy.errors[OX_E_TRACE],
                 "the size %U is not known until the model runs, so it is no Python number; keep it as a Dim "
                 "(arithmetic such as `** 0.5`, oxtrace.sym_min, oxtrace.arange), or loop over it with "
                 "oxtrace.fori_loop",
                 text);
    Py_DECREF(text);
    return NULL;
}

static PyObject *dim_array(PyObject *self, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(keywords)) {
    return dim_number(self);
}

// Whether the running Python code is oxtrace's own, which sees a Dim as what it is.
static bool is_own_code(void) {
    PyObject *globals = PyEval_GetGlobals();
    PyObject *name = globals ? PyDict_GetItemString(globals, "__name__") : NULL;
    const char *text = name && PyUnicode_Check(name) ? PyUnicode_AsUTF8(name) : "";
    if (!text)
        PyErr_Clear();
    return text && strncmp(text, "oxtrace.", strlen("oxtrace.")) == 0;
}

static bool is_watched(const oxpy_dim *self) {
    return self->graph->stage == OXPY_RECORDING && !is_own_code();
}

static bool passes(const char *check, oxpy_dim *self) {
    PyObject *dim = (PyObject *)self;
    PyObject *result = is_watched(self) ? oxpy_call_python(check, &dim, 1, NULL) : Py_NewRef(Py_None);
    Py_XDECREF(result);
    return result != NULL;
}

static PyObject *get_class(PyObject *self, void *Py_UNUSED(closure)) {
    return is_watched((oxpy_dim *)self) ? oxpy_call_python("apparent_class", &self, 1, NULL)
                                        : Py_NewRef(Py_TYPE(self));
}

static PyObject *dim_repr(oxpy_dim *self) {
    return passes("check_text", self) ? dim_text(self) : NULL;
}

static PyObject *dim_format(oxpy_dim *self, PyObject *Py_UNUSED(specification)) {
    return dim_repr(self);
}

// By its text, since equal Dims may live in different graphs.
static Py_hash_t dim_hash(oxpy_dim *self) {
    PyObject *text = passes("check_hash", self) ? dim_text(self) : NULL;
    Py_hash_t hash = text ? PyObject_Hash(text) : -1;
    Py_XDECREF(text);
    return hash;
}

static bool read_bound(PyObject *object, int64_t *bound) {
    if (object != Py_None)
        *bound = PyNumber_AsSsize_t(object, NULL);
    return !PyErr_Occurred();
}

static PyObject *dim_new(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *keywords) {
    static char *names[] = {"name", "min", "max", NULL};
    const char *name;
    PyObject *min_object = Py_None;
    PyObject *max_object = Py_None;
    int64_t min = 0;
    int64_t max = OX_NO_MAX;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "s|OO:Dim", names, &name, &min_object, &max_object) ||
        !read_bound(min_object, &min) || !read_bound(max_object, &max))
        return NULL;
    if (!name[0] || strcmp(name, "?") == 0)
        return PyErr_Format(oxpy.errors[OX_E_SHAPE], "a Dim needs a name; a size without one is None");
    if (min < 0)
        return PyErr_Format(oxpy.errors[OX_E_SHAPE], "a Dim cannot be negative");
    oxpy_graph *graph = oxpy_graph_new(oxpy.graph_type, OX_NEWEST_OPSET, OXPY_DIMS_ONLY);
    if (!graph)
        return NULL;
    oxpy_call call = oxpy_begin_on(graph);
    Py_DECREF(graph);
    bool has_bounds = min_object != Py_None || max_object != Py_None;
    ox_sym sym = (has_bounds ? ox_sym_symbol : ox_sym_parse)(&call.g->syms, name, strlen(name));
    return oxpy_end(&call, !has_bounds || narrow(call.g, sym, min, max) ? oxpy_wrap_sym(graph, sym) : NULL);
}

static PyObject *get_bound(oxpy_dim *self, void *is_upper) {
    if (self->graph->stage != OXPY_RECORDING)
        rely_on_bounds(self);
    int64_t bound = (is_upper ? ox_sym_upper : ox_sym_lower)(&self->graph->g.syms, self->sym);
    return bound == OX_NO_MIN || bound == OX_NO_MAX ? Py_NewRef(Py_None) : PyLong_FromLongLong(bound);
}

static void dim_dealloc(oxpy_dim *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->graph);
    PyObject_GC_Del(self);
    Py_DECREF(oxpy.dim_type);
}

static int dim_traverse(oxpy_dim *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->graph);
    return 0;
}

static PyGetSetDef properties[] = {
    {"min", (getter)get_bound, NULL, "A value that it is never below, or None.", NULL},
    {"max", (getter)get_bound, NULL, "A value that it is never above, or None.", "upper"},
    {"__class__", get_class, NULL, "To the code of a script or a module, this is int.", NULL},
    {0},
};

static PyObject *dim_bit_length(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return oxpy_call_python("dim_bit_length", &self, 1, NULL);
}

static PyMethodDef methods[] = {
    {"bit_length", dim_bit_length, METH_NOARGS,
     "bit_length($self, /)\n--\n\nThe number of its binary digits, as for an int."},
    {"__copy__", dim_copy, METH_NOARGS, NULL},
    {"__format__", (PyCFunction)dim_format, METH_O, NULL},
    {"__deepcopy__", dim_copy, METH_O, NULL},
    {"__array__", OXPY_METHOD(dim_array), METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "Dim(name, min=None, max=None)\n--\n\nA size that is known when the model runs. Equal names are "
     "one size. `min` and `max` are bounds that tracing may rely on, and that the model then checks."},
    {Py_tp_new, dim_new},
    {Py_tp_dealloc, dim_dealloc},
    {Py_tp_traverse, dim_traverse},
    {Py_tp_repr, dim_repr},
    {Py_tp_hash, dim_hash},
    {Py_tp_richcompare, oxpy_dim_compare},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {Py_nb_add, oxpy_dim_add},
    {Py_nb_subtract, oxpy_dim_subtract},
    {Py_nb_multiply, oxpy_dim_multiply},
    {Py_nb_floor_divide, oxpy_dim_floor_divide},
    {Py_nb_remainder, oxpy_dim_remainder},
    {Py_nb_true_divide, oxpy_dim_true_divide},
    {Py_nb_divmod, oxpy_dim_divmod},
    {Py_nb_power, oxpy_dim_power},
    {Py_nb_and, oxpy_dim_and},
    {Py_nb_or, oxpy_dim_or},
    {Py_nb_xor, oxpy_dim_xor},
    {Py_nb_lshift, oxpy_dim_shift_left},
    {Py_nb_rshift, oxpy_dim_shift_right},
    {Py_nb_negative, oxpy_dim_negative},
    {Py_nb_positive, dim_itself},
    {Py_nb_absolute, oxpy_dim_absolute},
    {Py_nb_bool, dim_bool},
    {Py_nb_int, dim_number},
    {Py_nb_float, dim_number},
    {Py_nb_index, dim_number},
    {0},
};

PyType_Spec oxpy_dim_spec = {"oxtrace.Dim", sizeof(oxpy_dim), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
                             slots};
