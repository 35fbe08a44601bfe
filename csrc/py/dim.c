// The Dim type: an expression in the symbols of one graph.
#include "py/module.h"

static bool is_dim(PyObject *object) {
    return Py_IS_TYPE(object, oxpy.dim_type);
}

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
    return copy;
}

ox_sym oxpy_import_dim(oxpy_graph *graph, const oxpy_dim *dim) {
import context = {& graph->g, & dim->graph->g.syms };
    return dim->graph == graph
               ? dim->sym
               : ox_sym_substitute(&graph->g.syms, context.from, dim->sym, import_symbol, &context);
}

static bool is_size(PyObject *object) {
    return is_dim(object) || PyLong_Check(object) || PyArray_IsScalar(object, Integer);
}

static bool read_size(oxpy_graph *graph, PyObject *object, ox_sym *sym) {
    if (is_dim(object)) {
        *sym = oxpy_import_dim(graph, (oxpy_dim *)object);
        return !graph->g.error.status;
    }
    Py_ssize_t number = PyNumber_AsSsize_t(object, oxpy.errors[OX_E_SHAPE]);
    *sym = ox_sym_of(number);
    return number != -1 || !PyErr_Occurred();
}

// Begins a call on the graph in which two sizes, one of them a Dim, can meet.
static bool begin_pair(oxpy_call *call, PyObject *a, PyObject *b, bool may_mix_traces) {
    oxpy_graph *first = ((oxpy_dim *)(is_dim(a) ? a : b))->graph;
    oxpy_graph *second = ((oxpy_dim *)(is_dim(b) ? b : a))->graph;
    if (first == second || (first->stage == OXPY_DIMS_ONLY) != (second->stage == OXPY_DIMS_ONLY)) {
        *call = oxpy_begin_on(first->stage == OXPY_DIMS_ONLY ? second : first);
        return true;
    }
    if (first->stage != OXPY_DIMS_ONLY && !may_mix_traces) {
        oxpy_fail_foreign(first, second, "Dim");
        oxpy_raise(&first->g.error);
        return false;
    }
    oxpy_graph *neutral = oxpy_graph_new(oxpy.graph_type, OX_NEWEST_OPSET, OXPY_DIMS_ONLY);
    if (!neutral)
        return false;
    *call = oxpy_begin_on(neutral);
    Py_DECREF(neutral);
    return true;
}

typedef ox_sym sym_operation(ox_syms *syms, ox_sym a, ox_sym b);

static PyObject *combine(sym_operation *operation, PyObject *a, PyObject *b) {
    oxpy_call call;
    ox_sym left;
    ox_sym right;
    if (!begin_pair(&call, a, b, false))
        return NULL;
    if (!read_size(call.graph, a, &left) || !read_size(call.graph, b, &right))
        return oxpy_end(&call, NULL);
    if (right == 0 && (operation == ox_sym_floordiv || operation == ox_sym_mod))
        return oxpy_end(&call, PyErr_Format(PyExc_ZeroDivisionError, "%R divided by zero", a));
    return oxpy_end(&call, oxpy_wrap_sym(call.graph, operation(&call.g->syms, left, right)));
}

static PyObject *as_tensor(PyObject *object) {
    oxpy_call call;
    if (!is_dim(object))
        return Py_NewRef(object);
    if (!oxpy_begin(&call, "Arithmetic that makes a tensor of a Dim"))
        return NULL;
    return oxpy_end(&call, oxpy_wrap(call.graph, oxpy_value(call.graph, object)));
}

// What is not a whole number is computed at run time, as a tensor. `operation` may be NULL.
static PyObject *arithmetic(sym_operation *operation, binaryfunc on_tensors, PyObject *a, PyObject *b) {
    PyObject *other = is_dim(a) ? b : a;
    if (operation && is_size(other))
        return combine(operation, a, b);
    if (!is_size(other) && !PyFloat_Check(other) && !PyArray_IsScalar(other, Floating) &&
        !PyArray_Check(other))
        Py_RETURN_NOTIMPLEMENTED;
    PyObject *tensor = as_tensor(is_dim(a) ? a : b);
    PyObject *result = !tensor ? NULL : is_dim(a) ? on_tensors(tensor, b) : on_tensors(a, tensor);
    Py_XDECREF(tensor);
    return result;
}

#define OPERATOR(name, operation, on_tensors)           \
    static PyObject *name(PyObject *a, PyObject *b) {   \
        return arithmetic(operation, on_tensors, a, b); \
    }
OPERATOR(dim_add, ox_sym_add, PyNumber_Add)
OPERATOR(dim_subtract, ox_sym_sub, PyNumber_Subtract)
OPERATOR(dim_multiply, ox_sym_mul, PyNumber_Multiply)
OPERATOR(dim_floor_divide, ox_sym_floordiv, PyNumber_FloorDivide)
OPERATOR(dim_remainder, ox_sym_mod, PyNumber_Remainder)
OPERATOR(dim_true_divide, NULL, PyNumber_TrueDivide)

static ox_sym sym_power(ox_syms *syms, ox_sym base, ox_sym exponent) {
    ox_sym power = 1;
    for (; exponent > 0 && power != OX_UNKNOWN; exponent--)
        power = ox_sym_mul(syms, power, base);
    return power;
}

static PyObject *tensor_power(PyObject *a, PyObject *b) {
    return PyNumber_Power(a, b, Py_None);
}

static PyObject *dim_power(PyObject *a, PyObject *b, PyObject *modulus) {
    if (modulus != Py_None)
        Py_RETURN_NOTIMPLEMENTED;
    int overflow;
    long exponent = PyLong_Check(b) ? PyLong_AsLongAndOverflow(b, &overflow) : 0;
    if (exponent >= 0)
        return arithmetic(PyLong_Check(b) && exponent < 64 ? sym_power : NULL, tensor_power, a, b);
    PyObject *real = PyNumber_Float(b); // as in Python, a negative power of a whole number is a float
    PyObject *result = real ? arithmetic(NULL, tensor_power, a, real) : NULL;
    Py_XDECREF(real);
    return result;
}

static PyObject *dim_divmod(PyObject *a, PyObject *b) {
    PyObject *quotient = PyNumber_FloorDivide(a, b);
    return quotient ? Py_BuildValue("NN", quotient, PyNumber_Remainder(a, b)) : NULL;
}

static PyObject *dim_negative(oxpy_dim *self) {
    oxpy_call call = oxpy_begin_on(self->graph);
    return oxpy_end(&call, oxpy_wrap_sym(call.graph, ox_sym_sub(&call.g->syms, 0, self->sym)));
}

static PyObject *dim_absolute(oxpy_dim *self) {
    oxpy_call call = oxpy_begin_on(self->graph);
    ox_syms *syms = &call.g->syms;
    return oxpy_end(&call,
                    oxpy_wrap_sym(call.graph, ox_sym_max(syms, self->sym, ox_sym_sub(syms, 0, self->sym))));
}

static PyObject *dim_itself(PyObject *self) {
    return Py_NewRef(self);
}

static PyObject *dim_copy(PyObject *self, PyObject *Py_UNUSED(memo)) {
    return Py_NewRef(self);
}

static ox_proof prove(ox_syms *syms, ox_sym a, ox_sym b, int relation) {
    switch (relation) {
    case Py_LT: return ox_sym_less(syms, a, b);
    case Py_LE: return ox_sym_at_most(syms, a, b);
    case Py_GT: return ox_sym_less(syms, b, a);
    case Py_GE: return ox_sym_at_most(syms, b, a);
    default: break;
    }
    ox_proof equal = ox_sym_equal(syms, a, b);
    return relation == Py_EQ || equal == OX_MAYBE ? equal : equal == OX_YES ? OX_NO : OX_YES;
}

static PyObject *dim_compare(PyObject *self, PyObject *other, int relation) {
    static const char *const signs[] = {
        [Py_LT] = "<", [Py_LE] = "<=", [Py_EQ] = "==", [Py_NE] = "!=", [Py_GT] = ">", [Py_GE] = ">="};
    ox_proof proof = OX_MAYBE;
    if (is_size(other)) {
        oxpy_call call;
        ox_sym left;
        ox_sym right;
        if (!begin_pair(&call, self, other, true))
            return NULL;
        bool ok = read_size(call.graph, self, &left) && read_size(call.graph, other, &right);
        proof = ok ? prove(&call.g->syms, left, right, relation) : OX_MAYBE;
        PyObject *answer = oxpy_end(&call, ok ? PyBool_FromLong(proof == OX_YES) : NULL);
        if (!answer || proof != OX_MAYBE)
            return answer;
        Py_DECREF(answer);
    } else if (!PyFloat_Check(other) && !PyArray_IsScalar(other, Floating) && !PyArray_Check(other)) {
        Py_RETURN_NOTIMPLEMENTED;
    }
    PyObject *args[] = {self, PyUnicode_FromString(signs[relation]), other};
    PyObject *condition = args[1] ? oxpy_call_python("_condition", "Condition", args, 3, NULL) : NULL;
    Py_XDECREF(args[1]);
    return condition;
}

static int dim_bool(PyObject *self) {
    PyObject *zero = PyLong_FromLong(0);
    int truth = zero ? PyObject_RichCompareBool(self, zero, Py_NE) : -1;
    Py_XDECREF(zero);
    return truth;
}

static PyObject *dim_number(PyObject *self) {
    return PyErr_Format(
        oxpy.errors[OX_E_TRACE],
        "the size %R is not known until the model runs, so it is no Python number; keep it as a Dim "
        "(arithmetic such as `** 0.5`, oxtrace.sym_min, oxtrace.arange), or loop over it with "
        "oxtrace.fori_loop",
        self);
}

static PyObject *dim_array(PyObject *self, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(keywords)) {
    return dim_number(self);
}

static PyObject *dim_repr(oxpy_dim *self) {
    oxpy_call call = oxpy_begin_on(self->graph);
    const char *text = ox_sym_text(call.g, self->sym);
    return oxpy_end(&call, oxpy_str((ox_bytes){text, strlen(text)}));
}

// By its text, since equal Dims may live in different graphs.
static Py_hash_t dim_hash(oxpy_dim *self) {
    PyObject *text = dim_repr(self);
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
    if (!name[0] || min < 0)
        return PyErr_Format(oxpy.errors[OX_E_SHAPE], "a Dim needs a name, and cannot be negative");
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
    {0},
};

static PyMethodDef methods[] = {
    {"__copy__", dim_copy, METH_NOARGS, NULL},
    {"__deepcopy__", dim_copy, METH_O, NULL},
    {"__array__", OXPY_METHOD(dim_array), METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "Dim(name, min=None, max=None)\n--\n\nA size that is known when the model runs."},
    {Py_tp_new, dim_new},
    {Py_tp_dealloc, dim_dealloc},
    {Py_tp_traverse, dim_traverse},
    {Py_tp_repr, dim_repr},
    {Py_tp_hash, dim_hash},
    {Py_tp_richcompare, dim_compare},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {Py_nb_add, dim_add},
    {Py_nb_subtract, dim_subtract},
    {Py_nb_multiply, dim_multiply},
    {Py_nb_floor_divide, dim_floor_divide},
    {Py_nb_remainder, dim_remainder},
    {Py_nb_true_divide, dim_true_divide},
    {Py_nb_divmod, dim_divmod},
    {Py_nb_power, dim_power},
    {Py_nb_negative, dim_negative},
    {Py_nb_positive, dim_itself},
    {Py_nb_absolute, dim_absolute},
    {Py_nb_bool, dim_bool},
    {Py_nb_int, dim_number},
    {Py_nb_float, dim_number},
    {Py_nb_index, dim_number},
    {0},
};

PyType_Spec oxpy_dim_spec = {"oxtrace.Dim", sizeof(oxpy_dim), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
                             slots};

static PyObject *extreme(sym_operation *operation, int relation, PyObject *const *args, Py_ssize_t count) {
    if (!oxpy_expect_arguments(count, 2))
        return NULL;
    if (!is_dim(args[0]) && !is_dim(args[1])) {
        int second_wins = PyObject_RichCompareBool(args[1], args[0], relation);
        return second_wins < 0 ? NULL : Py_NewRef(args[second_wins]);
    }
    if (!is_size(args[0]) || !is_size(args[1]))
        return PyErr_Format(oxpy.errors[OX_E_DTYPE], "expected ints or Dims, not %R and %R", args[0],
                            args[1]);
    return combine(operation, args[0], args[1]);
}

static PyObject *sym_min(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return extreme(ox_sym_min, Py_LT, args, count);
}

static PyObject *sym_max(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return extreme(ox_sym_max, Py_GT, args, count);
}

PyMethodDef oxpy_dim_functions[] = {
    {"sym_min", OXPY_METHOD(sym_min), METH_FASTCALL, "sym_min(a, b, /)\n--\n\nThe smaller of two sizes."},
    {"sym_max", OXPY_METHOD(sym_max), METH_FASTCALL, "sym_max(a, b, /)\n--\n\nThe larger of two sizes."},
    {0},
};
