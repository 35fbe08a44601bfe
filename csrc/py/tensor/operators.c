// Python's operators on a Tensor.
#include "py/tensor/object.h"

// False for what Python should offer to the other side, or compare by identity.
static bool is_operand(PyObject *object, PyObject *tensor) {
    if (oxpy_is_tensor(object) || PyFloat_CheckExact(object) || PyLong_Check(object) ||
        Py_IS_TYPE(object, oxpy.dim_type) || PyArray_Check(object))
        return true;
    if (PyUnicode_Check(object) || PyBytes_Check(object))
        return oxpy_tensor_type((oxpy_tensor *)tensor)->dtype == OX_STRING;
    PyObject *type = (PyObject *)Py_TYPE(object);
    return PyList_Check(object) || PyTuple_Check(object) || PyFloat_Check(object) ||
           PyComplex_Check(object) || PyArray_IsScalar(object, Generic) ||
           PyObject_HasAttr(type, oxpy.tensor_protocol) || PyObject_HasAttrString(type, "__array__");
}

// `function` remembers the look-up of `name`. For an operator with one operand, `b` is NULL.
static PyObject *operate(const ox_tensor_function **function, const char *name, PyObject *a, PyObject *b,
                         bool in_place) {
    oxpy_call call;
    if (b && !(oxpy_is_tensor(a) ? is_operand(b, a) : is_operand(a, b)))
        Py_RETURN_NOTIMPLEMENTED;
    if (!*function)
        *function = oxpy_function_named(name);
    if (!oxpy_begin(&call, "An operator on a Tensor"))
        return NULL;
    PyObject *operands[] = {a, b};
    PyObject *result = oxpy_end(&call, oxpy_lower(call.graph, *function, operands, b ? 2 : 1, in_place));
    return result || in_place || !b ? result : oxpy_retry_as_complex(NULL, name, operands, 2, NULL);
}

#define UNARY(name)                                       \
    static PyObject *operator_##name(PyObject *a) {       \
        static const ox_tensor_function *function;        \
        return operate(&function, #name, a, NULL, false); \
    }
#define BINARY(name)                                             \
    static const ox_tensor_function *function_##name;            \
    static PyObject *operator_##name(PyObject *a, PyObject *b) { \
        return operate(&function_##name, #name, a, b, false);    \
    }                                                            \
    static PyObject *in_place_##name(PyObject *a, PyObject *b) { \
        return operate(&function_##name, #name, a, b, true);     \
    }
UNARY(neg)
UNARY(abs)
UNARY(bitwise_not)
BINARY(add)
BINARY(sub)
BINARY(mul)
BINARY(div)
BINARY(floor_divide)
BINARY(remainder)
BINARY(pow)
BINARY(bitwise_and)
BINARY(bitwise_or)
BINARY(bitwise_xor)

// As in PyTorch, `a @= b` only rebinds the name.
static PyObject *operator_matmul(PyObject *a, PyObject *b) {
    static const ox_tensor_function *function;
    return operate(&function, "matmul", a, b, false);
}

static PyObject *power(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? operator_pow(a, b) : Py_NewRef(Py_NotImplemented);
}

static PyObject *in_place_power(PyObject *a, PyObject *b, PyObject *Py_UNUSED(modulus)) {
    return in_place_pow(a, b);
}

static PyObject *quotient_and_remainder(PyObject *a, PyObject *b) {
    PyObject *quotient = operator_floor_divide(a, b);
    if (!quotient || quotient == Py_NotImplemented)
        return quotient;
    return Py_BuildValue("NN", quotient, operator_remainder(a, b));
}

static PyObject *positive(PyObject *self) {
    return Py_NewRef(self);
}

static PyObject *compare(PyObject *self, PyObject *other, int relation) {
    static const char *const names[] = {[Py_LT] = "lt", [Py_LE] = "le", [Py_EQ] = "eq",
                                        [Py_NE] = "ne", [Py_GT] = "gt", [Py_GE] = "ge"};
    static const ox_tensor_function *functions[OX_COUNT(names)];
    return operate(&functions[relation], names[relation], self, other, false);
}

void oxpy_add_operators(PyType_Slot *slot) {
    const PyType_Slot operators[] = {
        {Py_nb_add, operator_add},
        {Py_nb_inplace_add, in_place_add},
        {Py_nb_subtract, operator_sub},
        {Py_nb_inplace_subtract, in_place_sub},
        {Py_nb_multiply, operator_mul},
        {Py_nb_inplace_multiply, in_place_mul},
        {Py_nb_true_divide, operator_div},
        {Py_nb_inplace_true_divide, in_place_div},
        {Py_nb_floor_divide, operator_floor_divide},
        {Py_nb_inplace_floor_divide, in_place_floor_divide},
        {Py_nb_remainder, operator_remainder},
        {Py_nb_inplace_remainder, in_place_remainder},
        {Py_nb_power, power},
        {Py_nb_inplace_power, in_place_power},
        {Py_nb_and, operator_bitwise_and},
        {Py_nb_inplace_and, in_place_bitwise_and},
        {Py_nb_or, operator_bitwise_or},
        {Py_nb_inplace_or, in_place_bitwise_or},
        {Py_nb_xor, operator_bitwise_xor},
        {Py_nb_inplace_xor, in_place_bitwise_xor},
        {Py_nb_matrix_multiply, operator_matmul},
        {Py_nb_divmod, quotient_and_remainder},
        {Py_nb_negative, operator_neg},
        {Py_nb_positive, positive},
        {Py_nb_absolute, operator_abs},
        {Py_nb_invert, operator_bitwise_not},
        {Py_tp_richcompare, compare},
        {Py_tp_hash, PyBaseObject_Type.tp_hash},
    };
    memcpy(slot, operators, sizeof operators);
}
