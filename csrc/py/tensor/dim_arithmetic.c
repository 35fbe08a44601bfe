// Arithmetic on Dims, and their comparisons.
#include "py/tensor/dim.h"

static bool is_dim(PyObject *object) {
    return Py_IS_TYPE(object, oxpy.dim_type);
}

static bool is_size(PyObject *object) {
    return is_dim(object) || PyLong_Check(object) || PyArray_IsScalar(object, Integer);
}

static bool read_size(oxpy_graph *graph, PyObject *object, ox_sym *sym) {
    if (is_dim(object)) {
        *sym = oxpy_import_dim(graph, (oxpy_dim *)object);
        ox_sym_rely(&graph->g.syms, *sym, OX_IS_OPERAND);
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

static PyObject *tensor_power(PyObject *a, PyObject *b) {
    return PyNumber_Power(a, b, Py_None);
}

// What is not a whole number is computed at run time, as a tensor or a script's float. `operation` may be
// NULL.
static PyObject *arithmetic(sym_operation *operation, binaryfunc on_tensors, PyObject *a, PyObject *b) {
    PyObject *other = is_dim(a) ? b : a;
    if (operation && is_size(other))
        return combine(operation, a, b);
    if (!is_size(other) && !PyFloat_Check(other) && !PyArray_IsScalar(other, Floating) &&
        !PyArray_Check(other))
        Py_RETURN_NOTIMPLEMENTED;
    PyObject *dim = is_dim(a) ? a : b;
    bool gives_float = PyFloat_Check(other) || (on_tensors == PyNumber_TrueDivide && is_size(other));
    PyObject *use[] = {dim, gives_float ? Py_True : Py_False};
    bool may_be_scripts = ((oxpy_dim *)dim)->graph->stage == OXPY_RECORDING && !PyArray_Check(other);
    PyObject *tensor = may_be_scripts ? oxpy_call_python("for_arithmetic", use, 2, NULL) : as_tensor(dim);
    PyObject *result = !tensor ? NULL : is_dim(a) ? on_tensors(tensor, b) : on_tensors(a, tensor);
    Py_XDECREF(tensor);
    return result;
}

#define OPERATOR(name, operation, on_tensors)           \
    PyObject *name(PyObject *a, PyObject *b) {          \
        return arithmetic(operation, on_tensors, a, b); \
    }
OPERATOR(oxpy_dim_add, ox_sym_add, PyNumber_Add)
OPERATOR(oxpy_dim_subtract, ox_sym_sub, PyNumber_Subtract)
OPERATOR(oxpy_dim_multiply, ox_sym_mul, PyNumber_Multiply)
OPERATOR(oxpy_dim_floor_divide, ox_sym_floordiv, PyNumber_FloorDivide)
OPERATOR(oxpy_dim_remainder, ox_sym_mod, PyNumber_Remainder)
OPERATOR(oxpy_dim_true_divide, NULL, PyNumber_TrueDivide)

static ox_sym sym_power(ox_syms *syms, ox_sym base, ox_sym exponent) {
    ox_sym power = 1;
    for (; exponent > 0 && power != OX_UNKNOWN; exponent--)
        power = ox_sym_mul(syms, power, base);
    return power;
}

PyObject *oxpy_dim_power(PyObject *a, PyObject *b, PyObject *modulus) {
    if (modulus != Py_None)
        Py_RETURN_NOTIMPLEMENTED;
    int overflow;
    long exponent = PyLong_Check(b) ? PyLong_AsLongAndOverflow(b, &overflow) : 0;
    bool is_expression = PyLong_Check(b) && exponent < 64;
    if (exponent >= 0 && !is_expression && is_size(a) && is_size(b))
        return oxpy_call_python("integer_power", (PyObject *[]){a, b}, 2, NULL);
    if (exponent >= 0)
        return arithmetic(is_expression ? sym_power : NULL, tensor_power, a, b);
    PyObject *real = PyNumber_Float(b); // as in Python, a negative power of a whole number is a float
    PyObject *result = real ? arithmetic(NULL, tensor_power, a, real) : NULL;
    Py_XDECREF(real);
    return result;
}

static PyObject *on_bits(const char *sign, PyObject *a, PyObject *b) {
    if (!is_size(a) || !is_size(b))
        Py_RETURN_NOTIMPLEMENTED;
    PyObject *args[] = {PyUnicode_FromString(sign), a, b};
    PyObject *result = args[0] ? oxpy_call_python("on_bits", args, 3, NULL) : NULL;
    Py_XDECREF(args[0]);
    return result;
}

#define BITWISE(name, sign)                    \
    PyObject *name(PyObject *a, PyObject *b) { \
        return on_bits(sign, a, b);            \
    }
BITWISE(oxpy_dim_and, "&")
BITWISE(oxpy_dim_or, "|")
BITWISE(oxpy_dim_xor, "^")
BITWISE(oxpy_dim_shift_left, "<<")
BITWISE(oxpy_dim_shift_right, ">>")

PyObject *oxpy_dim_divmod(PyObject *a, PyObject *b) {
    PyObject *quotient = PyNumber_FloorDivide(a, b);
    return quotient ? Py_BuildValue("NN", quotient, PyNumber_Remainder(a, b)) : NULL;
}

PyObject *oxpy_dim_negative(oxpy_dim *self) {
    oxpy_call call = oxpy_begin_on(self->graph);
    return oxpy_end(&call, oxpy_wrap_sym(call.graph, ox_sym_sub(&call.g->syms, 0, self->sym)));
}

PyObject *oxpy_dim_absolute(oxpy_dim *self) {
    oxpy_call call = oxpy_begin_on(self->graph);
    ox_syms *syms = &call.g->syms;
    return oxpy_end(&call,
                    oxpy_wrap_sym(call.graph, ox_sym_max(syms, self->sym, ox_sym_sub(syms, 0, self->sym))));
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

PyObject *oxpy_dim_compare(PyObject *self, PyObject *other, int relation) {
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
    PyObject *condition = args[1] ? oxpy_call_python("Condition", args, 3, NULL) : NULL;
    Py_XDECREF(args[1]);
    return condition;
}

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

typedef struct {
    oxpy_graph *from, *to;
    PyObject *value_of, *choose;
} substitution;

// Takes over the reference.
static ox_sym sym_of_result(oxpy_graph *graph, PyObject *result) {
    ox_sym sym = OX_UNKNOWN;
    if (result && !read_size(graph, result, &sym))
        sym = OX_UNKNOWN;
    Py_XDECREF(result);
    return sym;
}

static ox_sym replace_symbol(void *context, ox_sym symbol) {
    const substitution *self = context;
    const ox_expr_info *info = ox_sym_info(&self->from->g.syms, symbol);
    PyObject *result = PyErr_Occurred()
                           ? NULL
                           : PyObject_CallFunction(self->value_of, "sLLN", info->name, (long long)info->min,
                                                   (long long)info->max, PyBool_FromLong(info->is_fresh));
    return sym_of_result(self->to, result);
}

static ox_sym choose_operand(void *context, ox_sym_kind kind, ox_sym a, ox_sym b) {
    const substitution *self = context;
    if (a == OX_UNKNOWN || b == OX_UNKNOWN)
        return OX_UNKNOWN;
    return sym_of_result(self->to,
                         PyObject_CallFunction(self->choose, "iNN", kind == OX_SYM_MAX ? 1 : -1,
                                               oxpy_wrap_sym(self->to, a), oxpy_wrap_sym(self->to, b)));
}

// substitute(dim, value_of, choose=None). `value_of(name, min, max, is_fresh)` gives an int for each symbol.
// With `choose(sign, a, b)`, which gives each min (-1) and max (1), it may give Dims too.
static PyObject *substitute(PyObject *Py_UNUSED(module), PyObject *args) {
    oxpy_dim *dim;
    substitution self = {0};
    if (!PyArg_ParseTuple(args, "O!O|O", oxpy.dim_type, &dim, &self.value_of, &self.choose))
        return NULL;
    self.from = dim->graph;
    self.to = self.choose ? oxpy_graph_new(oxpy.graph_type, OX_NEWEST_OPSET, OXPY_DIMS_ONLY)
                          : (oxpy_graph *)Py_NewRef(self.from);
    if (!self.to)
        return NULL;
    oxpy_call call = oxpy_begin_on(self.to);
    Py_DECREF(self.to);
    ox_sym result = ox_sym_settle(&call.g->syms, &self.from->g.syms, dim->sym, replace_symbol,
                                  self.choose ? choose_operand : NULL, &self);
    if (result == OX_UNKNOWN && !PyErr_Occurred() && call.g->error.status != OX_E_MEMORY)
        PyErr_SetString(PyExc_ArithmeticError, "a size overflows, or is divided by zero");
    return oxpy_end(&call, PyErr_Occurred() ? NULL : oxpy_wrap_sym(self.to, result));
}

// operation(dim): its outermost operator, then the operands as `ox_expr` has them. A symbol gives ("",).
static PyObject *operation(PyObject *Py_UNUSED(module), PyObject *args) {
    static const char *const operators[] = {
        [OX_SYM_SYMBOL] = "", [OX_SYM_SUM] = "+",   [OX_SYM_PRODUCT] = "*", [OX_SYM_FLOORDIV] = "//",
        [OX_SYM_MOD] = "%",   [OX_SYM_MIN] = "min", [OX_SYM_MAX] = "max",
    };
    oxpy_dim *dim;
    if (!PyArg_ParseTuple(args, "O!", oxpy.dim_type, &dim))
        return NULL;
    const ox_expr *expr = ox_sym_expr(&dim->graph->g.syms, dim->sym);
    Py_ssize_t count = expr->kind == OX_SYM_SYMBOL ? 0 : expr->count;
    PyObject *parts = PyTuple_New(count + 1);
    for (Py_ssize_t i = 0; parts && i <= count; i++) {
        PyObject *part =
            i ? oxpy_wrap_sym(dim->graph, expr->args[i - 1]) : PyUnicode_FromString(operators[expr->kind]);
        if (part)
            PyTuple_SET_ITEM(parts, i, part);
        else
            Py_CLEAR(parts);
    }
    return parts;
}

PyMethodDef oxpy_dim_functions[] = {
    {"operation", operation, METH_VARARGS, NULL},
    {"substitute", substitute, METH_VARARGS, NULL},
    {"sym_min", OXPY_METHOD(sym_min), METH_FASTCALL, "sym_min(a, b, /)\n--\n\nThe smaller of two sizes."},
    {"sym_max", OXPY_METHOD(sym_max), METH_FASTCALL, "sym_max(a, b, /)\n--\n\nThe larger of two sizes."},
    {0},
};
