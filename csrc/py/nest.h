#ifndef OX_PY_NEST_H
#define OX_PY_NEST_H

#include "py/module.h"

// Raises if lists, tuples, dicts and ranges hold too many items between them, or lie too deep in one another.
bool oxpy_check_nest(PyObject *object);

extern PyMethodDef oxpy_nest_functions[];

#endif
