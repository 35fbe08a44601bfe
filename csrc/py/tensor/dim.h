// The slots of Dim that dim_arithmetic.c fills.
#ifndef OX_PY_DIM_H
#define OX_PY_DIM_H

#include "py/module.h"

PyObject *oxpy_dim_add(PyObject *a, PyObject *b);
PyObject *oxpy_dim_subtract(PyObject *a, PyObject *b);
PyObject *oxpy_dim_multiply(PyObject *a, PyObject *b);
PyObject *oxpy_dim_floor_divide(PyObject *a, PyObject *b);
PyObject *oxpy_dim_remainder(PyObject *a, PyObject *b);
PyObject *oxpy_dim_true_divide(PyObject *a, PyObject *b);
PyObject *oxpy_dim_divmod(PyObject *a, PyObject *b);
PyObject *oxpy_dim_power(PyObject *a, PyObject *b, PyObject *modulus);
PyObject *oxpy_dim_and(PyObject *a, PyObject *b);
PyObject *oxpy_dim_or(PyObject *a, PyObject *b);
PyObject *oxpy_dim_xor(PyObject *a, PyObject *b);
PyObject *oxpy_dim_shift_left(PyObject *a, PyObject *b);
PyObject *oxpy_dim_shift_right(PyObject *a, PyObject *b);
PyObject *oxpy_dim_negative(oxpy_dim *self);
PyObject *oxpy_dim_absolute(oxpy_dim *self);
PyObject *oxpy_dim_compare(PyObject *self, PyObject *other, int relation);

#endif
