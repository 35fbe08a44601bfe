#ifndef OX_PY_NEST_H
#define OX_PY_NEST_H

#include "py/module.h"

// Raises if it is a broadcast of too many bytes.
bool oxpy_check_repeats(PyArrayObject *array);

// Raises if lists, tuples, dicts and ranges hold too many items or such an array, or are nested too deep.
bool oxpy_check_nest(PyObject *object);

extern PyMethodDef oxpy_nest_functions[];

#endif
